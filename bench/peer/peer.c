/* Copies between two processes, beside their rivals: bench_peer [shm|cma|ofi-tcp|tls|file]... */
#include "team.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define REPEATS 7
#define TLS_REPEATS 15 /* its passes vary the most */
#define DEPTH 8
#define MAX_ENTRIES 12

enum role {
    OURS,
    RIVAL,     /* the fastest of ours is compared with the fastest of these */
    RIVAL_TOO, /* likewise, for a second target */
};

struct entry {
    const char *name;
    enum role role;
    const struct team *team; /* NULL: ucx_perftest */
    unsigned depth;
    enum style style;
    struct job job;
};

struct target {
    const char *what;
    double ratio;
};

static const uint64_t blocks[] = {MB, 64 * MB};

static void text_write(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);

    must(fd < 0 || write(fd, text, strlen(text)) < 0 || close(fd));
}

/* With nothing but a loopback of its own, no rival can reach or wait for another host. */
static bool network_leave(void)
{
    struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    char user[32], group[32];
    int fd;

    snprintf(user, sizeof user, "%u %u 1", geteuid(), geteuid());
    snprintf(group, sizeof group, "%u %u 1", getegid(), getegid());
    if (unshare(CLONE_NEWNET)) {
        if (unshare(CLONE_NEWUSER | CLONE_NEWNET))
            return false;
        text_write("/proc/self/setgroups", "deny");
        text_write("/proc/self/uid_map", user);
        text_write("/proc/self/gid_map", group);
    }
    fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    must(ioctl(fd, SIOCSIFFLAGS, &request) || close(fd));
    return true;
}

static void entry_run(void *arg)
{
    const struct entry *entry = arg;
    struct timing timing =
        entry->team ? team_time(entry->team, &entry->job) : perftest_time(entry->job.block);

    race_override(timing.seconds, timing.cpu_seconds);
}

/* The least median of a role, or 0 if nobody has it. */
static double role_best(const struct contender *contenders, size_t count, enum role role)
{
    double best = 0;

    for (size_t i = 0; i < count; i++) {
        if (((const struct entry *)contenders[i].arg)->role == role &&
            (!best || contenders[i].median < best))
            best = contenders[i].median;
    }
    return best;
}

/* `entries` ends with an empty one. Those that cannot run here are left out. */
static size_t entries_race(struct entry *entries, uint64_t block, bool write,
                           struct contender *contenders)
{
    size_t count = 0;

    for (struct entry *entry = entries; entry->name; entry++) {
        if (entry->team ? !entry->team->pid : !perftest_is_installed())
            continue;
        entry->job = (struct job){block, entry->depth, write, entry->style};
        contenders[count++] = (struct contender){entry->name, entry, .run = entry_run};
    }
    race(contenders, count,
         repeats_or(entries->style == STYLE_PLAIN && !strcmp(entries->team->mode, "tls")
                        ? TLS_REPEATS
                        : REPEATS));
    for (size_t i = 0; i < count; i++)
        report_rate(&contenders[i], ARENA, NULL);
    return count;
}

/* For each block size, and each direction unless `only_writes`. */
static void table_run(const char *title, struct entry *entries, const struct target targets[2],
                      bool only_writes)
{
    struct contender contenders[MAX_ENTRIES];

    for (size_t row = 0; row < 2 * LENGTH_OF(blocks) && entries->team->pid; row++) {
        bool write = row % 2;
        size_t count;

        if (only_writes && !write)
            continue;
        report_title("%s: %s of %u MiB", title, write ? "writes" : "reads",
                     (unsigned)(blocks[row / 2] / MB));
        count = entries_race(entries, blocks[row / 2], write, contenders);
        for (enum role role = RIVAL; role <= RIVAL_TOO; role++) {
            double rival = role_best(contenders, count, role);

            if (rival > 0)
                report_at_least(targets[role - RIVAL].what,
                                rival / role_best(contenders, count, OURS),
                                targets[role - RIVAL].ratio);
        }
    }
}

#define ENTRY(name, role, team, depth, style)                                                      \
    {                                                                                              \
        name, role, team, depth, style,                                                            \
        {                                                                                          \
            0                                                                                      \
        }                                                                                          \
    }

static void shm_run(void)
{
    struct team ours = team_start("anydma", "shm"), plain = team_start("memcpy", "private");
    struct team ucx = team_start("ucx", "shm");
    struct entry cold[] = {
        ENTRY("anydma, blocking", OURS, &ours, 1, STYLE_PLAIN),
        ENTRY("anydma, 8 in flight", OURS, &ours, DEPTH, STYLE_PLAIN),
        ENTRY("memcpy", RIVAL, &plain, 1, STYLE_PLAIN),
        ENTRY("UCX put or get", RIVAL_TOO, &ucx, DEPTH, STYLE_PLAIN),
        {0},
    };
    struct entry hot[] = {
        ENTRY("anydma, blocking", OURS, &ours, 1, STYLE_HOT),
        ENTRY("ucx_perftest put", RIVAL, NULL, 0, STYLE_HOT),
        {0},
    };

    table_run("One host, our memory", cold, (struct target[2]){{"to memcpy", 0.9}, {"to UCX", 1}},
              false);
    table_run("The same block again and again", hot, (struct target[2]){{"to ucx_perftest", 0}},
              true);
    team_stop(&ucx);
    team_stop(&plain);
    team_stop(&ours);
}

static void cma_run(void)
{
    struct team ours = team_start("anydma", "cma"), ucx = team_start("ucx", "cma");
    struct entry entries[] = {
        ENTRY("anydma, blocking", OURS, &ours, 1, STYLE_PLAIN),
        ENTRY("anydma, 8 in flight", OURS, &ours, DEPTH, STYLE_PLAIN),
        ENTRY("UCX put or get", RIVAL, &ucx, DEPTH, STYLE_PLAIN),
        ENTRY("UCX tagged", RIVAL, &ucx, DEPTH, STYLE_TAGGED),
        {0},
    };

    table_run("One host, wrapped memory", entries, (struct target[2]){{"to UCX over CMA", 1}},
              false);
    team_stop(&ucx);
    team_stop(&ours);
}

static atomic_bool loaded;

static void *core_load(void *unused)
{
    while (atomic_load_explicit(&loaded, memory_order_relaxed))
        continue;
    return unused;
}

/* Polling wins on an idle machine, and this is the other case: every core has work of its own. */
static void loaded_run(const char *title, struct entry *entries)
{
    struct contender contenders[MAX_ENTRIES];
    pthread_t threads[CPU_SETSIZE];
    cpu_set_t cores;

    must(sched_getaffinity(0, sizeof cores, &cores));

    int count = CPU_COUNT(&cores);

    loaded = true;
    for (int i = 0; i < count; i++)
        must(pthread_create(&threads[i], NULL, core_load, NULL));
    report_title("%s, with a busy thread for each core: reads of 1 MiB", title);

    size_t rows = entries_race(entries, MB, false, contenders);

    report_at_least("to the bare loop",
                    role_best(contenders, rows, RIVAL) / role_best(contenders, rows, OURS), 0);
    loaded = false;
    while (count--)
        pthread_join(threads[count], NULL);
}

static void ofi_run(void)
{
    struct team ours = team_start("anydma", "ofi-tcp"), ucx = team_start("ucx", "tcp");
    struct team tcp = team_start("libfabric", "tcp");
    struct team rxm = team_start("libfabric", "tcp;ofi_rxm"), net = team_start("libfabric", "net");
    struct entry entries[] = {
        ENTRY("anydma, blocking", OURS, &ours, 1, STYLE_PLAIN),
        ENTRY("anydma, 8 in flight", OURS, &ours, DEPTH, STYLE_PLAIN),
        ENTRY("libfabric tcp, one at a time", RIVAL, &tcp, 1, STYLE_PLAIN),
        ENTRY("libfabric tcp, 8 in flight", RIVAL, &tcp, DEPTH, STYLE_PLAIN),
        ENTRY("libfabric tcp;ofi_rxm, one at a time", RIVAL, &rxm, 1, STYLE_PLAIN),
        ENTRY("libfabric tcp;ofi_rxm, 8 in flight", RIVAL, &rxm, DEPTH, STYLE_PLAIN),
        ENTRY("libfabric net, one at a time", RIVAL, &net, 1, STYLE_PLAIN),
        ENTRY("libfabric net, 8 in flight", RIVAL, &net, DEPTH, STYLE_PLAIN),
        ENTRY("UCX put or get", RIVAL_TOO, &ucx, DEPTH, STYLE_PLAIN),
        ENTRY("UCX tagged", RIVAL_TOO, &ucx, DEPTH, STYLE_TAGGED),
        {0},
    };

    table_run("ofi-tcp", entries,
              (struct target[2]){{"to the bare loop", 0.9}, {"to UCX over TCP", 0}}, false);
    if (ours.pid)
        loaded_run("ofi-tcp", entries);
    team_stop(&net);
    team_stop(&rxm);
    team_stop(&tcp);
    team_stop(&ucx);
    team_stop(&ours);
}

static void tls_run(void)
{
    struct team ours = team_start("anydma", "tls");
    struct team bare = team_start("openssl", "TLS_AES_128_GCM_SHA256");
    struct entry entries[] = {
        ENTRY("anydma, blocking", OURS, &ours, 1, STYLE_PLAIN),
        ENTRY("anydma, 8 in flight", OURS, &ours, DEPTH, STYLE_PLAIN),
        ENTRY("OpenSSL", RIVAL, &bare, 1, STYLE_PLAIN),
        ENTRY("OpenSSL, with 256 KiB buffers", RIVAL, &bare, 1, STYLE_BUFFERED),
        {0},
    };

    table_run("tls", entries, (struct target[2]){{"to the bare stream", 0.85}}, false);
    team_stop(&bare);
    team_stop(&ours);
}

static void pipeline_run(const char *transport)
{
    struct team ours = team_start("anydma", transport);
    struct contender contenders[MAX_ENTRIES];
    struct entry entries[] = {
        ENTRY("all the way", OURS, &ours, DEPTH, STYLE_PIPELINE),
        ENTRY("the file to host memory", RIVAL, &ours, DEPTH, STYLE_DISK),
        ENTRY("host memory to host memory, by the link", RIVAL, &ours, DEPTH, STYLE_PLAIN),
        ENTRY("host memory to opencl:0", RIVAL, &ours, DEPTH, STYLE_UPLOAD),
        ENTRY("the file and the link at once, unconnected", RIVAL_TOO, &ours, DEPTH,
              STYLE_CONTENDED),
        {0},
    };

    for (size_t i = 0; i < LENGTH_OF(blocks) && ours.pid; i++) {
        double slowest = 0;
        size_t count;

        report_title("A remote file to opencl:0 by %s: reads of %u MiB", transport,
                     (unsigned)(blocks[i] / MB));
        count = entries_race(entries, blocks[i], false, contenders);
        for (size_t stage = 1; stage < count - 1; stage++)
            slowest = contenders[stage].median > slowest ? contenders[stage].median : slowest;
        report_at_least("to its slowest stage", slowest / contenders[0].median, 0.8);
        /* A VM's disk runs on the same cores as the link does. */
        report_at_least("to those two at once", contenders[count - 1].median / contenders[0].median,
                        0);
    }
    team_stop(&ours);
}

static void file_run(void)
{
    pipeline_run("tls");
    pipeline_run("ofi-tcp");
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } parts[] = {{"shm", shm_run},
                 {"cma", cma_run},
                 {"ofi-tcp", ofi_run},
                 {"tls", tls_run},
                 {"file", file_run}};

    if (!network_leave()) {
        printf("\nskipped: the peer benchmarks need a network namespace: %s\n", strerror(errno));
        return 0;
    }
    for (size_t i = 0; i < LENGTH_OF(parts); i++) {
        bool wanted = argc == 1;

        for (int word = 1; word < argc; word++)
            wanted |= !strcmp(argv[word], parts[i].name);
        if (wanted)
            parts[i].run();
    }
    return 0;
}
