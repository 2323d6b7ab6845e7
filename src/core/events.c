/* Ordering ops against the caller's own queues. */
#include "core/events.h"

#include "core/request.h"
#include "device/calm.h"
#include "device/domain.h"

static struct event_owner owner_of(const anydma_region_t *region)
{
    return (struct event_owner){region->dma, region->region.domain, region->region.label};
}

static int link_create(struct event_owner owner, const anydma_event_t *given, anydma_event_t *event,
                       bool gate, struct native_link **link, struct fault *fault)
{
    struct domain *domain = owner.domain;
    int code = context_check(owner.dma, fault);

    if (code || (code = SIZED_READ(event, given, fault)))
        return code;
    if (!domain || !domain_backend(domain)->watch_open)
        return fault_set(fault, -ENOTSUP, 0,
                         "%s has no native events; order the work with anydma_op_wait()",
                         owner.label);
    if (gate && !domain_backend(domain)->gate_shut)
        return fault_set(fault, -ENOTSUP, 0,
                         "work on %s cannot be made to wait; start it after anydma_op_wait()",
                         owner.label);
    *link = spares_take(&owner.dma->engine.spare_links);
    if (!*link)
        return fault_no_memory(fault);
    **link = (struct native_link){.domain = domain};
    return 0;
}

int event_watch(struct event_owner owner, const anydma_event_t *event, anydma_op_t **op)
{
    struct native_link *watch;
    anydma_event_t handles;
    struct fault fault;
    struct op *made;

    if (link_create(owner, event, &handles, false, &watch, &fault))
        goto fail;
    made = op_create(&owner.dma->engine, 0);
    if (!made) {
        (void)fault_no_memory(&fault);
        goto free_watch;
    }
    if (domain_backend(watch->domain)->watch_open(watch->domain, &handles, &watch->handle, &fault))
        goto free_op;
    domain_hold(watch->domain);
    made->watch = watch;
    if (engine_submit(made, &fault))
        goto end_watch;
    context_hold(owner.dma);
    *op = (anydma_op_t *)made;
    return 0;

end_watch:
    watch_end(watch);
free_op:
    op_free(made);
free_watch:
    spares_give(&owner.dma->engine.spare_links, watch);
fail:
    return error_publish(&fault);
}

int anydma_op_from_event(anydma_region_t *region, const anydma_event_t *event, anydma_op_t **op)
{
    REQUIRE(op);
    *op = NULL;
    REQUIRE(region);
    REQUIRE(event);
    REFUSE_INHERITED(region->dma);
    return event_watch(owner_of(region), event, op);
}

/* Does now what the op might want to do in the runtime later, when the gate would forbid it. */
static void gate_prepare(anydma_t *dma, struct op *op, struct domain *domain)
{
    struct use dst, src;

    domains_visit(domain->device->runtime, context_import_staging, dma);
    for (size_t at = 0; engine_hold_pair(op, &at, &dst, &src);) {
        hops_warm(dma, &dst, &src);
        region_release(dst.region);
        region_release(src.region);
    }
}

int event_signal(struct event_owner owner, anydma_op_t *op, anydma_event_t *event)
{
    struct native_link *gate;
    anydma_event_t handles;
    struct fault fault;

    if (op && context_of(op_of(op)) != owner.dma) {
        fault_format(&fault, -EINVAL, 0, "the op and the region belong to different contexts");
        return error_publish(&fault);
    }
    if (link_create(owner, event, &handles, true, &gate, &fault))
        return error_publish(&fault);

    const struct backend *backend = domain_backend(gate->domain);

    if (op && !engine_book_signal(op_of(op))) {
        spares_give(&owner.dma->engine.spare_links, gate);
        fault_format(&fault, -ECANCELED, 0,
                     "the use has failed already, so no kernel may be queued on its ranges");
        return error_publish(&fault);
    }
    if (op)
        gate_prepare(owner.dma, op_of(op), gate->domain);
    calm_end(backend);
    if (backend->gate_shut(gate->domain, &handles, &gate->handle, &fault)) {
        calm_resume(backend);
        if (op)
            engine_unbook_signal(op_of(op));
        spares_give(&owner.dma->engine.spare_links, gate);
        return error_publish(&fault);
    }
    domain_hold(gate->domain);
    if (!op || !engine_add_gate(op_of(op), gate)) {
        gate_end(gate);
        spares_give(&owner.dma->engine.spare_links, gate);
    }
    return SIZED_RETURN(event, &handles);
}

int anydma_op_signal(anydma_op_t *op, anydma_region_t *region, anydma_event_t *event)
{
    REQUIRE(op);
    REQUIRE(region);
    REQUIRE(event);
    REFUSE_INHERITED(region->dma);
    return event_signal(owner_of(region), op, event);
}
