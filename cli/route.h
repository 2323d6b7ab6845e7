/* Routes and plans, as text and JSON. `hops` always ends with NULL. */
#ifndef CLI_ROUTE_H
#define CLI_ROUTE_H

#include "output.h"

#include <anydma.h>

/* As --route takes it. */
struct joined route_text(const char *const *hops);
bool route_equal(const char *const *a, const char *const *b);

/* Sets `route` and `direct`. `hops` may be NULL, for no route. */
void put_route(json_t *object, const char *const *hops, bool direct);

/* Adds a route to a `rejected` list. */
void append_rejected(json_t *list, const anydma_route_t *route, const char *reason);

/* Fails with the library's `message` about a copy, adding the ends if it does not name them. */
int copy_fail(const char *from, const char *to, const char *message);

/* anydma_explain() from offset 0 to offset 0. */
int plan_make(anydma_region_t *dst, anydma_region_t *src, uint64_t length,
              const anydma_copy_opts_t *opts, anydma_plan_t **plan);

#endif
