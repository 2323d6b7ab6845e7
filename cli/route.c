#include "route.h"

#include <errno.h>
#include <string.h>

struct joined route_text(const char *const *hops)
{
    struct joined joined = {""};

    for (; *hops; hops++) {
        size_t used = strlen(joined.text);

        snprintf(joined.text + used, sizeof(joined.text) - used, "%s%s", used ? "," : "", *hops);
    }
    return joined;
}

bool route_equal(const char *const *a, const char *const *b)
{
    while (*a && *b && !strcmp(*a, *b)) {
        a++;
        b++;
    }
    return !*a && !*b;
}

void put_route(json_t *object, const char *const *hops, bool direct)
{
    json_t *names = put_array(object, "route");

    for (; hops && *hops; hops++)
        json_array_append_new(names, json_text(*hops));
    put_flag(object, "direct", direct);
}

void append_rejected(json_t *list, const anydma_route_t *route, const char *reason)
{
    json_t *entry = append_object(list);

    put_route(entry, route->hops, route->direct);
    put_flag(entry, "usable", route->usable);
    put_text(entry, "reason", reason);
    if (route->usable)
        put_real(entry, "estimated_seconds", route->seconds);
}

int copy_fail(const char *from, const char *to, const char *message)
{
    static const char opening[] = "cannot copy ";

    if (strncmp(message, opening, strlen(opening)) != 0)
        return fail("%s%s to %s: %s", opening, from, to, message);
    return fail("%s", message);
}

int plan_make(anydma_region_t *dst, anydma_region_t *src, uint64_t length,
              const anydma_copy_opts_t *opts, anydma_plan_t **plan)
{
    int error = anydma_explain(dst, 0, src, 0, length, opts, plan);

    if (error == -EINVAL && opts->route)
        return fail_usage("--route '%s': %s", opts->route, anydma_last_error());
    return error ? fail("%s", anydma_last_error()) : 0;
}
