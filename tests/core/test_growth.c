/* What a program meets once the library's structs have grown, or where its own have. */
#include "core/sized.h"
#include "support/rig.h"

#include <string.h>

struct before {
    size_t struct_size;
    uint64_t old;
};

struct after {
    size_t struct_size;
    uint64_t old, new;
};

static void an_old_program_keeps_its_size_whether_it_says_it_or_not(void **state)
{
    const struct sizing grown = SIZING(struct after, old);
    struct fault fault;

    (void)state;
    for (size_t said = 0; said <= sizeof(struct before); said += sizeof(struct before)) {
        struct before theirs[] = {{said, 1}, {said, 2}, {said, 3}};
        struct after ours;

        assert_ok(sized_read_at(&ours, theirs, 1, grown, &fault));
        assert_memory_equal(&ours, &((struct after){sizeof ours, 2, 0}), sizeof ours);
        assert_ok(sized_write(theirs, &(struct after){0, 7, 8}, grown, &fault));
        assert_int_equal(theirs[0].old, 7);
        assert_int_equal(theirs[1].struct_size, said);
        assert_ptr_equal(sized_element(theirs, 2, grown), &theirs[2]);
    }
}

#define FIRST(name) SIZING_OF((anydma_##name##_t *)NULL).first

/* Where pointers have 64 bits. These never change. */
static void each_struct_has_its_first_size(void **state)
{
    const size_t sizes[][2] = {{FIRST(config), 48},
                               {FIRST(stats), 72},
                               {FIRST(device_info), 240},
                               {FIRST(native), 96},
                               {FIRST(region_opts), 64},
                               {FIRST(region_info), 120},
                               {FIRST(result), 504},
                               {FIRST(copy_opts), 72},
                               {FIRST(event), 32},
                               {FIRST(layers), 56},
                               {FIRST(blocks), 40},
                               {FIRST(buffer_opts), 64},
                               {FIRST(buffer_stats), 104},
                               {FIRST(model_info), 48},
                               {FIRST(tensor), 112},
                               {FIRST(metadata), 56},
                               {FIRST(model_alloc_opts), 40},
                               {FIRST(peer_opts), 80},
                               {FIRST(server_info), 312},
                               {FIRST(export_opts), 32},
                               {FIRST(notice), 4120},
                               {FIRST(peer_info), 312},
                               {FIRST(frames), 40},
                               {FIRST(stream_opts), 48},
                               {FIRST(frame), 88},
                               {FIRST(stream_info), 152}};

    (void)state;
    for (size_t i = 0; i < LENGTH_OF(sizes); i++)
        assert_int_equal(sizes[i][0], sizes[i][1]);
}

static void what_a_new_program_asks_for_is_not_ignored(void **state)
{
    const anydma_tensor_t tensor = {.name = "t", .dtype = "U8", .reserved = 1};
    const anydma_frames_t frames = {.device = "host"};
    const anydma_stream_opts_t opts = {.frame_size = KB, .producer = &frames, .consumer = &frames};
    anydma_frame_t frame = ANYDMA_INIT(anydma_frame_t);
    anydma_stream_t *producer, *consumer;
    anydma_region_t *region;
    anydma_t *dma;

    (void)state;
    assert_status(anydma_open(&(anydma_config_t){.reserved = 1}, &dma), -E2BIG);
    assert_ok(anydma_open(NULL, &dma));
    assert_status(anydma_region_alloc(dma, "host", KB,
                                      &(anydma_region_opts_t){.traits = 1ULL << 63}, &region),
                  -ENOTSUP);
    assert_status(anydma_model_save(dma, "unwritten", &tensor, 1, NULL, 0, NULL, NULL), -E2BIG);
    assert_ok(anydma_stream_create(dma, &opts, &producer, &consumer));
    assert_ok(anydma_stream_take(producer, &frame, 0, NULL));
    frame.reserved = 1;
    assert_status(anydma_stream_commit(producer, &frame, NULL, NULL), -E2BIG);
    assert_status(anydma_stream_return(producer, &frame, NULL, NULL), -E2BIG);
    anydma_stream_close(producer);
    anydma_stream_close(consumer);
    anydma_close(dma);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_old_program_keeps_its_size_whether_it_says_it_or_not),
        cmocka_unit_test(each_struct_has_its_first_size),
        cmocka_unit_test(what_a_new_program_asks_for_is_not_ignored),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
