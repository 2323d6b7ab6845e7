/* Reads a session's messages, and writes its answers. */
#include "serve/server.h"

#include <stdlib.h>
#include <string.h>

/* A ping waits behind a payload, so one that is slow to arrive is acknowledged this often. */
#define RECEIPT_NS (100 * NS_PER_MS)

static bool carries_extents(uint16_t type)
{
    return type == MESSAGE_GET || type == MESSAGE_PUT;
}

static void request_start(struct request *request, const struct message *message)
{
    switch (message->type) {
    case MESSAGE_WINDOW:
        holding_open_window(request, &message->ask);
        break;
    case MESSAGE_OPEN:
        holding_open(request, &message->ask);
        break;
    case MESSAGE_FLUSH:
        flush_start(request, message);
        break;
    case MESSAGE_CALL:
        service_start(request, &message->service);
        break;
    case MESSAGE_NOTIFY:
        notice_queue(request->session, &message->notice, &request->fault);
        request_answer(request);
        break;
    default:
        transfer_start(request, message);
        break;
    }
}

static int request_take(struct session *session, const struct message *message, struct fault *fault)
{
    size_t extra = carries_extents(message->type) ? message->transfer.extents.size : 0;

    if (message->type < MESSAGE_WINDOW || message->type > MESSAGE_CALL || !message->id)
        return fault_set(fault, -EPROTO, 0, "it sent what is not a request");
    if (session->asked >= WIRE_MAX_REQUESTS)
        return fault_set(fault, -EPROTO, 0, "it has too many requests in flight");
    if (message->type != MESSAGE_WINDOW && !session->has_way)
        return fault_set(fault, -EPROTO, 0, "it has not settled the transport");
    if (carries_extents(message->type) && session->way != WAY_TLS)
        return fault_set(fault, -EPROTO, 0, "TLS does not carry its payload");

    struct request *request = request_create(session, message->type, message->id, extra);

    if (!request)
        return fault_no_memory(fault);
    if (extra)
        request->extents = (struct blob){
            memcpy(request + 1, message->transfer.extents.bytes, extra), (uint32_t)extra};
    request_start(request, message);
    return 0;
}

/* It may have crossed with a recall, after which the lease is unknown. */
static void release_take(struct session *session, const struct message *message)
{
    struct holding *holding = holding_find(session, message->transfer.lease);

    if (holding && message->type == MESSAGE_UNCLAIM) {
        claims_end(holding, message->transfer.claim);
    } else if (holding) {
        holding->released = true;
        holding_settle(holding);
    }
}

static ssize_t message_receive(struct session *session, struct fault *fault)
{
    const struct message *message = &session->channel->message;
    int fd, code = channel_receive(session->channel, &fd, fault);

    if (code)
        return code;
    session->receipted = session->channel->heard;
    if (message->type == MESSAGE_PING) {
        session->pong_due = true;
    } else if (message->type == MESSAGE_RELEASE || message->type == MESSAGE_UNCLAIM) {
        release_take(session, message);
    } else {
        code = request_take(session, message, fault);
    }
    /* These may have been copied here and now, and the peer can get on with each as it is done. */
    if (message->type == MESSAGE_FILL || message->type == MESSAGE_DRAIN)
        return code ? code : (ssize_t)max_u64(session->copied * 4, MESSAGE_WEIGHT);
    return code ? code : (ssize_t)MESSAGE_WEIGHT;
}

static void request_pass(struct request *request, ssize_t bytes)
{
    if (bytes <= 0)
        return;
    request->at += bytes;
    request->run -= (uint64_t)bytes;
    request->left -= (uint64_t)bytes;
}

/* The payload of a PUT that was refused still has to be read. */
static ssize_t payload_receive(struct session *session, struct fault *fault)
{
    struct request *request = session->incoming;
    unsigned char discarded[16 * KIB];
    ssize_t got;

    if (request->fault.code) {
        got = channel_read(session->channel, discarded, min_u64(request->left, sizeof discarded),
                           fault);
        request->left -= got > 0 ? (uint64_t)got : 0;
    } else {
        request_seek(request);
        got = channel_read(session->channel, request->at, request->run, fault);
        request_pass(request, got);
    }
    if (!request->left) {
        session->incoming = NULL;
        request_answer(request);
    } else if (session->channel->heard >= session->receipted + RECEIPT_NS) {
        session->receipted = session->channel->heard;
        session->pong_due = true;
    }
    return got;
}

int exchange_receive(struct session *session, struct fault *fault)
{
    for (uint64_t spent = 0; spent < TURN_BYTES + MESSAGE_WEIGHT;) {
        ssize_t moved =
            session->incoming ? payload_receive(session, fault) : message_receive(session, fault);

        if (moved < 0)
            return (int)moved;
        spent += (uint64_t)moved;
    }
    watcher_wake(&session->watcher);
    return 0;
}

static ssize_t answer_send(struct session *session, struct request *request, struct fault *fault)
{
    struct message own, *answer = request->answer ? request->answer : &own;
    int fd = -1;

    answer->type = request->id ? wire_answer_type(request->type) : request->type;
    if (request->fault.code)
        answer->type = MESSAGE_FAILED;
    answer->id = request->id;
    answer->has_fd = false;
    answer->payload_size = answer->type == MESSAGE_DATA ? (uint32_t)request->left : 0;
    if (answer->type == MESSAGE_FAILED) {
        answer->failure = request->fault;
    } else if (answer->type == MESSAGE_RECALL) {
        answer->transfer.lease = request->lease;
    } else {
        fd = request->fd;
        request->fd = -1;
    }

    int code = channel_send(session->channel, answer, fd, fault);

    if (answer->type == MESSAGE_DATA)
        session->outgoing = request;
    else
        request_free(request);
    return code ? code : (ssize_t)MESSAGE_WEIGHT;
}

static ssize_t payload_send(struct session *session, struct fault *fault)
{
    struct request *request = session->outgoing;

    request_seek(request);

    ssize_t taken = channel_write(session->channel, request->at, request->run, fault);

    request_pass(request, taken);
    if (!request->left) {
        session->outgoing = NULL;
        request_free(request);
    }
    return taken;
}

/* How much it took on; 0 if there is nothing to send. */
static ssize_t session_send_next(struct session *session, struct fault *fault)
{
    if (session->outgoing)
        return payload_send(session, fault);
    if (session->pong_due) {
        session->pong_due = false;
        return channel_send(session->channel, &(struct message){.type = MESSAGE_PONG}, -1, fault)
                   ? fault->code
                   : (ssize_t)MESSAGE_WEIGHT;
    }
    if (list_empty(&session->outbox))
        return 0;
    return answer_send(session, CONTAINER_OF(list_pop(&session->outbox), struct request, link),
                       fault);
}

void exchange_withdraw_reads(struct session *session)
{
    list_for_each (at, &session->outbox) {
        struct request *request = CONTAINER_OF(at, struct request, link);

        if (request->type != MESSAGE_GET || request->fault.code)
            continue;
        if (request->holding->recalled)
            fault_format(&request->fault, -ESTALE, 0, "the export has been revoked");
        else if (request->usage && usage_is_awaited(request->usage))
            fault_format(&request->fault, -EACCES, 0, "the exporter has revoked the grant");
        else
            continue;
        list_remove(at);
        request_answer(request);
    }
}

int exchange_send(struct session *session, struct fault *fault)
{
    for (uint64_t spent = 0; spent < TURN_BYTES + 2 * MESSAGE_WEIGHT;) {
        ssize_t moved = channel_make_room(session->channel, fault);

        if (!moved && !(moved = session_send_next(session, fault)))
            return channel_flush(session->channel, fault);
        if (moved < 0)
            return (int)moved;
        spent += (uint64_t)moved;
    }
    watcher_wake(&session->watcher);
    return 0;
}
