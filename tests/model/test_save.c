/* Saving: what comes back, and that the old file stays until the new one is whole. */
#include "fixture.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct spec old_model[] = {{"old", "U8", 1, 1, {100}}};
static const uint64_t two_mebibytes[] = {512, 1024};

static anydma_tensor_t tensor_on(struct rig *rig, const char *device, uint64_t seed)
{
    return (anydma_tensor_t){.name = "new",
                             .dtype = "F32",
                             .shape = two_mebibytes,
                             .rank = 2,
                             .region = rig_region(rig, device, 2 * MB, seed)};
}

static void assert_saved(anydma_t *dma, const char *path, const char *name, uint64_t seed,
                         uint64_t position)
{
    anydma_tensor_t tensor = ANYDMA_INIT(anydma_tensor_t);
    int fd = open(path, O_RDONLY);
    anydma_model_t *model;

    assert_ok(anydma_model_open(dma, path, &model));
    assert_ok(anydma_model_tensor_find(model, name, &tensor));
    assert_int_equal(tensor.file_offset % tensor.block_bytes, 0);
    if (tensor.bytes)
        assert_file(fd, tensor.file_offset, tensor.bytes, seed, position);
    anydma_model_release(model);
    close(fd);
}

static void assert_old_model_alone(anydma_t *dma)
{
    assert_saved(dma, MODEL_PATH, "old", MODEL_SEED, 200);
    assert_int_equal(folder_entry_count(), 1);
}

static void what_is_saved_from_anywhere_comes_back(void **state)
{
    struct rig *rig = *state;
    const uint64_t three = 3, none = 0;
    const anydma_tensor_t tensors[] = {
        {0, "\"odd\"\n\\é", "U8", &three, 1, .region = rig_region(rig, "host", KB, 1),
         .region_offset = 5},
        {0, "", "F16", &three, 1, .region = rig_file(rig, KB, 2), .region_offset = 1},
        {0, "empty", "I64", &none, 1, .region = NULL},
        tensor_on(rig, "emu:0", 3),
        {0, "scalar", "F64", NULL, 0, .region = rig_region(rig, "emu:2", KB, 4)},
    };
    const anydma_metadata_t notes[] = {{.key = "k\t", .text = "a\0b", .size = 3},
                                       {.key = "n", .type = "u32", .text = "7", .size = 4}};
    anydma_metadata_t note = ANYDMA_INIT(anydma_metadata_t);
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_model_t *model;

    assert_ok(anydma_model_save(rig->dma, MODEL_PATH, tensors, LENGTH_OF(tensors), notes, 2,
                                &(anydma_copy_opts_t){.result = &result}, NULL));
    assert_int_equal(result.bytes, 4 * KB + 2 * MB + 3 + 6 + 8);
    assert_saved(rig->dma, MODEL_PATH, tensors[0].name, 1, 5);
    assert_saved(rig->dma, MODEL_PATH, "", 2, 1);
    assert_saved(rig->dma, MODEL_PATH, "empty", 0, 0);
    assert_saved(rig->dma, MODEL_PATH, "new", 3, 0);
    assert_saved(rig->dma, MODEL_PATH, "scalar", 4, 0);
    assert_ok(anydma_model_open(rig->dma, MODEL_PATH, &model));
    assert_ok(anydma_model_metadata_find(model, "k\t", &note));
    assert_int_equal(note.size, 3);
    assert_memory_equal(note.text, "a\0b", 4);
    assert_ok(anydma_model_metadata_find(model, "n", &note));
    assert_int_equal(note.size, 1);
    anydma_model_release(model);
    assert_int_equal(folder_entry_count(), 1);
}

static void a_forced_route_is_for_the_tensors_alone(void **state)
{
    struct rig *rig = *state;
    anydma_tensor_t tensor = tensor_on(rig, "emu:0", 3);
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_copy_opts_t opts = {.result = &result};

    assert_ok(anydma_model_save(rig->dma, MODEL_PATH, &tensor, 1, NULL, 0, &opts, NULL));
    opts.route = strdupa(route_text(result.route));
    tensor = tensor_on(rig, "emu:0", 4);
    assert_ok(anydma_model_save(rig->dma, MODEL_PATH, &tensor, 1, NULL, 0, &opts, NULL));
    assert_int_equal(result.bytes, 4 * KB + 2 * MB);
    assert_saved(rig->dma, MODEL_PATH, "new", 4, 0);
    assert_ok(anydma_model_save(rig->dma, MODEL_PATH, NULL, 0, NULL, 0, &opts, NULL));
}

static void a_file_keeps_its_mode_and_a_link_is_replaced(void **state)
{
    struct rig *rig = *state;
    anydma_tensor_t tensor = tensor_on(rig, "host", 3);
    struct stat status;

    model_write(old_model, 1, 200);
    assert_int_equal(symlink(MODEL_PATH, "link"), 0);
    assert_ok(anydma_model_save(rig->dma, "./link", &tensor, 1, NULL, 0, NULL, NULL));
    assert_saved(rig->dma, "link", "new", 3, 0);
    unlink("link");
    assert_old_model_alone(rig->dma);
    for (mode_t mode = 0440; mode <= 0640; mode += 0200) {
        assert_int_equal(chmod(MODEL_PATH, mode), 0);
        assert_ok(anydma_model_save(rig->dma, MODEL_PATH, &tensor, 1, NULL, 0, NULL, NULL));
        assert_int_equal(stat(MODEL_PATH, &status), 0);
        assert_int_equal(status.st_mode & 0777, mode);
    }
    assert_saved(rig->dma, MODEL_PATH, "new", 3, 0);
}

static anydma_op_t *save_post(struct rig *rig, anydma_tensor_t tensor,
                              const anydma_copy_opts_t *opts)
{
    anydma_op_t *op;

    assert_ok(anydma_model_save(rig->dma, MODEL_PATH, &tensor, 1, NULL, 0, opts, &op));
    return op;
}

static void the_old_file_survives_whatever_stops_a_save(void **state)
{
    struct rig *rig = *state;
    anydma_tensor_t ready = tensor_on(rig, "host", 3), lost = tensor_on(rig, "emu:3", 0);
    struct rlimit before, limit;

    model_write(old_model, 1, 200);

    anydma_op_t *held = save_post(rig, tensor_on(rig, "emu:1", 0), NULL);
    anydma_copy_opts_t later = {.after = &held, .after_count = 1};
    anydma_op_t *dependent = save_post(rig, ready, &later);

    later.timeout_ms = 20;
    finish(save_post(rig, ready, &later), -ETIMEDOUT);
    assert_saved(rig->dma, MODEL_PATH, "old", MODEL_SEED, 200);
    anydma_op_cancel(held);
    rig_let_go(rig);
    finish(held, -ECANCELED);
    finish(dependent, -ECANCELED);
    while (!anydma_copy(lost.region, 0, ready.region, 0, 1, NULL, NULL))
        continue;
    finish(save_post(rig, lost, NULL), -ENODEV);

    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &before);
    limit = (struct rlimit){MB, before.rlim_max};
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);

    int status = anydma_model_save(rig->dma, MODEL_PATH, &ready, 1, NULL, 0, NULL, NULL);

    setrlimit(RLIMIT_FSIZE, &before);
    assert_status(status, -EFBIG);
    assert_old_model_alone(rig->dma);
}

static void a_save_waits_for_the_copy_that_makes_its_tensor(void **state)
{
    struct rig *rig = *state;
    anydma_tensor_t tensor = tensor_on(rig, "emu:1", 0);
    anydma_op_t *fill = post(tensor.region, 0, rig_region(rig, "host", 2 * MB, 5), 0, 2 * MB, NULL);
    anydma_op_t *op =
        save_post(rig, tensor, &(anydma_copy_opts_t){.after = &fill, .after_count = 1});

    assert_int_equal(access(MODEL_PATH, F_OK), -1);
    rig_let_go(rig);
    finish(op, 0);
    finish(fill, 0);
    assert_saved(rig->dma, MODEL_PATH, "new", 5, 0);
}

static void a_save_keeps_off_a_closed_standard_stream(void **state)
{
    struct rig *rig = *state;
    anydma_tensor_t tensor = tensor_on(rig, "emu:1", 0);
    int input = dup(STDIN_FILENO), errors = dup(STDERR_FILENO);

    /* A first save opens the descriptors that the context keeps. */
    finish(save_post(rig, tensor_on(rig, "host", 1), NULL), 0);
    /* The folder takes the first free number, and the file would take the next. */
    close(STDIN_FILENO);
    close(STDERR_FILENO);

    anydma_op_t *op = save_post(rig, tensor, NULL);
    ssize_t written = write(STDERR_FILENO, "x", 1);

    rig_let_go(rig);
    finish(op, 0);
    dup2(input, STDIN_FILENO);
    dup2(errors, STDERR_FILENO);
    close(input);
    close(errors);
    assert_int_equal(written, -1);
}

#define assert_refused(path, count, note_count, status, words)                                     \
    do {                                                                                           \
        assert_status(                                                                             \
            anydma_model_save(rig->dma, path, list, count, notes, note_count, NULL, NULL),         \
            status);                                                                               \
        assert_contains(anydma_last_error(), words);                                               \
        list[0] = list[1];                                                                         \
    } while (0)

static void what_cannot_be_saved_is_refused(void **state)
{
    struct rig *rig = *state;
    anydma_tensor_t good = tensor_on(rig, "host", 3), list[] = {good, good};
    anydma_metadata_t notes[] = {{.key = "k", .text = "v"}, {.key = "k", .text = "w"}};

    model_write(old_model, 1, 200);
    assert_refused(MODEL_PATH, 2, 0, -EINVAL, "'new' is there twice");
    assert_refused(MODEL_PATH, 1, 2, -EINVAL, "'k' is there twice");
    notes[0].text = "\xff";
    assert_refused(MODEL_PATH, 1, 1, -EINVAL, "not UTF-8");
    list[0].name = "\xc0\xaf";
    assert_refused(MODEL_PATH, 1, 0, -EINVAL, "not UTF-8");
    list[0].name = "__metadata__";
    assert_refused(MODEL_PATH, 1, 0, -EINVAL, "cannot be called");
    list[0].dtype = "Q4_K";
    assert_refused(MODEL_PATH, 1, 0, -EINVAL, "no dtype 'Q4_K'");
    list[0].slice_rank = 1;
    assert_refused(MODEL_PATH, 1, 0, -EINVAL, "has a slice");
    list[0].shape = (const uint64_t[]){1ULL << 32, 1ULL << 32};
    assert_refused(MODEL_PATH, 1, 0, -EINVAL, "no file could hold");
    list[0].region_offset = 1;
    assert_refused(MODEL_PATH, 1, 0, -ERANGE, "do not fit");
    assert_refused("absent/model", 1, 0, -ENOENT,
                   "cannot save absent/model: cannot open its folder");
    assert_refused("", 1, 0, -ENOENT, "cannot use this name");
    assert_refused(".", 1, 0, -EISDIR, "not a regular file");
    assert_old_model_alone(rig->dma);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        model_test(what_is_saved_from_anywhere_comes_back),
        model_test(a_forced_route_is_for_the_tensors_alone),
        model_test(a_file_keeps_its_mode_and_a_link_is_replaced),
        model_test(the_old_file_survives_whatever_stops_a_save),
        model_test(a_save_waits_for_the_copy_that_makes_its_tensor),
        model_test(a_save_keeps_off_a_closed_standard_stream),
        model_test(what_cannot_be_saved_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
