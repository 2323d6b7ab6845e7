/* What the real kernel is found to have, with no stand-in. */
#include "support/rig.h"

#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#define LACK "no io_uring dma-buf I/O"

struct findings {
    char ring[ANYDMA_MESSAGE_SIZE], text[ANYDMA_MESSAGE_SIZE], remedy[ANYDMA_MESSAGE_SIZE];
};

static void finding_keep(const anydma_finding_t *finding, void *arg)
{
    struct findings *findings = arg;

    if (!strcmp(finding->subject, "io_uring"))
        snprintf(findings->ring, sizeof findings->ring, "%s", finding->text);
    if (strcmp(finding->subject, "dma-buf I/O") != 0)
        return;
    snprintf(findings->text, sizeof findings->text, "%s", finding->text);
    snprintf(findings->remedy, sizeof findings->remedy, "%s",
             finding->remedy ? finding->remedy : "");
}

static int rig_setup(void **state)
{
    static struct rig rig;

    rig_open(*state = &rig, "dmabuf", 0);
    return 0;
}

static int rig_teardown(void **state)
{
    rig_close(*state);
    return 0;
}

static void an_older_kernel_is_named_as_the_cause(void **state)
{
    struct rig *rig = *state;
    anydma_region_t *file = rig_file(rig, MB, 1), *memory = rig_region(rig, "emu:0", MB, 2);
    anydma_copy_opts_t only = {.struct_size = sizeof only, .flags = ANYDMA_COPY_DIRECT_ONLY};
    struct findings findings = {0};
    anydma_plan_t *plan = NULL;
    struct utsname system;
    unsigned named = 0;

    assert_int_equal(uname(&system), 0);
    assert_ok(anydma_survey(rig->dma, finding_keep, &findings));
    if (strverscmp(system.release, "7.4") >= 0)
        skip_because("this kernel is new enough to have io_uring dma-buf I/O");
    if (strcmp(findings.ring, "available") != 0 || !(info_of(file).traits & ANYDMA_TRAIT_DIRECT_IO))
        skip_because("there is no io_uring here, or no direct I/O in the scratch folder");
    assert_contains(findings.text, LACK);
    assert_contains(findings.remedy, "Linux 7.4");

    assert_ok(anydma_explain(memory, 0, file, 0, MB, NULL, &plan));
    assert_contains(plan->chosen->reason, LACK);
    for (size_t i = 0; i < plan->rejected_count; i++) {
        named += !strcmp(route_text(plan->rejected[i]->hops), "uring-dmabuf") &&
                 strstr(plan->rejected[i]->reason, LACK);
    }
    anydma_plan_release(plan);
    assert_int_equal(named, 1);

    assert_status(anydma_copy(memory, 0, file, 0, MB, &only, NULL), -ENOTSUP);
    assert_contains(anydma_last_error(), LACK);
    only.flags |= ANYDMA_COPY_P2P_WRITE;
    assert_status(anydma_copy(file, 0, memory, 0, MB, &only, NULL), -ENOTSUP);
    assert_contains(anydma_last_error(), LACK);
    assert_region(rig->dma, memory, 0, MB, 2, 0);

    anydma_result_t result = copy_with(memory, 0, file, 0, MB, 0, NULL);

    assert_int_equal(result.staged_bytes, MB);
    assert_contains(result.message, LACK);
    assert_region(rig->dma, memory, 0, MB, 1, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(an_older_kernel_is_named_as_the_cause, rig_setup,
                                        rig_teardown),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
