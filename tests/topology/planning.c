/* What the topology changes for a user: estimates, the staging pool's node, and `info`. */
#include "topology/machine.h"

#include <linux/mempolicy.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

static struct binding {
    unsigned count;
    unsigned long length, nodes;
} binding;

long __real_syscall(long number, long a, long b, long c, long d, long e, long f);
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f);

/* This machine need not have the described one's nodes. */
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    if (number != SYS_mbind || c != MPOL_PREFERRED)
        return __real_syscall(number, a, b, c, d, e, f);
    binding = (struct binding){binding.count + 1, (unsigned long)b, *(const unsigned long *)d};
    return 0;
}

static anydma_t *context_with(const char *first, const char *second)
{
    char emu[128];
    anydma_config_t config = {.struct_size = sizeof config, .staging_bytes = 4 * MB, .emu = emu};
    anydma_t *dma = NULL;

    snprintf(emu, sizeof emu, "p2p,pci=%s;p2p,pci=%s", first, second);
    assert_ok(anydma_open(&config, &dma));
    return dma;
}

/* For a gigabyte to emu:0 at `to`, from `source`, with emu:1 at `from`. */
static double estimate(const char *to, const char *from, const char *source, const char *route)
{
    anydma_t *dma = context_with(to, from);
    anydma_region_t *dst = region_on(dma, "emu:0", 4096), *src = region_on(dma, source, 4096);
    anydma_copy_opts_t opts = {.struct_size = sizeof opts, .route = route};
    anydma_plan_t *plan = NULL;

    assert_ok(anydma_explain(dst, 0, src, 0, GB, &opts, &plan));
    assert_non_null(plan->chosen);

    double seconds = plan->chosen->seconds;

    anydma_plan_release(plan);
    anydma_region_release(dst);
    anydma_region_release(src);
    anydma_close(dma);
    return seconds;
}

static void estimate_follows_the_link(void **state)
{
    double gen4_x16 = estimate(GPU_ON_NODE_1, FPGA_ON_SWITCH, "host", "device-upload");
    double gen3_x4 = estimate(GPU_IN_SLOW_SLOT, FPGA_ON_SWITCH, "host", "device-upload");

    (void)state;
    assert_true(gen4_x16 > GB / 31.5e9);
    assert_in_range((unsigned)(gen3_x4 / gen4_x16 * 10), 75, 81);
}

/* The FPGA's link is the slowest of each pair, so only the distance differs. */
static void estimate_follows_the_distance(void **state)
{
    (void)state;
    machine_set("0000:00:02.0", "max_link_speed", "16.0 GT/s PCIe\n");
    machine_set("0000:00:02.0", "max_link_width", "16\n");

    double one_switch = estimate(GPU_ON_SWITCH, FPGA_ON_SWITCH, "emu:1", "device-p2p");
    double one_socket = estimate(GPU_IN_SLOW_SLOT, FPGA_ON_SWITCH, "emu:1", "device-p2p");
    double two_sockets = estimate(GPU_ON_NODE_1, FPGA_ON_SWITCH, "emu:1", "device-p2p");
    double staged = estimate(GPU_ON_NODE_1, FPGA_ON_SWITCH, "emu:1", NULL);

    assert_true(one_switch < one_socket && one_socket < two_sockets);
    assert_true(staged < two_sockets);
}

static void staging_prefers_the_devices_node(void **state)
{
    static const char *const devices[] = {GPU_ON_SWITCH, GPU_ON_NODE_1};

    (void)state;
    for (unsigned node = 0; node < LENGTH_OF(devices); node++) {
        binding = (struct binding){0};

        anydma_t *dma = context_with(devices[node], FPGA_ON_SWITCH);
        anydma_region_t *gpu = region_on(dma, "emu:0", MB), *host = region_on(dma, "host", MB);

        assert_int_equal(info_of(gpu).numa_node, node);
        copy_with(gpu, 0, host, 0, MB, ANYDMA_COPY_STAGED, NULL);
        assert_int_equal(binding.count, 1);
        assert_int_equal(binding.nodes, 1UL << node);
        assert_true(binding.length >= 4 * MB);
        anydma_region_release(gpu);
        anydma_region_release(host);
        anydma_close(dma);
    }
}

static void node_match(const anydma_pci_node_t *node, void *matches)
{
    *(unsigned *)matches +=
        !strcmp(node->pci_address, GPU_IN_SLOW_SLOT) && !strcmp(node->names, "emu:1");
}

static void finding_match(const anydma_finding_t *finding, void *matches)
{
    *(unsigned *)matches += !strcmp(finding->subject, GPU_IN_SLOW_SLOT) && finding->remedy &&
                            strstr(finding->text, "emu:1 could move");
}

static void info_names_our_devices(void **state)
{
    anydma_t *dma = context_with(GPU_ON_NODE_1, GPU_IN_SLOW_SLOT);
    unsigned nodes = 0, findings = 0;

    (void)state;
    assert_ok(anydma_pci_tree(dma, node_match, &nodes));
    assert_ok(anydma_survey(dma, finding_match, &findings));
    assert_int_equal(nodes, 1);
    assert_int_equal(findings, 1);
    anydma_close(dma);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        machine_test(estimate_follows_the_link),
        machine_test(estimate_follows_the_distance),
        machine_test(staging_prefers_the_devices_node),
        machine_test(info_names_our_devices),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
