#include "draft.h"

#include "size.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define NAME_ATTEMPTS 100

/* Static, for the signal handler. The name is only changed while `named` is false. */
static int draft_folder = -1;
static char hidden_name[48];
static atomic_bool named;

void draft_discard(void)
{
    if (named)
        unlinkat(draft_folder, hidden_name, 0);
    named = false;
}

static void signal_handle(int number)
{
    draft_discard();
    /* Only now, or a second signal could end the process from another thread before the unlink. */
    signal(number, SIG_DFL);
    raise(number);
}

void draft_catch_signals(void)
{
    static const int fatal[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE, SIGALRM,
                                SIGUSR1, SIGUSR2, SIGXCPU, SIGABRT, SIGBUS,  SIGSEGV};
    struct sigaction action = {.sa_handler = signal_handle}, before;

    sigfillset(&action.sa_mask);
    for (size_t i = 0; i < sizeof(fatal) / sizeof(fatal[0]); i++) {
        /* Under nohup, a hangup stays ignored. */
        if (!sigaction(fatal[i], NULL, &before) && before.sa_handler == SIG_DFL)
            sigaction(fatal[i], &action, NULL);
    }
    atexit(draft_discard);
}

static struct label fd_path(int fd)
{
    struct label path;

    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
}

static int draft_link(int fd, const char *name)
{
    return linkat(AT_FDCWD, fd_path(fd).text, draft_folder, name, AT_SYMLINK_FOLLOW);
}

/*
 * Gives `fd` a hidden name, or if that is -1 creates a file with one. The name does not derive
 * from the final one, which may already be as long as a name can be.
 */
static int draft_name(int fd, mode_t mode)
{
    sigset_t all, before;
    int result = -1;

    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    for (int attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
        struct timespec now;

        clock_gettime(CLOCK_REALTIME, &now);
        snprintf(hidden_name, sizeof(hidden_name), ".anydma-%d-%lx", getpid(), now.tv_nsec);
        result = fd >= 0 ? draft_link(fd, hidden_name)
                         : openat(draft_folder, hidden_name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
                                  mode);
        if (result >= 0 || errno != EEXIST)
            break;
    }
    named = result >= 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return result;
}

int draft_create(int folder, mode_t mode)
{
    int fd = openat(folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, mode);

    draft_folder = folder;
    /* Linking a nameless file takes /proc. */
    if (fd >= 0 && !access(fd_path(fd).text, F_OK))
        return fd;
    if (fd >= 0)
        close(fd);
    return draft_name(-1, mode);
}

int draft_publish(int fd, const char *name)
{
    if (!named) {
        if (!draft_link(fd, name))
            return 0;
        /* Only a rename can replace a file. */
        if (errno != EEXIST || draft_name(fd, 0) < 0)
            return -1;
    }
    if (renameat(draft_folder, hidden_name, draft_folder, name))
        return -1;
    named = false;
    return 0;
}
