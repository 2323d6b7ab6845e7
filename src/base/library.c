#include "base/library.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define MAX_EXIT_HANDLERS 64

static atomic_bool exiting;

/* Returns the first required symbol that is missing, or NULL. */
static const char *library_resolve(void *handle, const struct symbol *symbols, size_t count,
                                   void *table)
{
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(handle, symbols[i].name);

        if (!address && !symbols[i].optional)
            return symbols[i].name;
        memcpy((char *)table + symbols[i].offset, &address, sizeof address);
    }
    return NULL;
}

int library_load(const char *const *files, const struct symbol *symbols, size_t count, void *table,
                 struct fault *fault)
{
    fault_format(fault, -ENODEV, 0, "%s is not installed", files[0]);
    for (const char *const *file = files; *file; file++) {
        void *handle = dlopen(*file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);

        if (!handle) {
            const char *error = dlerror();
            bool absent = !strncmp(error, *file, strlen(*file)) && strstr(error, "cannot open");

            if (!absent)
                fault_format(fault, -ENODEV, 0, "%s does not load: %s", *file, error);
            continue;
        }
        const char *missing = library_resolve(handle, symbols, count, table);

        dlclose(handle);
        if (!missing)
            return 0;
        fault_format(fault, -ENODEV, 0, "%s is too old: it has no %s", *file, missing);
    }
    return -ENODEV;
}

bool library_attach(const char *const *files, const struct symbol *symbols, size_t count,
                    void *table)
{
    for (const char *const *file = files; *file; file++) {
        void *handle = dlopen(*file, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD | RTLD_NODELETE);

        if (handle) {
            const char *missing = library_resolve(handle, symbols, count, table);

            dlclose(handle);
            return !missing;
        }
    }
    return false;
}

static void library_note_exit(void)
{
    atomic_store(&exiting, true);
}

void library_watch_exit(void)
{
    /* Handlers run last first, so each newly started runtime needs another; but not without end. */
    static atomic_uint registered;

    if (atomic_load(&registered) < MAX_EXIT_HANDLERS && !atexit(library_note_exit))
        atomic_fetch_add(&registered, 1);
}

bool library_exiting(void)
{
    return atomic_load(&exiting);
}
