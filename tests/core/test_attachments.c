/* What a region keeps of its pages must not outlast a refresh, even one that came meanwhile. */
#include "base/attachment.h"
#include "core/context.h"
#include "support/support.h"

static unsigned destroyed;

static void count_end(struct attachment *attachment)
{
    (void)attachment;
    destroyed++;
}

static void one_that_was_begun_before_a_refresh_is_not_kept(void **state)
{
    anydma_region_t *handle = region_on(*state, "host", KB);
    struct region *region = &handle->region;
    uint64_t serial = region->serial;
    struct attachment early, late;

    attachment_init(&early, &destroyed, count_end);
    attachment_init(&late, &destroyed, count_end);
    assert_ok(anydma_region_refresh(handle, 0, KB));
    attachment_release(attachment_keep_since(region, &early, serial));
    assert_int_equal(destroyed, 1);
    assert_null(attachment_find(region, &destroyed));
    attachment_release(attachment_keep_since(region, &late, region->serial));
    assert_int_equal(destroyed, 1);
    anydma_region_release(handle);
    assert_int_equal(destroyed, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        context_test(one_that_was_begun_before_a_refresh_is_not_kept)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
