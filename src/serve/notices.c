/* The queue of notices that peers have sent. */
#include "serve/server.h"

#include "base/thread.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#define MAX_NOTICES_OF_PEER 4096
#define MAX_NOTICES 16384

struct notice {
    struct list link;
    struct session *session; /* while that lasts */
    uint64_t peer;
    uint32_t length;
    unsigned char data[];
};

static struct notice *notice_of(struct list *link)
{
    return CONTAINER_OF(link, struct notice, link);
}

int notice_queue(struct session *session, const struct blob *data, struct fault *fault)
{
    server_t *server = session->server;
    struct notice *notice = malloc(sizeof *notice + data->size);

    if (!notice)
        return fault_no_memory(fault);
    *notice = (struct notice){.session = session, .peer = session->number, .length = data->size};
    memcpy(notice->data, data->bytes, data->size);
    pthread_mutex_lock(&server->lock);

    bool room = session->notice_count < MAX_NOTICES_OF_PEER && server->notice_count < MAX_NOTICES;

    if (room) {
        session->notice_count++;
        if (!server->notice_count++)
            eventfd_write(server->notice_fd, 1);
        list_append(&server->notices, &notice->link);
        pthread_cond_signal(&server->noticed);
    }
    pthread_mutex_unlock(&server->lock);
    if (room)
        return 0;
    free(notice);
    return fault_set(fault, -ENOBUFS, 0, "the server's program has not been taking its notices");
}

void notices_disown(struct session *session)
{
    const struct list *head = &session->server->notices;

    for (struct list *at = head->prev; session->notice_count && at != head; at = at->prev) {
        if (notice_of(at)->session == session) {
            notice_of(at)->session = NULL;
            session->notice_count--;
        }
    }
}

void notices_free(server_t *server)
{
    list_for_each (at, &server->notices)
        free(notice_of(at));
}

static int notice_take(server_t *server, uint64_t deadline, struct notice **notice,
                       struct fault *fault)
{
    eventfd_t count;

    for (bool in_time = deadline; !server->notice_count;) {
        if (server->closing)
            return fault_set(fault, -ESHUTDOWN, 0, "the server has been closed");
        if (!in_time)
            return fault_set(fault, -EAGAIN, 0, "no notice has come");
        in_time = thread_wait_until(&server->noticed, &server->lock, deadline);
    }
    *notice = notice_of(list_pop(&server->notices));
    if ((*notice)->session)
        (*notice)->session->notice_count--;
    if (!--server->notice_count)
        eventfd_read(server->notice_fd, &count);
    return 0;
}

int anydma_server_take_notice(anydma_server_t *server, anydma_notice_t *notice, int timeout_ms)
{
    uint64_t deadline = timeout_ms > 0 ? deadline_after_ms((uint64_t)timeout_ms) : 0;
    anydma_notice_t whole = {0};
    struct notice *taken;
    struct fault fault;

    REQUIRE(server);
    REQUIRE(notice);
    REFUSE_INHERITED(server->dma);
    /* Better now than after the notice has left the queue. */
    if (SIZED_WRITE(notice, &whole, &fault))
        return error_publish(&fault);
    pthread_mutex_lock(&server->lock);
    /* Closing the server is how another thread ends this wait. */
    server->references++;

    int code = notice_take(server, timeout_ms < 0 ? FOREVER : deadline, &taken, &fault);

    pthread_mutex_unlock(&server->lock);
    server_release(server);
    if (code)
        return error_publish(&fault);
    whole.peer = taken->peer;
    whole.length = taken->length;
    memcpy(whole.data, taken->data, taken->length);
    free(taken);
    return SIZED_RETURN(notice, &whole);
}
