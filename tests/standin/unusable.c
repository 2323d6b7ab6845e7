/* unusable RUNTIME TEXT: a runtime that cannot be used is one clear line, and all else goes on. */
#include "support/support.h"

#include <stdlib.h>
#include <string.h>

static const char *runtime, *expected;

static void finding_check(const anydma_finding_t *finding, void *lines)
{
    if (strcmp(finding->topic, "runtime") != 0 || strcmp(finding->subject, runtime) != 0)
        return;
    assert_contains(finding->text, expected);
    ++*(int *)lines;
}

static void the_reason_is_given(void **state)
{
    anydma_device_info_t info = ANYDMA_INIT(anydma_device_info_t);
    char bytes[64] = "";
    int lines = 0, status = anydma_device_find(*state, runtime, &info);

    if (!status)
        skip_because("this machine has a real device of this kind");
    assert_status(status, -ENODEV);
    assert_contains(anydma_last_error(), expected);
    assert_ok(anydma_survey(*state, finding_check, &lines));
    assert_int_equal(lines, 1);

    anydma_region_t *region = region_around(*state, bytes, sizeof bytes);

    assert_string_equal(info_of(region).device, "host");
    anydma_region_release(region);
}

int main(int argc, char **argv)
{
    /* A runtime may answer a second start differently from the first. */
    const struct CMUnitTest tests[] = {context_test(the_reason_is_given),
                                       context_test(the_reason_is_given)};

    if (argc != 3)
        return EXIT_FAILURE;
    runtime = argv[1];
    expected = argv[2];
    return cmocka_run_group_tests(tests, NULL, NULL);
}
