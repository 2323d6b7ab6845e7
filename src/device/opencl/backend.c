#include "device/opencl/opencl.h"

const struct backend opencl_backend = {
    .name = "opencl",
    .runtime_open = opencl_runtime_open,
    .runtime_close = opencl_runtime_close,
    .locate = opencl_locate,
    .domain_open = opencl_domain_open,
    .domain_close = opencl_domain_close,
    .alloc = opencl_alloc,
    .wrap = opencl_wrap,
    .import_host = opencl_import_host,
    .import_dmabuf = opencl_import_dmabuf,
    .queue_open = opencl_queue_open,
    .queue_close = opencl_queue_close,
    .copy_start = opencl_copy_start,
    .copy_finish = opencl_copy_finish,
    .watch_open = opencl_watch_open,
    .watch_poll = opencl_watch_poll,
    .watch_close = opencl_watch_close,
    .gate_shut = opencl_gate_shut,
    .gate_release = opencl_gate_release,
};
