/* The engine on routes of every length, with slots in device memory as well as the host's. */
#include "support/rig.h"

#include "core/context.h"

#define SIZE (3 * MB + 11)

static void chunks_pass_through_slots_in_device_memory(void **state)
{
    static const char *const routes[] = {
        "device-copy,device-p2p",
        "device-p2p,device-download,device-upload",
        "device-download,device-upload,device-p2p,device-p2p",
        "device-copy,device-p2p,device-download,device-upload,device-p2p",
    };
    static const char *const devices[] = {"emu:0", "emu:1", "emu:2"};
    struct fault fault;
    struct rig rig;

    (void)state;
    rig_open(&rig, "p2p;p2p;p2p;plain", MB);
    for (size_t i = 0; i < LENGTH_OF(devices); i++)
        assert_ok(engine_add_station(&rig.dma->engine, &rig_region(&rig, devices[i], MB, 0)->region,
                                     &fault));

    anydma_region_t *src = rig_region(&rig, "emu:0", SIZE, 1);

    for (size_t i = 0; i < LENGTH_OF(routes); i++) {
        anydma_region_t *dst = rig_region(&rig, "emu:3", SIZE, 2);

        assert_route(copy_with(dst, 5, src, 0, SIZE - 5, 0, routes[i]), routes[i]);
        assert_region(rig.dma, dst, 5, SIZE - 5, 1, 0);
    }
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chunks_pass_through_slots_in_device_memory)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
