/* Turns a caller's segments and options into an op, refusing all that can be known to be wrong. */
#ifndef CORE_REQUEST_H
#define CORE_REQUEST_H

#include "core/context.h"

/* Reads and checks the options. */
int request_read_opts(anydma_copy_opts_t *opts, const anydma_copy_opts_t *given,
                      struct fault *fault);

/* Makes the op, and checks nothing about ranges. `*refused` is the segment at fault, if any is. */
int request_build(anydma_t *dma, const anydma_segment_t *segments, size_t count,
                  const anydma_copy_opts_t *opts, struct op **op, size_t *refused,
                  struct fault *fault);

/* Checks the op's ranges and rights against its regions as they are now. */
int request_check(struct op *op, size_t *refused, struct fault *fault);

/* -EINVAL if a destination overlaps a source or another destination. */
int request_check_overlap(const struct op *op, size_t *refused, struct fault *fault);

/* Runs the first-use checks of the hops that could serve a lone segment, and bans those that fail.
 */
void hops_prove(struct op *op);

/* Does now what the hops between two regions could not do once a gate is shut. */
void hops_warm(anydma_t *dma, const struct use *dst, const struct use *src);

#endif
