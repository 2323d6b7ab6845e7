#include "device/vulkan/vulkan.h"

const struct backend vulkan_backend = {
    .name = "vulkan",
    .runtime_open = vulkan_runtime_open,
    .runtime_close = vulkan_runtime_close,
    .locate = vulkan_locate,
    .domain_open = vulkan_domain_open,
    .domain_close = vulkan_domain_close,
    .domain_check = vulkan_domain_check,
    .alloc = vulkan_alloc,
    .wrap = vulkan_wrap,
    .import_host = vulkan_import_host,
    .import_dmabuf = vulkan_import_dmabuf,
    .queue_open = vulkan_queue_open,
    .queue_close = vulkan_queue_close,
    .copy_start = vulkan_copy_start,
    .copy_finish = vulkan_copy_finish,
    .watch_open = vulkan_watch_open,
    .watch_poll = vulkan_watch_poll,
    .watch_close = vulkan_watch_close,
    .gate_shut = vulkan_gate_shut,
    .gate_release = vulkan_gate_release,
};
