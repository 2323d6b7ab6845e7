/* Our declarations of hipFile are those of hipfile.h. Most of this is checked in compiling. */
#include "device/gpu/disk_calls.h"
#include "standin/header_check.h"
#include "support/support.h"

#include <hipfile.h>

#define CHECK_CODE(name, cufile, hipfile, code, meaning) SAME_VALUE(name, hipfile);
DISK_ERRORS(CHECK_CODE)
SAME_VALUE(DISK_HANDLE_FD, hipFileHandleTypeOpaqueFD);

SAME_SIZE(struct disk_status, hipFileError_t);
SAME_MEMBER(disk_status, code, hipFileError_t, err);
SAME_MEMBER(disk_status, runtime_code, hipFileError_t, hip_drv_err);
SAME_SIZE(struct disk_descriptor, hipFileDescr_t);
SAME_MEMBER(disk_descriptor, type, hipFileDescr_t, type);
SAME_MEMBER(disk_descriptor, handle.fd, hipFileDescr_t, handle.fd);
SAME_MEMBER(disk_descriptor, operations, hipFileDescr_t, fs_ops);

struct expected {
    DISK_PROTOTYPES(hipFileError_t, hipFileDescr_t)
};

#define CHECK_PROTOTYPE(member, call) SAME_PROTOTYPE(member, hipFile##call)
DISK_SYMBOLS(CHECK_PROTOTYPE)

/* The major version is the number in the library's file name. */
static void the_release_is_the_one_that_we_load(void **state)
{
    (void)state;
    assert_int_equal(HIPFILE_VERSION_MAJOR, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_release_is_the_one_that_we_load)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
