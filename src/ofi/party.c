#include "ofi/party.h"

#include "base/arith.h"
#include "base/fork.h"
#include "base/library.h"
#include "topology/topology.h"

#include <netdb.h>
#include <stdlib.h>

struct ofi *ofi_create(struct topology *topology)
{
    struct ofi *ofi = calloc(1, sizeof *ofi);

    if (!ofi)
        return NULL;
    ofi->topology = topology;
    ofi->epoll = ofi->bell = -1;
    pthread_mutex_init(&ofi->lock, NULL);
    pthread_cond_init(&ofi->changed, NULL);
    pthread_cond_init(&ofi->fitting, NULL);
    list_init(&ofi->ready);
    list_init(&ofi->polled);
    list_init(&ofi->unfitted);
    return ofi;
}

void ofi_destroy(struct ofi *ofi)
{
    if (!ofi)
        return;
    driver_stop(ofi);
    pthread_cond_destroy(&ofi->fitting);
    pthread_cond_destroy(&ofi->changed);
    pthread_mutex_destroy(&ofi->lock);
    free(ofi);
}

int party_enter(struct ofi_party *party, struct fault *fault)
{
    if (!library_enter())
        return fault_exiting(fault);
    pthread_mutex_lock(&party->ofi->lock);

    bool open = party->state == PARTY_OPEN;

    party->visitors += open;
    if (!open)
        *fault = party->why;
    pthread_mutex_unlock(&party->ofi->lock);
    if (open)
        return 0;
    library_leave();
    return fault->code;
}

void party_leave(struct ofi_party *party)
{
    struct ofi *ofi = party->ofi;

    pthread_mutex_lock(&ofi->lock);
    if (!--party->visitors)
        pthread_cond_broadcast(&ofi->changed);
    pthread_mutex_unlock(&ofi->lock);
    library_leave();
}

struct rail *party_rail(struct ofi_party *party, unsigned nic, struct fault *fault)
{
    struct rail *rail = party->rails[nic], *other = NULL;

    if (rail)
        return rail;
    /* Opening and closing take libfabric's process-wide locks. */
    fork_delay();
    rail = rail_open(&party->nics.at[nic], !party->ended, fault);
    fork_allow();
    if (!rail)
        return NULL;
    if (driver_watch(party, rail, fault) ||
        !atomic_compare_exchange_strong(&party->rails[nic], &other, rail)) {
        driver_unwatch(party->ofi, rail);
        fork_delay();
        rail_close(rail);
        fork_allow();
        return other;
    }
    pthread_mutex_lock(&party->ofi->lock);
    driver_call(party);
    pthread_mutex_unlock(&party->ofi->lock);
    return rail;
}

static int party_resolve_advertised(struct ofi_party *party, const char *host, struct fault *fault)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    int error = getaddrinfo(host, NULL, &hints, &found);

    if (error)
        return fault_set(fault, -ENOTSUP, error, "cannot resolve the advertised host \"%s\": %s",
                         host, gai_strerror(error));
    for (const struct addrinfo *at = found; at; at = at->ai_next) {
        if (!party->advertised.size || party->advertised.format != party->nics.at[0].address.format)
            party->advertised = address_of_host(at->ai_addr);
    }
    freeaddrinfo(found);
    return 0;
}

/* One rail is opened at once, so that a party that could do nothing is refused now. */
static int party_prepare(struct ofi_party *party, const struct ofi_settings *settings,
                         struct nic_traits *traits, struct fault *fault)
{
    struct nics *nics = &party->nics;
    unsigned first = 0;

    if (nics_find(settings, nics, fault))
        return fault->code;
    for (unsigned i = 0; i < nics->count && nics->count > 1; i++)
        topology_locate(party->ofi->topology, &nics->at[i].position);
    if (settings->advertise && !settings->ended && nics->at[0].home &&
        party_resolve_advertised(party, settings->advertise, fault))
        return fault->code;
    pthread_mutex_lock(&party->ofi->lock);

    int code = driver_start(party->ofi, settings->ended, fault);

    pthread_mutex_unlock(&party->ofi->lock);
    if (code)
        return code;
    while (!party_rail(party, first, fault)) {
        if (++first == nics->count)
            return fault->code;
    }
    *traits = nic_traits_of(&nics->at[first]);
    for (unsigned i = first; i < nics->count; i++) {
        traits->dmabuf |= nic_traits_of(&nics->at[i]).dmabuf;
        traits->runtimes |= nic_traits_of(&nics->at[i]).runtimes;
    }
    return 0;
}

int ofi_party_open(struct ofi *ofi, const struct ofi_settings *settings, struct ofi_party **out,
                   struct nic_traits *traits, struct fault *fault)
{
    if (libfabric_load(fault))
        return fault->code;

    struct ofi_party *party = calloc(1, sizeof *party);

    if (!party)
        return fault_no_memory(fault);
    party->ofi = ofi;
    party->ended = settings->ended;
    party->arg = settings->arg;
    list_init(&party->link);
    list_init(&party->jobs);
    list_init(&party->inbox);
    list_init(&party->stranded);
    list_init(&party->active);
    list_init(&party->idle_jobs);
    for (size_t i = 0; i < PARTY_JOBS; i++)
        list_append(&party->idle_jobs, &party->own_jobs[i].link);

    int code = party_enter(party, fault);

    if (!code) {
        fork_delay();
        code = party_prepare(party, settings, traits, fault);
        fork_allow();
        party_leave(party);
    }
    if (code)
        ofi_party_close(party);
    else
        *out = party;
    return code;
}

/* With the lock held. `ended` may cut or close the party that the driver is serving. */
static bool party_is_being_served(const struct ofi_party *party)
{
    return party->ofi->current == party && !pthread_equal(pthread_self(), party->ofi->driver);
}

/* Once the process is exiting, libfabric is not called any more, and its objects are left. */
static void party_close_rails(struct ofi_party *party)
{
    for (unsigned i = 0; i < party->nics.count; i++) {
        struct rail *rail = party->rails[i];

        if (!rail)
            continue;
        driver_unwatch(party->ofi, rail);
        if (library_enter_briefly()) {
            party->rails[i] = NULL;
            rail_close(rail);
            library_leave_briefly();
        }
    }
}

void ofi_party_cut(struct ofi_party *party, const struct fault *why)
{
    struct ofi *ofi = party->ofi;

    pthread_mutex_lock(&ofi->lock);
    if (party->state == PARTY_OPEN) {
        party->state = PARTY_CUTTING;
        party->why = *why;
        while (party->visitors)
            pthread_cond_wait(&ofi->changed, &ofi->lock);
        pthread_mutex_unlock(&ofi->lock);
        party_close_rails(party);
        pthread_mutex_lock(&ofi->lock);
        party->state = PARTY_CUT;
        pthread_cond_broadcast(&ofi->changed);
    }
    while (party->state != PARTY_CUT)
        pthread_cond_wait(&ofi->changed, &ofi->lock);
    while (!list_empty(&party->jobs) || !list_empty(&party->stranded) ||
           party_is_being_served(party)) {
        if (pthread_equal(pthread_self(), ofi->driver)) {
            driver_empty(party);
        } else {
            driver_call(party);
            pthread_cond_wait(&ofi->changed, &ofi->lock);
        }
    }
    pthread_mutex_unlock(&ofi->lock);
}

void ofi_party_close(struct ofi_party *party)
{
    struct fault why;

    if (!party)
        return;

    struct ofi *ofi = party->ofi;

    fault_format(&why, -ECANCELED, 0, "the connection was closed");
    ofi_party_cut(party, &why);
    pthread_mutex_lock(&ofi->lock);
    while (party_is_being_served(party))
        pthread_cond_wait(&ofi->changed, &ofi->lock);
    list_remove(&party->link);
    ofi->departures++;
    pthread_mutex_unlock(&ofi->lock);
    free(party);
}

uint64_t ofi_party_still_since(struct ofi_party *party)
{
    return party->still_since;
}
