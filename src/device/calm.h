/*
 * A runtime may wait for all its queues when memory is allocated, freed or registered. If one of
 * those queues waits for us at a gate, that deadlocks. So such calls are made only in a calm: a
 * time when no gate of that runtime is shut, by any context of the process.
 */
#ifndef DEVICE_CALM_H
#define DEVICE_CALM_H

#include "base/backend.h"

#define CALM_PATIENCE_MS 5000

/* Enters a calm if there is one now. Until calm_leave(), no gate shuts. */
bool calm_try(const struct backend *backend);

/* Waits for a calm, for CALM_PATIENCE_MS at most, and enters it. -EBUSY. */
int calm_wait(const struct backend *backend, struct fault *fault);

void calm_leave(const struct backend *backend);

/* Runs `deferred` once no gate is shut, which may be now. It has to try for the calm itself. */
void calm_defer(const struct backend *backend, struct deferred *deferred);

/* Counts a gate as shut, and waits for those who are in the calm to leave. */
void calm_end(const struct backend *backend);

/* Counts a gate as released. The last one runs what was deferred. */
void calm_resume(const struct backend *backend);

#endif
