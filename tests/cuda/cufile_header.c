/* Our declarations of cuFile are those of cufile.h. Most of this is checked in compiling. */
#include "device/cuda/cufile_api.h"
#include "standin/header_check.h"
#include "support/support.h"

#include <cufile.h>
#include <dlfcn.h>

#define CHECK_CODE(name, cufile, hipfile, code, meaning) SAME_VALUE(name, cufile);
DISK_ERRORS(CHECK_CODE)
SAME_VALUE(DISK_HANDLE_FD, CU_FILE_HANDLE_TYPE_OPAQUE_FD);
SAME_VALUE(CUFILE_COMPAT_MODE, CU_FILE_ALLOW_COMPAT_MODE);
#ifdef CUFILE_HEADER_IS_RECENT
SAME_VALUE(CUFILE_IO_ERROR, CU_FILE_IO_ERROR);
SAME_VALUE(CUFILE_POSIX_MODE, CU_FILE_VANILLA_POSIX_IO_MODE);
SAME_VALUE(CUFILE_FALLBACK_MODE, CU_FILE_FALLBACK_IO_MODE);
#endif

SAME_SIZE(struct disk_status, CUfileError_t);
SAME_MEMBER(disk_status, code, CUfileError_t, err);
SAME_MEMBER(disk_status, runtime_code, CUfileError_t, cu_err);
SAME_SIZE(struct disk_descriptor, CUfileDescr_t);
SAME_MEMBER(disk_descriptor, type, CUfileDescr_t, type);
SAME_MEMBER(disk_descriptor, handle.fd, CUfileDescr_t, handle.fd);
SAME_MEMBER(disk_descriptor, operations, CUfileDescr_t, fs_ops);
SAME_SIZE(struct cufile_properties, CUfileDrvProps_t);
SAME_MEMBER(cufile_properties, control_flags, CUfileDrvProps_t, nvfs.dcontrolflags);

struct expected {
    DISK_PROTOTYPES(CUfileError_t, CUfileDescr_t)
    CUfileError_t (*properties)(CUfileDrvProps_t *);
    long (*use_count)(void);
};

#define CUFILE_SYMBOLS(X) DISK_SYMBOLS(X) X(properties, DriverGetProperties) X(use_count, UseCount)
#define CHECK_PROTOTYPE(member, call) SAME_PROTOTYPE(member, cuFile##call)
#define SYMBOL_NAME(member, call) "cuFile" #call,

CUFILE_SYMBOLS(CHECK_PROTOTYPE)

static void the_real_library_has_each_symbol(void **state)
{
    static const char *const names[] = {CUFILE_SYMBOLS(SYMBOL_NAME)};
    void *library = dlopen(CUFILE_LIBRARY, RTLD_NOW | RTLD_NODELETE);

    (void)state;
    if (!library)
        skip_because("libcufile.so.0 is not beside cufile.h");
    assert_int_equal(LENGTH_OF(names), sizeof(struct cufile_calls) / sizeof(void *));
    for (size_t i = 0; i < LENGTH_OF(names); i++)
        assert_non_null(dlsym(library, names[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_real_library_has_each_symbol)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
