/*
 * A draft is a new file that gets its name only when it is complete. It is nameless where the
 * filesystem allows. Elsewhere it has a hidden name, which is removed on any signal that can be
 * caught. A process has one draft at a time.
 */
#ifndef CLI_DRAFT_H
#define CLI_DRAFT_H

#include <sys/types.h>

/*
 * Call it before any runtime is loaded. LLVM, in PoCL and Mesa, takes over even ignored signals,
 * and hands them on to the handlers that it found.
 */
void draft_catch_signals(void);

/* These return as system calls do. `folder` must stay open until draft_discard(). */
int draft_create(int folder, mode_t mode);

/* Gives the draft its name, in one step with the removal of a file that had it. */
int draft_publish(int fd, const char *name);

/* Removes what is left of a draft, published or not. */
void draft_discard(void);

#endif
