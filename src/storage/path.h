/* Opening files by path, making them, and making their names last. All of it may block. */
#ifndef STORAGE_PATH_H
#define STORAGE_PATH_H

#include "base/fault.h"

#include <stdbool.h>
#include <stdint.h>

/* Each gives a descriptor, or a negative errno. With `durable`, the folders that they make last. */
int path_open_read(const char *path, struct fault *fault);
int path_open_write(const char *path, bool durable, struct fault *fault);

/*
 * A new file beside `path`. The caller frees `*draft`, and gives it `*mode`, that of what is there
 * now, once it has opened it as often as it needs to. That is -1 if there is nothing.
 */
int path_open_draft(const char *path, bool durable, char **draft, int *mode, struct fault *fault);

/* Fails if a write to `fd` has, which a network filesystem tells only at a close or a flush. */
int path_confirm_writes(const char *path, int fd, struct fault *fault);

int path_replace(const char *path, const char *draft, struct fault *fault);

bool paths_share_folder(const char *a, const char *b);

/* What a path names, however it is spelt: an entry of a folder. `name` points into the path. */
struct path_entry {
    uint64_t device, folder;
    const char *name;
};

int path_find_entry(const char *path, struct path_entry *entry, struct fault *fault);
int path_entry_order(const void *left, const void *right);

/* Puts the folder that holds `path` on stable storage. `inside` is a descriptor of `path`, or -1.
 */
int path_flush_folder(const char *path, int inside, struct fault *fault);

#endif
