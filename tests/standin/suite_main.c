/* Runs the tests that the CUDA and HIP stand-ins share. */
#include "standin/application.h"

#include <stdlib.h>

int main(int argc, char **argv)
{
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);

    /* These fork, and need a process in which the runtime has not started. */
    int failed = lifetime_tests();

    failed += memory_tests();
    failed += copy_tests();
    failed += order_tests();
    return failed + vendor_tests() ? EXIT_FAILURE : EXIT_SUCCESS;
}
