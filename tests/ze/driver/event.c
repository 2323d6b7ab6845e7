/* Events and their pools. */
#include "driver.h"

struct _ze_event_pool_handle_t {
    ze_context_handle_t context;
    bool host_visible;
};

static ze_result_t pool_create(ze_context_handle_t context, const ze_event_pool_desc_t *desc,
                               uint32_t device_count, ze_device_handle_t *devices,
                               ze_event_pool_handle_t *out)
{
    ENTER("zeEventPoolCreate");
    for (uint32_t i = 0; i < device_count; i++)
        device_root(devices[i]);
    *out = object_create(context, sizeof **out);
    (*out)->context = context;
    (*out)->host_visible = desc->flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t pool_destroy(ze_event_pool_handle_t pool)
{
    ENTER_INFALLIBLE();
    object_destroy(pool->context, pool);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t event_create(ze_event_pool_handle_t pool, const ze_event_desc_t *desc,
                                ze_event_handle_t *out)
{
    ENTER("zeEventCreate");
    REQUIRE(desc->stype == ZE_STRUCTURE_TYPE_EVENT_DESC, "a wrong stype");
    *out = object_create(pool->context, sizeof **out);
    (*out)->pool = pool;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t event_destroy(ze_event_handle_t event)
{
    ENTER_INFALLIBLE();
    object_destroy(event->pool->context, event);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t event_signal(ze_event_handle_t event)
{
    ENTER_INFALLIBLE();
    REQUIRE(event->pool->host_visible, "the host signalled an event that it cannot see");
    event->signalled = true;
    pthread_cond_broadcast(&driver_changed);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t event_query(ze_event_handle_t event)
{
    ENTER("zeEventQueryStatus");
    if (!event->pool->host_visible)
        return ZE_RESULT_ERROR_INVALID_SYNCHRONIZATION_OBJECT;
    return event->signalled ? ZE_RESULT_SUCCESS : ZE_RESULT_NOT_READY;
}

TABLE(zeGetEventPoolProcAddrTable, ze_event_pool_dditable_t)
{
    table->pfnCreate = pool_create;
    table->pfnDestroy = pool_destroy;
    return ZE_RESULT_SUCCESS;
}

TABLE(zeGetEventProcAddrTable, ze_event_dditable_t)
{
    table->pfnCreate = event_create;
    table->pfnDestroy = event_destroy;
    table->pfnHostSignal = event_signal;
    table->pfnQueryStatus = event_query;
    return ZE_RESULT_SUCCESS;
}
