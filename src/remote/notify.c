/* Notices to the server's program. A write that has ended is visible, so a dependency orders it. */
#include "remote/link.h"

#include <stdlib.h>
#include <string.h>

struct notifying {
    struct asking asking;
    bool sent;
    unsigned char data[];
};

static int notifying_advance(struct asking *asking, struct fault *fault)
{
    struct notifying *notifying = CONTAINER_OF(asking, struct notifying, asking);

    if (notifying->sent) {
        *fault = asking->call.fault;
        return fault->code ? fault_prefix(fault, "cannot notify the peer") : 0;
    }
    notifying->sent = true;
    return asking_ask(asking);
}

static int notifying_create(link_t *link, const void *data, size_t length, struct notifying **made,
                            struct fault *fault)
{
    if (length > ANYDMA_MAX_NOTICE)
        return fault_set(fault, -EMSGSIZE, 0, "a notice of %zu bytes is over the limit of %d",
                         length, ANYDMA_MAX_NOTICE);
    *made = calloc(1, sizeof **made + length);
    if (!*made)
        return fault_no_memory(fault);
    if (length)
        memcpy((*made)->data, data, length);
    asking_init(&(*made)->asking, link, "notify");
    (*made)->asking.advance = notifying_advance;
    (*made)->asking.call.request =
        (struct message){MESSAGE_NOTIFY, .notice = {(*made)->data, (uint32_t)length}};
    return 0;
}

static bool opts_name_an_op(const anydma_copy_opts_t *opts)
{
    for (size_t i = 0; opts->after && i < opts->after_count; i++) {
        if (opts->after[i])
            return true;
    }
    return false;
}

int anydma_peer_notify(anydma_peer_t *peer, const void *data, size_t length,
                       const anydma_copy_opts_t *opts, anydma_op_t **op)
{
    struct notifying *notifying;
    anydma_copy_opts_t settings;
    struct fault fault;

    REQUIRE(peer);
    REQUIRE(data || !length);
    if (op && context_is_inherited(peer->dma))
        *op = NULL;
    REFUSE_INHERITED(peer->dma);
    if (SIZED_READ(&settings, opts, &fault) ||
        notifying_create(peer, data, length, &notifying, &fault)) {
        if (op)
            *op = NULL;
        return error_publish(&fault);
    }
    /* Tasks start on several threads, and these have to arrive in the order of posting. */
    if (!opts_name_an_op(&settings))
        link_keep_place(peer, &notifying->asking.call);
    return task_call(peer->dma, &notifying->asking.task, opts, op);
}
