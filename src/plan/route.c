/* Routes as values, and the text that users name hops with. */
#include "plan/planner.h"

#include "base/quantity.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool route_uses_page_cache(const struct route *route)
{
    for (unsigned i = 0; i < route->length; i++) {
        if (route->hops[i]->flags & HOP_PAGE_CACHE)
            return true;
    }
    return false;
}

bool route_is_direct(const struct route *route)
{
    return route->length == 1 && !route_uses_page_cache(route);
}

bool route_same_hops(const struct route *a, const struct route *b)
{
    return a->length == b->length && !memcmp(a->hops, b->hops, a->length * sizeof a->hops[0]);
}

void route_names(const struct route *route, const char *names[ANYDMA_MAX_HOPS + 1])
{
    for (unsigned i = 0; i <= ANYDMA_MAX_HOPS; i++)
        names[i] = i < route->length ? route->hops[i]->name : NULL;
}

/* Returns the hop's index in the table. */
static int hop_find(const struct planner *planner, const char *name, struct fault *fault)
{
    char known[ANYDMA_MESSAGE_SIZE] = "";

    for (size_t i = 0; i < planner->hop_count; i++) {
        if (!strcasecmp(name, planner->hops[i]->name))
            return (int)i;
    }
    for (size_t i = 0; i < planner->hop_count; i++) {
        size_t used = strlen(known);

        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", planner->hops[i]->name);
    }
    return fault_set(fault, -EINVAL, 0, "there is no hop \"%.40s\"; the hops are %s", name, known);
}

static int route_add(const struct planner *planner, const char *name, struct route *route,
                     struct fault *fault)
{
    int index = hop_find(planner, name, fault);

    if (index < 0)
        return index;
    if (route->length == ANYDMA_MAX_HOPS)
        return fault_set(fault, -EINVAL, 0, "a route has at most %d hops", ANYDMA_MAX_HOPS);
    route->hops[route->length++] = planner->hops[index];
    return 0;
}

int route_parse(const struct planner *planner, const char *text, struct route *route,
                struct fault *fault)
{
    /* Commas are documented; arrows and spaces are what one pastes from the CLI's output. */
    static const char separators[] = ",> \t";
    char name[ANYDMA_NAME_SIZE + 16];
    int code = 0;

    *route = (struct route){0};
    while (!code && *(text += strspn(text, separators))) {
        size_t length = strcspn(text, separators);
        size_t arrow = text[length] == '>' && text[length - 1] == '-';

        snprintf(name, sizeof name, "%.*s", (int)(length - arrow), text);
        if (*name)
            code = route_add(planner, name, route, fault);
        text += length;
    }
    return code;
}

static int cost_parse(struct planner *planner, char *entry, struct fault *fault)
{
    const char *name = quantity_field(&entry, '=');
    int index = hop_find(planner, name, fault);

    if (index < 0)
        return index;
    if (!entry)
        return fault_set(fault, -EINVAL, 0, "%s has no cost; write it as %s=20us+12G", name, name);
    for (const char *term; (term = quantity_field(&entry, '+'));) {
        double value;

        if (quantity_seconds(term, &value))
            planner->costs[index].startup = value;
        else if (quantity_bytes(term, &value) && value >= 1)
            planner->costs[index].rate = value;
        else
            return fault_set(fault, -EINVAL, 0,
                             "\"%.40s\" is neither a time such as 20us nor a rate such as 12G",
                             term);
    }
    return 0;
}

int planner_parse_costs(struct planner *planner, const char *text, struct fault *fault)
{
    char *copy = strdup(text), *rest = copy;
    int code = copy ? 0 : fault_no_memory(fault);

    for (char *entry; !code && (entry = quantity_field(&rest, ','));) {
        if (*entry)
            code = cost_parse(planner, entry, fault);
    }
    free(copy);
    return code ? fault_prefix(fault, "in the hop costs") : 0;
}
