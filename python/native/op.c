/* Ops and their options. */
#include "native.h"

#include <errno.h>

static void op_drain(anydma_op_t *op)
{
    if (anydma_op_wait(op, 0) == -EINPROGRESS) {
        anydma_op_cancel(op);
        anydma_op_wait(op, -1);
    }
}

/* What the handle keeps goes next, so the op cannot be left to run on. */
static void op_release(void *op)
{
    op_drain(op);
    anydma_op_release(op);
}

const struct kind op_kind = {.name = "an op", .release = op_release};

int op_arg(PyObject *object, void *out)
{
    return handle_arg(object, &op_kind, out);
}

int opts_arg(PyObject *object, void *out)
{
    anydma_copy_opts_t *opts = out;
    int direct_only, staged, durable, p2p_write, keep_going, notify;
    PyObject *after;

    *opts = (anydma_copy_opts_t)ANYDMA_INIT(anydma_copy_opts_t);
    if (!PyArg_ParseTuple(object, "ppppppiO&zO", &direct_only, &staged, &durable, &p2p_write,
                          &keep_going, &notify, &opts->priority, u64_arg, &opts->timeout_ms,
                          &opts->route, &after))
        return 0;
    opts->flags = (direct_only ? ANYDMA_COPY_DIRECT_ONLY : 0) | (staged ? ANYDMA_COPY_STAGED : 0) |
                  (durable ? ANYDMA_COPY_DURABLE : 0) | (p2p_write ? ANYDMA_COPY_P2P_WRITE : 0) |
                  (keep_going ? ANYDMA_COPY_KEEP_GOING : 0) | (notify ? ANYDMA_COPY_COMPLETION : 0);
    opts->after = array_from(after, sizeof *opts->after, op_arg, &opts->after_count);
    return opts->after != NULL;
}

void opts_free(anydma_copy_opts_t *opts)
{
    PyMem_Free((void *)opts->after);
}

PyObject *op_posted(int code, anydma_op_t *op, anydma_copy_opts_t *opts, PyObject *args)
{
    PyObject *handle = handle_or_raise(code, &op_kind, op, NULL);

    opts_free(opts);
    if (handle && !(((struct handle *)handle)->keep = PyTuple_GetSlice(args, 1, PY_SSIZE_T_MAX)))
        Py_CLEAR(handle);
    return handle;
}

static void op_ended(PyObject *args)
{
    Py_CLEAR(((struct handle *)PyTuple_GetItem(args, 0))->keep);
}

DEFINE(op_wait)
{
    anydma_op_t *op;
    int timeout_ms, code;

    if (!PyArg_ParseTuple(args, "O&i", op_arg, &op, &timeout_ms))
        return NULL;
    WITHOUT_GIL(code = anydma_op_wait(op, timeout_ms));
    return PyBool_FromLong(code != -EINPROGRESS);
}

/* One call, so that a second Ctrl-C cannot come between the cancel and the wait. */
DEFINE(op_drain)
{
    anydma_op_t *op;

    if (!PyArg_ParseTuple(args, "O&", op_arg, &op))
        return NULL;
    WITHOUT_GIL(op_drain(op));
    op_ended(args);
    return Py_NewRef(Py_None);
}

DEFINE(op_cancel)
{
    anydma_op_t *op;
    int code;

    if (!PyArg_ParseTuple(args, "O&", op_arg, &op))
        return NULL;
    WITHOUT_GIL(code = anydma_op_cancel(op));
    return none_or_raise(code);
}

PyObject *result_from(const anydma_result_t *result)
{
    return Py_BuildValue("iiKKKKKNNN", -result->status, result->native_code, result->bytes,
                         result->total_bytes, result->direct_bytes, result->staged_bytes,
                         result->cached_bytes, hops_from(result->route),
                         PyBool_FromLong(result->direct), text_from(result->message));
}

DEFINE(op_result)
{
    anydma_result_t result = ANYDMA_INIT(anydma_result_t);
    anydma_op_t *op;
    int code;

    if (!PyArg_ParseTuple(args, "O&", op_arg, &op))
        return NULL;
    WITHOUT_GIL(code = anydma_op_result(op, &result));
    return code ? error_raise(code, NULL) : result_from(&result);
}

DEFINE(op_segments)
{
    anydma_op_t *op;
    uint32_t count;

    if (!PyArg_ParseTuple(args, "O&O&", op_arg, &op, u32_arg, &count))
        return NULL;

    int *status = PyMem_Calloc(count, sizeof *status);

    if (!status)
        return PyErr_NoMemory();

    int code = anydma_op_segments(op, 0, count, status);
    PyObject *list = code ? error_raise(code, NULL) : PyList_New(0);

    for (uint32_t i = 0; list && i < count; i++)
        list_push(&list, PyLong_FromLong(-status[i]));
    PyMem_Free(status);
    return list;
}

int event_arg(PyObject *object, void *out)
{
    anydma_event_t *event = out;

    *event = (anydma_event_t)ANYDMA_INIT(anydma_event_t);
    return PyArg_ParseTuple(object, "O&O&O&", address_arg, &event->event, address_arg,
                            &event->stream, u64_arg, &event->value);
}

int sequel_arg(PyObject *object, void *out)
{
    struct sequel *sequel = out;
    PyObject *after, *event;

    if (!PyArg_ParseTuple(object, "OO", &after, &event))
        return 0;
    sequel->after = NULL;
    sequel->event = event == Py_None ? NULL : &sequel->storage;
    return (after == Py_None || op_arg(after, &sequel->after)) &&
           (event == Py_None || event_arg(event, &sequel->storage));
}

DEFINE(op_from_event)
{
    anydma_region_t *region;
    anydma_event_t event;
    anydma_op_t *op;
    int code;

    if (!PyArg_ParseTuple(args, "O&O&", region_arg, &region, event_arg, &event))
        return NULL;
    WITHOUT_GIL(code = anydma_op_from_event(region, &event, &op));
    return handle_or_raise(code, &op_kind, op, NULL);
}

DEFINE(op_signal)
{
    anydma_region_t *region;
    anydma_event_t event;
    anydma_op_t *op;
    int code;

    if (!PyArg_ParseTuple(args, "O&O&O&", op_arg, &op, region_arg, &region, event_arg, &event))
        return NULL;
    WITHOUT_GIL(code = anydma_op_signal(op, region, &event));
    return code ? error_raise(code, NULL) : PyLong_FromVoidPtr(event.event);
}

DEFINE(op_key)
{
    anydma_op_t *op;

    return PyArg_ParseTuple(args, "O&", op_arg, &op) ? PyLong_FromVoidPtr(op) : NULL;
}

DEFINE(completion_fd)
{
    anydma_t *dma;
    int fd;

    if (!PyArg_ParseTuple(args, "O&", context_arg, &dma))
        return NULL;

    int code = anydma_completion_fd(dma, &fd);

    return code ? error_raise(code, NULL) : PyLong_FromLong(fd);
}

/* Gives keys, since the ops' handles may go at any moment. */
DEFINE(completions_take)
{
    anydma_op_t *op;
    anydma_t *dma;

    if (!PyArg_ParseTuple(args, "O&", context_arg, &dma))
        return NULL;

    PyObject *keys = PyList_New(0);

    while (keys && !anydma_completion_take(dma, &op))
        list_push(&keys, PyLong_FromVoidPtr(op));
    return keys;
}

PyMethodDef op_functions[] = {
    FUNCTION(op_wait, "op, timeout_ms"),
    FUNCTION(op_drain, "op"),
    FUNCTION(op_cancel, "op"),
    FUNCTION(op_result, "op"),
    FUNCTION(op_segments, "op, count"),
    FUNCTION(op_from_event, "region, event"),
    FUNCTION(op_signal, "op, region, event"),
    FUNCTION(op_key, "op"),
    FUNCTION(completion_fd, "context"),
    FUNCTION(completions_take, "context"),
    {0},
};
