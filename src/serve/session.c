/* A session's life: what it does at each turn, when it is cut off, and how it ends. */
#include "serve/server.h"

#include "base/thread.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

static struct request *request_of(struct list *link)
{
    return CONTAINER_OF(link, struct request, link);
}

struct request *request_create(struct session *session, uint16_t type, uint32_t id, size_t extra)
{
    bool oversized = extra > sizeof(struct message);
    struct request *request =
        oversized ? malloc(sizeof *request + extra) : spares_take(&session->requests);

    if (!request)
        return NULL;
    *request = (struct request){
        .session = session, .type = type, .id = id, .oversized = oversized, .fd = -1};
    list_init(&request->link);
    list_init(&request->op_link);
    session->request_count++;
    session->asked += id != 0;
    return request;
}

static void holding_unuse(struct holding **holding, bool streams)
{
    if (!*holding)
        return;
    (*holding)->busy--;
    (*holding)->streams -= streams;
    holding_settle(*holding);
    *holding = NULL;
}

static void request_let_go(struct request *request)
{
    if (request->usage)
        usage_end(request->usage);
    request->usage = NULL;
    holding_unuse(&request->holding, request_streams(request));
    holding_unuse(&request->window, false);
}

void request_free(struct request *request)
{
    request_let_go(request);
    request->session->request_count--;
    request->session->asked -= request->id != 0;
    if (request->fd >= 0)
        close(request->fd);
    if (request->type != MESSAGE_CALL)
        free(request->answer);
    if (request->oversized)
        free(request);
    else
        spares_give(&request->session->requests, request);
}

static struct rank *request_rank(struct list *link)
{
    return &request_of(link)->rank;
}

void request_answer(struct request *request)
{
    if (request->session->phase >= SESSION_CUT) {
        request_free(request);
        return;
    }
    /* Answers with no payload pass those that have one, and keep their own order. */
    if (request->type != MESSAGE_GET || request->fault.code) {
        request_let_go(request);
        request->rank.priority = ANYDMA_PRIORITY_HIGH + 1;
    }
    list_append(rank_place(&request->session->outbox, request->rank.priority, request_rank),
                &request->link);
}

void request_return(struct request *request)
{
    struct session *session = request->session;
    server_t *server = session->server;

    pthread_mutex_lock(&server->lock);
    list_append(&session->returned, &request->link);
    watcher_wake(&session->watcher);
    pthread_mutex_unlock(&server->lock);
}

static void session_settle_all(struct session *session)
{
    for (unsigned i = 0; i < session->table_size; i++) {
        if (session->table[i])
            holding_settle(session->table[i]);
    }
}

/* It is no longer a peer or a stranger, though it stays on a list to be woken. The lock is held. */
static void session_discount(struct session *session)
{
    server_t *server = session->server;

    server->peer_count -= session->counted;
    server->stranger_count -= session->stranger;
    session->counted = session->stranger = session->has_ticket = false;
    list_remove(&session->link);
    list_append(&server->peers, &session->link);
}

/* A fabric outlives the network beside it, so a connection that broke is no sign of letting go. */
static void session_note_error(struct session *session, int error)
{
    static const struct fault lost = {
        -ETIMEDOUT, 0,
        "the connection to a peer was lost while it had the memory itself, so it may still use it"};

    if (error && error != ECONNRESET && !session->is_unix)
        session->let_off = &lost;
}

static void session_cut(struct session *session, const struct fault *why)
{
    server_t *server = session->server;

    pthread_mutex_lock(&server->lock);
    server->refused += !server->closing && (session->stranger || why->code == -EPROTO);
    session_discount(session);
    pthread_mutex_unlock(&server->lock);
    session_note_error(session, session->channel->error);
    session->phase = SESSION_CUT;
    shutdown(session->fd, SHUT_WR);
    channel_destroy(session->channel);
    session->channel = NULL;
    if (session->incoming)
        request_free(session->incoming);
    if (session->outgoing)
        request_free(session->outgoing);
    session->incoming = session->outgoing = NULL;
    while (!list_empty(&session->outbox))
        request_free(request_of(list_pop(&session->outbox)));
    list_for_each (at, &session->copies)
        engine_cancel(CONTAINER_OF(at, struct request, op_link)->op);
    session_settle_all(session);
}

/* A peer that has the memory itself closes its end only once it has stopped touching that. */
static bool session_has_ended(struct session *session)
{
    char discarded[4096];

    if (!session->irrevocable_count || session->let_off)
        return true;

    ssize_t got = recv(session->fd, discarded, sizeof discarded, MSG_DONTWAIT);

    if (got > 0 || (got < 0 && errno == EAGAIN))
        return false;
    session_note_error(session, got ? errno : 0);
    return true;
}

static void session_free(struct errand *errand)
{
    struct session *session = CONTAINER_OF(errand, struct session, errand);
    server_t *server = session->server;

    if (session->party)
        ofi_party_close(session->party);
    /* A child that has only just been forked still has a copy. */
    shutdown(session->fd, SHUT_RDWR);
    close(session->fd);
    channel_destroy(session->channel);
    free(session->table);
    spares_destroy(&session->requests);
    pthread_mutex_lock(&server->lock);
    session_discount(session);
    list_remove(&session->link);
    notices_disown(session);
    server->session_count--;
    pthread_cond_broadcast(&server->changed);
    pthread_mutex_unlock(&server->lock);
    free(session);
}

static void session_wind_up(struct session *session, bool forced)
{
    static const struct fault closed = {
        -ECANCELED, 0, "the server was closed while a peer still had the memory itself"};
    server_t *server = session->server;
    struct fault ignored;

    if (session->phase == SESSION_CUT) {
        bool ended = session_has_ended(session);

        if (!ended && forced)
            session->let_off = &closed;
        if (ended || forced) {
            session->phase = SESSION_GONE;
            session_settle_all(session);
        }
    }

    bool deaf = watcher_watch(&session->watcher, session->phase == SESSION_CUT ? session->fd : -1,
                              EPOLLIN, &ignored);

    watcher_time(&session->watcher, deaf ? monotonic_ns() + NS_PER_SECOND : FOREVER);
    pthread_mutex_lock(&server->lock);

    bool over =
        session->phase == SESSION_GONE && !session->holding_count && !session->request_count;

    pthread_mutex_unlock(&server->lock);
    if (!over)
        return;
    watcher_leave(&session->watcher);
    errand_send(server->dma, &session->errand, session_free);
}

static void request_come_back(struct request *request)
{
    if (request->op) {
        list_remove(&request->op_link);
        engine_release(request->op);
    }
    if (request->answer && request->type != MESSAGE_CALL)
        holding_announce(request);
    else
        request_answer(request);
}

/* Takes up what other threads have left for it. */
static int session_catch_up(struct session *session, bool *forced, struct fault *fault)
{
    server_t *server = session->server;
    int code = 0;

    pthread_mutex_lock(&server->lock);
    while (!list_empty(&session->returned) || !list_empty(&session->touched)) {
        bool returned = !list_empty(&session->returned);
        struct list *link = list_pop(returned ? &session->returned : &session->touched);

        pthread_mutex_unlock(&server->lock);
        if (returned)
            request_come_back(request_of(link));
        else if (holding_attend(CONTAINER_OF(link, struct holding, touched_link), fault))
            code = fault->code;
        pthread_mutex_lock(&server->lock);
    }
    if (server->closing || session->evicted)
        code = fault_set(fault, -ESHUTDOWN, 0, "it is no longer wanted");
    *forced = server->forcing;

    bool awaited = session->awaited_usages || !list_empty(&session->overdue);

    pthread_mutex_unlock(&server->lock);
    if (awaited)
        exchange_withdraw_reads(session);
    return code;
}

/* When the peer will have taken too long to let go of what it can be cut off from. */
static uint64_t session_release_deadline(struct session *session, uint64_t now)
{
    while (!list_empty(&session->overdue)) {
        struct holding *holding = CONTAINER_OF(session->overdue.next, struct holding, overdue_link);

        if (now < holding->deadline || holding->streams ||
            (holding->exposure && !holding->released && !holding->irrevocable))
            return holding->deadline;
        list_pop(&session->overdue);
    }
    return FOREVER;
}

static int session_keep_time(struct session *session, struct fault *fault)
{
    const struct channel *channel = session->channel;
    uint64_t now = monotonic_ns();
    uint64_t deadline = min_u64(session_release_deadline(session, now), usages_deadline(session));

    /* Half a message, or an answer that it does not take, is owed. An idle peer owes nothing. */
    if (!channel->got && !channel->blocked && !session->incoming)
        session->owed_since = 0;
    else if (!session->owed_since)
        session->owed_since = now;
    if (session->phase != SESSION_SERVING)
        deadline = session->born + session->server->handshake;
    else if (session->owed_since)
        deadline = min_u64(deadline, max_u64(session->owed_since, channel->heard) +
                                         session->server->settings.patience);
    if (now >= deadline)
        return fault_set(fault, -ETIMEDOUT, 0, "it took too long");
    watcher_time(&session->watcher, deadline);
    return watcher_watch(&session->watcher, session->fd, channel_events(channel), fault);
}

static int session_advance(struct session *session, struct fault *fault)
{
    int code = session->phase == SESSION_SERVING ? 0 : greeting_advance(session, fault);

    if (!code)
        code = exchange_receive(session, fault);
    if ((!code || code == -EAGAIN) && session->phase >= SESSION_GREETING)
        code = exchange_send(session, fault);
    else if (code == -EAGAIN)
        code = 0;
    return code && code != -EAGAIN ? code : session_keep_time(session, fault);
}

static void session_run(struct watcher *watcher)
{
    struct session *session = CONTAINER_OF(watcher, struct session, watcher);
    struct fault fault;
    bool forced;
    int code = session_catch_up(session, &forced, &fault);

    if (session->phase < SESSION_CUT && (code || session_advance(session, &fault)))
        session_cut(session, &fault);
    if (session->phase >= SESSION_CUT)
        session_wind_up(session, forced);
}

void session_start(server_t *server, int fd, bool is_unix)
{
    struct session *session = calloc(1, sizeof *session);
    struct fault ignored;

    if (!session || !(session->channel = channel_create(fd, false))) {
        free(session);
        close(fd);
        return;
    }
    if (!is_unix)
        socket_tune(fd);
    session->server = server;
    session->fd = fd;
    session->is_unix = is_unix;
    session->born = monotonic_ns();
    session->stranger = true;
    spares_init(&session->requests, sizeof(struct request) + sizeof(struct message), 0);
    list_init(&session->outbox);
    list_init(&session->copies);
    list_init(&session->overdue);
    list_init(&session->returned);
    list_init(&session->touched);
    list_init(&session->usages);
    pthread_mutex_lock(&server->lock);
    session->number = ++server->last_number;
    server->session_count++;
    server->stranger_count++;
    list_append(&server->strangers, &session->link);
    pthread_mutex_unlock(&server->lock);
    if (watcher_join(server->dma->network->loops, &session->watcher, session_run, &ignored))
        session_free(&session->errand);
}
