/* Each kind of export by each transport: the route taken, the reason given, and the bytes. */
#include "peers/pair.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#define SIZE (1100 * KB) /* more than one chunk, on any route through a window */
#define RW ANYDMA_EXPORT_WRITABLE

static const struct kind {
    const char *transport, *place;
    uint32_t flags;
    const char *read, *write, *why;
} kinds[] = {
    {"auto", "shareable", RW, "shm", "shm", ""},
    {"auto", "host", RW, "cma", "cma", ""},
    {"auto", "host", RW | ANYDMA_EXPORT_GUARDED, "peer-fill,shm", "shm,peer-drain", "guarded"},
    {"local", "file", RW, "peer-fill,shm", "shm,peer-drain", "is a file"},
    {"local", "emu:0", RW, "peer-fill,shm", "shm,peer-drain", ""},
    {"tls", "shareable", RW, "tls", "tls", ""},
    {"tls", "host", RW | ANYDMA_EXPORT_GUARDED, "tls", "tls", ""},
    {"tls", "file", RW, "peer-fill,tls", "tls,peer-drain", "is a file"},
    {"tls", "emu:0", RW, "peer-fill,tls", "tls,peer-drain", "device memory"},
};

static anydma_region_t *place_make(struct rig *rig, const char *place, uint64_t size, uint64_t seed)
{
    if (!strcmp(place, "file"))
        return rig_file(rig, size, seed);
    return strcmp(place, "shareable") != 0 ? rig_region(rig, place, size, seed)
                                           : shareable_region(rig, size, seed);
}

static void each_export_takes_its_route_both_ways(void **state)
{
    (void)state;
    for (const struct kind *kind = kinds; kind < kinds + LENGTH_OF(kinds); kind++) {
        struct pair pair;

        pair_open(&pair, (struct pair_settings){.transport = kind->transport});

        anydma_region_t *export = place_make(&pair.exporter, kind->place, SIZE, 1);
        anydma_region_t *far = pair_share(&pair, "x", export, kind->flags);
        anydma_region_t *near = rig_region(&pair.initiator, "host", SIZE, 2);
        anydma_result_t result = copy_with(near, 3, far, 7, SIZE - 10, 0, NULL);

        assert_route(result, kind->read);
        assert_int_equal(result.direct, !strchr(kind->read, ','));
        assert_contains(result.message, kind->why);
        assert_region(pair.initiator.dma, near, 0, 3, 2, 0);
        assert_region(pair.initiator.dma, near, 3, SIZE - 10, 1, 7);
        assert_region(pair.initiator.dma, near, SIZE - 7, 7, 2, SIZE - 7);

        region_fill(pair.initiator.dma, near, 0, SIZE, 3);
        assert_route(copy_with(far, 5, near, 0, SIZE - 6, ANYDMA_COPY_DURABLE, NULL), kind->write);
        assert_region(pair.exporter.dma, export, 0, 5, 1, 0);
        assert_region(pair.exporter.dma, export, 5, SIZE - 6, 3, 0);
        assert_region(pair.exporter.dma, export, SIZE - 1, 1, 1, SIZE - 1);
        pair_close(&pair);
    }
}

static void any_local_place_works_at_any_size_in_the_least_staging(void **state)
{
    static const char *const places[] = {"host", "file", "emu:0"};
    static const uint64_t sizes[] = {0, 1, 511, 4097, 70 * KB + 1};
    uint64_t seed = 1;

    (void)state;
    for (const struct kind *kind = kinds; kind < kinds + LENGTH_OF(kinds); kind++) {
        struct pair pair;

        pair_open(&pair,
                  (struct pair_settings){.transport = kind->transport, .staging_bytes = 64 * KB});

        anydma_region_t *export = place_make(&pair.exporter, kind->place, 80 * KB, 0);
        anydma_region_t *far = pair_share(&pair, "x", export, kind->flags);

        for (size_t p = 0; p < LENGTH_OF(places); p++) {
            anydma_region_t *near = place_make(&pair.initiator, places[p], 160 * KB, 0);

            for (const uint64_t *size = sizes; size < sizes + LENGTH_OF(sizes); size++) {
                uint64_t at = random_next(&seed) % 9000, mark = random_next(&seed);

                region_fill(pair.initiator.dma, near, 13, *size, mark);
                assert_ok(anydma_copy(far, at, near, 13, *size, NULL, NULL));
                assert_region(pair.exporter.dma, export, at, *size, mark, 0);
                copy_with(near, 80 * KB, far, at, *size, 0, NULL);
                assert_region(pair.initiator.dma, near, 80 * KB, *size, mark, 0);
            }
        }
        pair_close(&pair);
    }
}

static void scattered_blocks_arrive_in_few_chunks(void **state)
{
    enum {
        COUNT = 1500, /* more spans than one step takes */
        BLOCK = 150
    };
    static anydma_segment_t list[COUNT];

    (void)state;
    for (const struct kind *kind = kinds; kind < kinds + LENGTH_OF(kinds); kind++) {
        struct pair pair;

        pair_open(&pair, (struct pair_settings){.transport = kind->transport});

        anydma_t *dma = pair.initiator.dma;
        anydma_region_t *export = place_make(&pair.exporter, kind->place, SIZE, 1);
        anydma_region_t *far = pair_share(&pair, "x", export, kind->flags);
        anydma_region_t *near = rig_region(&pair.initiator, "host", SIZE, 0);
        const unsigned char *bytes = info_of(near).host_pointer;

        /* Some neighbours follow on at one end, and some at both. */
        for (uint64_t i = 0; i < COUNT; i++)
            list[i] = (anydma_segment_t){near, (i + i / 3) * BLOCK, far,
                                         (i / 2 * 7 % (COUNT / 2) * 2 + i % 2) * BLOCK, BLOCK};
        assert_ok(anydma_copy_list(dma, list, COUNT, NULL, NULL));
        assert_in_range(stats_of(dma).chunks, 1, 40);
        for (size_t i = 0; i < COUNT; i++) {
            assert_pattern(bytes + list[i].dst_offset, BLOCK, 1, list[i].src_offset);
            list[i] = (anydma_segment_t){far, list[i].src_offset + SIZE / 2, near,
                                         list[i].dst_offset, BLOCK};
        }
        assert_ok(anydma_copy_list(dma, list, COUNT, NULL, NULL));
        assert_region(pair.exporter.dma, export, SIZE / 2, COUNT * BLOCK, 1, 0);
        pair_close(&pair);
    }
}

static void one_copy_joins_two_peers(void **state)
{
    (void)state;
    for (size_t i = 0; i < LENGTH_OF(kinds); i++) {
        const struct kind *from = &kinds[i], *to = &kinds[(2 * i + 3) % LENGTH_OF(kinds)];
        const anydma_peer_opts_t opts = {.key = TEST_KEY, .transport = to->transport};
        struct pair pair;

        pair_open(&pair, (struct pair_settings){.transport = from->transport});

        anydma_region_t *target = place_make(&pair.exporter, to->place, SIZE, 0);
        anydma_region_t *src =
            pair_share(&pair, "a", place_make(&pair.exporter, from->place, SIZE, 1), from->flags);

        anydma_peer_release(pair.peer);
        assert_ok(anydma_connect(pair.initiator.dma, pair.address, &opts, &pair.peer, NULL, NULL));
        copy_with(pair_share(&pair, "b", target, to->flags), 1, src, 0, SIZE - 1, 0, NULL);
        assert_region(pair.exporter.dma, target, 1, SIZE - 1, 1, 0);
        pair_close(&pair);
    }
}

static void an_export_has_bounds_rights_and_traits(void **state)
{
    (void)state;
    for (const struct kind *kind = kinds; kind < kinds + LENGTH_OF(kinds); kind++) {
        anydma_export_opts_t part = {.flags = kind->flags & ~RW, .offset = 5000, .length = 9000};
        anydma_region_t *far;
        struct pair pair;

        pair_open(&pair, (struct pair_settings){.transport = kind->transport});

        anydma_region_t *export = place_make(&pair.exporter, kind->place, 32 * KB, 1);
        anydma_region_t *near = rig_region(&pair.initiator, "host", 32 * KB, 0);

        assert_ok(anydma_export(pair.server, "part", export, &part));
        assert_ok(anydma_peer_open(pair.peer, "part", &far, NULL, NULL));
        rig_keep(&pair.initiator, far);
        assert_int_equal(info_of(far).size, 9000);
        assert_int_equal(info_of(far).traits,
                         info_of(export).traits | ANYDMA_TRAIT_PEER | ANYDMA_TRAIT_READ_ONLY);
        assert_string_equal(info_of(far).device, "peer");
        assert_null(info_of(far).host_pointer);
        assert_region(pair.initiator.dma, far, 0, 9000, 1, 5000);
        assert_status(anydma_copy(near, 0, far, 1, 9000, NULL, NULL), -ERANGE);
        assert_status(anydma_copy(far, 0, near, 0, 1, NULL, NULL), -EBADF);

        anydma_region_t *whole = pair_share(&pair, "whole", export, kind->flags);

        assert_status(anydma_copy(whole, 13999, far, 0, 9000, NULL, NULL), -EINVAL);
        assert_contains(anydma_last_error(), "overlap");
        assert_ok(anydma_copy(whole, 14000, far, 0, 9000, NULL, NULL));
        assert_region(pair.exporter.dma, export, 14000, 9000, 1, 5000);
        pair_close(&pair);
    }
}

static void two_regions_of_one_memory_overlap_as_exports(void **state)
{
    anydma_region_t *part;
    struct pair pair;

    (void)state;
    pair_open(&pair, (struct pair_settings){0});

    anydma_region_t *whole = rig_region(&pair.exporter, "host", 3 * KB, 1);
    char *bytes = info_of(whole).host_pointer;

    assert_ok(anydma_region_wrap(pair.exporter.dma, bytes + KB, 2 * KB, NULL, &part));

    anydma_region_t *tail = pair_share(&pair, "tail", rig_keep(&pair.exporter, part), 0);
    anydma_region_t *all = pair_share(&pair, "all", whole, RW);

    assert_status(anydma_copy(all, 0, tail, 0, KB + 1, NULL, NULL), -EINVAL);
    assert_ok(anydma_copy(all, 0, tail, 0, KB, NULL, NULL));
    assert_region(pair.exporter.dma, whole, 0, KB, 1, KB);
    pair_close(&pair);
}

/* The file is at an odd offset, so the context needs slots to serve what it is waiting for. */
static void a_context_that_reads_from_many_still_serves(void **state)
{
    const uint64_t size = 16 * MB;
    const anydma_peer_opts_t settings = {.key = TEST_KEY};
    anydma_region_t *far[20], *near[LENGTH_OF(far)];
    anydma_peer_t *peers[LENGTH_OF(far)];
    anydma_op_t *ops[LENGTH_OF(far)], *start;
    int go = eventfd(0, EFD_CLOEXEC);
    struct pair pair;

    (void)state;
    pair_open(&pair, (struct pair_settings){.emu = "plain", .unconnected = true});

    struct rig *rig = &pair.exporter;
    const anydma_copy_opts_t opts = {.timeout_ms = 60000, .after = &start, .after_count = 1};

    assert_ok(anydma_export(pair.server, "file", rig_file(rig, size + 1, 1),
                            &(anydma_export_opts_t){.offset = 1}));
    assert_ok(anydma_op_from_event(rig_region(rig, "emu:0", 1, 0),
                                   &(anydma_event_t){.value = (uint64_t)go}, &start));
    for (size_t i = 0; i < LENGTH_OF(far); i++) {
        assert_ok(anydma_connect(rig->dma, pair.address, &settings, &peers[i], NULL, NULL));
        assert_ok(anydma_peer_open(peers[i], "file", &far[i], NULL, NULL));
        near[i] = region_on(rig->dma, "host", size);
        ops[i] = post(near[i], 0, far[i], 0, size, &opts);
    }
    eventfd_write(go, 1);
    finish(start, 0);
    for (size_t i = 0; i < LENGTH_OF(far); i++) {
        finish(ops[i], 0);
        assert_region(rig->dma, near[i], size - MB, MB, 1, size - MB + 1);
        anydma_region_release(near[i]);
        anydma_region_release(far[i]);
        anydma_peer_release(peers[i]);
    }
    pair_close(&pair);
    close(go);
}

static void a_writable_file_grows_to_its_export_and_no_further(void **state)
{
    const anydma_export_opts_t opts = {.flags = RW, .length = MB};
    int fd = scratch_file(0, 0);
    anydma_region_t *far;
    struct stat status;
    struct pair pair;

    (void)state;
    pair_open(&pair, (struct pair_settings){.transport = "tls"});

    anydma_region_t *file = rig_keep(&pair.exporter, region_of_fd(pair.exporter.dma, fd));
    anydma_region_t *near = rig_region(&pair.initiator, "host", 2 * MB, 1);

    assert_status(anydma_export(pair.server, "x", file, &(anydma_export_opts_t){.length = 1}),
                  -ERANGE);
    assert_ok(anydma_export(pair.server, "x", file, &opts));
    assert_ok(anydma_peer_open(pair.peer, "x", &far, NULL, NULL));
    assert_status(anydma_copy(near, 0, rig_keep(&pair.initiator, far), 0, 1, NULL, NULL), -ERANGE);
    assert_contains(anydma_last_error(), "at the exporter");
    assert_status(anydma_copy(far, 0, near, 0, MB + 1, NULL, NULL), -ERANGE);
    assert_ok(anydma_copy(far, 0, near, 0, MB - 1, NULL, NULL));
    assert_int_equal(fstat(fd, &status), 0);
    assert_int_equal(status.st_size, MB - 1);
    assert_file(fd, 0, MB - 1, 1, 0);
    pair_close(&pair);
    close(fd);
}

static const char *rejection(const anydma_plan_t *plan, const char *hops)
{
    for (size_t i = 0; i < plan->rejected_count; i++) {
        if (!strcmp(route_text(plan->rejected[i]->hops), hops))
            return plan->rejected[i]->reason;
    }
    return "(it is not listed)";
}

static void explain_tells_of_encryption_and_of_each_way_not_taken(void **state)
{
    static const struct {
        const char *transport, *local_socket, *chosen, *rejected, *reason;
    } cases[] = {
        {"auto", NULL, "cma", "shm", "ANYDMA_TRAIT_IPC_FD"},
        {"auto", NULL, "cma", "tls", "on this host"},
        {"auto", "none", "tls", "shm", "no local socket"},
        {"auto", "none", "tls", "ofi-tcp", "authenticates nobody"},
        {"auto", "none", "tls", "rdma", "RDMA"},
        {"tls", NULL, "tls", "shm", "forced"},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        anydma_peer_info_t info = ANYDMA_INIT(anydma_peer_info_t);
        bool by_tls = !strcmp(cases[i].chosen, "tls");
        anydma_plan_t *plan;
        struct pair pair;

        pair_open(&pair, (struct pair_settings){.transport = cases[i].transport,
                                                .server.local_socket = cases[i].local_socket});

        anydma_region_t *far = pair_share(&pair, "x", rig_region(&pair.exporter, "host", MB, 0), 0);

        assert_ok(
            anydma_explain(rig_region(&pair.initiator, "host", MB, 0), 0, far, 0, MB, NULL, &plan));
        assert_string_equal(route_text(plan->chosen->hops), cases[i].chosen);
        assert_int_equal(plan->chosen->encrypted, by_tls);
        assert_contains(rejection(plan, cases[i].rejected), cases[i].reason);
        anydma_plan_release(plan);
        assert_ok(anydma_peer_info(pair.peer, &info));
        assert_string_equal(info.transport, by_tls ? "tls" : "local");
        assert_int_equal(info.encrypted, by_tls);
        pair_close(&pair);
    }
}

static void explain_tells_why_device_memory_is_not_shared(void **state)
{
    static const struct {
        const char *emu, *local_socket, *fabric_device;
        uint32_t flags;
        const char *rejected, *reason;
    } cases[] = {
        {"ipc-fd", NULL, NULL, ANYDMA_EXPORT_GUARDED, "device-ipc", "guarded"},
        {"ipc-fabric", "none", NULL, 0, "fabric", "at the server"},
        {"ipc-fabric,fabric=one", "none", "none", 0, "fabric", "turned off"},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(cases); i++) {
        anydma_plan_t *plan;
        struct pair pair;

        pair_open(&pair,
                  (struct pair_settings){.emu = cases[i].emu,
                                         .server = {.local_socket = cases[i].local_socket,
                                                    .fabric_device = cases[i].fabric_device}});

        anydma_region_t *far =
            pair_share(&pair, "x", rig_region(&pair.exporter, "emu:0", KB, 0), cases[i].flags);

        assert_ok(anydma_explain(rig_region(&pair.initiator, "emu:0", KB, 0), 0, far, 0, KB, NULL,
                                 &plan));
        assert_contains(rejection(plan, cases[i].rejected), cases[i].reason);
        anydma_plan_release(plan);
        if (cases[i].flags)
            assert_contains(
                copy_with(rig_region(&pair.initiator, "host", KB, 0), 0, far, 0, KB, 0, NULL)
                    .message,
                "guarded");
        pair_close(&pair);
    }
}

/* Opens them all at once. */
static void open_many(struct pair *pair, anydma_region_t **far, size_t count)
{
    anydma_op_t *ops[32];

    for (size_t i = 0; i < count; i++)
        assert_ok(anydma_peer_open(pair->peer, "x", &far[i], NULL, &ops[i]));
    for (size_t i = 0; i < count; i++)
        finish(ops[i], 0);
}

static void opens_that_are_posted_together_all_get_the_fabric(void **state)
{
    const anydma_export_opts_t opts = {.flags = ANYDMA_EXPORT_TRUST_FABRIC};
    anydma_region_t *far[32];
    struct pair pair;

    (void)state;
    pair_open(&pair, (struct pair_settings){.emu = "fabric=one,ipc-fabric",
                                            .server.local_socket = "none"});

    anydma_region_t *near = rig_region(&pair.initiator, "emu:0", KB, 0);

    assert_ok(anydma_export(pair.server, "x", rig_region(&pair.exporter, "emu:0", KB, 1), &opts));
    open_many(&pair, far, LENGTH_OF(far));
    for (size_t i = 0; i < LENGTH_OF(far); i++) {
        assert_route(copy_with(near, 0, far[i], 0, KB, 0, NULL), "fabric");
        anydma_region_release(far[i]);
    }
    assert_region(pair.initiator.dma, near, 0, KB, 1, 0);
    pair_close(&pair);
}

static void shared_memory_that_is_open_takes_no_descriptor(void **state)
{
    anydma_region_t *far[32];
    struct pair pair;

    (void)state;
    pair_open(&pair, (struct pair_settings){0});
    assert_ok(anydma_export(pair.server, "x", shareable_region(&pair.exporter, KB, 1), NULL));

    unsigned before = descriptors_open();

    open_many(&pair, far, LENGTH_OF(far));
    assert_eventually(descriptors_open() <= before);
    for (size_t i = 0; i < LENGTH_OF(far); i++) {
        assert_region(pair.initiator.dma, far[i], 0, KB, 1, 0);
        anydma_region_release(far[i]);
    }
    pair_close(&pair);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_export_takes_its_route_both_ways),
        cmocka_unit_test(any_local_place_works_at_any_size_in_the_least_staging),
        cmocka_unit_test(scattered_blocks_arrive_in_few_chunks),
        cmocka_unit_test(one_copy_joins_two_peers),
        cmocka_unit_test(an_export_has_bounds_rights_and_traits),
        cmocka_unit_test(a_writable_file_grows_to_its_export_and_no_further),
        cmocka_unit_test(explain_tells_of_encryption_and_of_each_way_not_taken),
        cmocka_unit_test(explain_tells_why_device_memory_is_not_shared),
        cmocka_unit_test(two_regions_of_one_memory_overlap_as_exports),
        cmocka_unit_test(a_context_that_reads_from_many_still_serves),
        cmocka_unit_test(opens_that_are_posted_together_all_get_the_fabric),
        cmocka_unit_test(shared_memory_that_is_open_takes_no_descriptor),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
