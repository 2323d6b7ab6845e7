/*
 * Compile-time checks of our declarations against a vendor's header. The including file has
 * defined each gpu_* type name as the vendor's type, after checking the layouts.
 */
#ifndef STANDIN_HEADER_CHECK_H
#define STANDIN_HEADER_CHECK_H

#include <stddef.h>

#define SAME_VALUE(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #theirs)

#define SAME_SIZE(ours, theirs) _Static_assert(sizeof(ours) == sizeof(theirs), #theirs)

#define SAME_MEMBER(ours, member, theirs, their_member)                                            \
    _Static_assert(offsetof(struct ours, member) == offsetof(theirs, their_member) &&              \
                       sizeof(((struct ours *)0)->member) == sizeof(((theirs *)0)->their_member),  \
                   #their_member)

/* For a struct whose tail some releases lack. */
#define COVERS(ours, theirs) _Static_assert(sizeof(ours) >= sizeof(theirs), #theirs)

#define SAME_PROTOTYPE(member, call)                                                               \
    _Static_assert(__builtin_types_compatible_p(__typeof__(((struct expected *)0)->member),        \
                                                __typeof__(&(call))),                              \
                   #call);

#define CHECK_ERROR(name, native, code) SAME_VALUE(native, name);

#endif
