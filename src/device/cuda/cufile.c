/* The cufile hop: NVIDIA's GPUDirect Storage, where its settings rule out a silent fallback. */
#include "device/cuda/cufile_api.h"
#include "device/cuda/driver.h"

#include "base/arith.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SYMBOL_ROW(member, call) {"cuFile" #call, offsetof(struct disk_calls, member), false},
#define WORD_SIZE 32

/* What we need to know of cufile.json. */
struct settings {
    bool found;
    bool compat_forbidden, compat_forced;
    bool log_placed;
};

static const char *const files[] = {"libcufile.so.0", "/usr/local/cuda/lib64/libcufile.so.0", NULL};
static const struct symbol symbols[] = {
    {"cuFileDriverGetProperties", offsetof(struct cufile_calls, properties), false},
    DISK_SYMBOLS(SYMBOL_ROW)};
static struct cufile_calls calls;

static const char compat_allowed[] =
    "cuFile's compatibility mode is allowed, in which it bounces through host memory without "
    "telling; set allow_compat_mode to false in cufile.json";

static void comment_skip(FILE *file)
{
    int kind = getc(file), last = 0;

    for (int c; (kind == '/' || kind == '*') && (c = getc(file)) != EOF; last = c) {
        if (kind == '/' ? c == '\n' : last == '*' && c == '/')
            return;
    }
}

/* The start of the next string or bare word of JSON with comments. False at the end. */
static bool word_read(FILE *file, char word[WORD_SIZE])
{
    size_t length = 0;
    int c;

    while ((c = getc(file)) != EOF && c != '"' && !isalnum(c)) {
        if (c == '/')
            comment_skip(file);
    }
    if (c == EOF)
        return false;

    bool quoted = c == '"';

    for (c = quoted ? getc(file) : c; c != EOF && (quoted ? c != '"' : isalnum(c));
         c = getc(file)) {
        if (length < WORD_SIZE - 1)
            word[length++] = (char)c;
        if (c == '\\')
            getc(file);
    }
    if (!quoted)
        ungetc(c, file);
    word[length] = '\0';
    return true;
}

static struct settings settings_read(void)
{
    const char *path = getenv("CUFILE_ENV_PATH_JSON");
    FILE *file = fopen(path && *path ? path : "/etc/cufile.json", "re");
    struct settings settings = {.found = file};
    char key[WORD_SIZE] = "", word[WORD_SIZE] = "";

    for (; file && word_read(file, word); memcpy(key, word, sizeof key)) {
        if (!strcmp(key, "allow_compat_mode"))
            settings.compat_forbidden = !strcmp(word, "false");
        else if (!strcmp(key, "force_compat_mode"))
            settings.compat_forced = !strcmp(word, "true");
        else if (!strcmp(key, "dir"))
            settings.log_placed = *word;
    }
    if (file)
        fclose(file);
    return settings;
}

/* Frameworks link the library whether or not they use it. */
static bool driver_in_use(void)
{
    static const struct symbol symbol = {"cuFileUseCount", offsetof(struct cufile_calls, use_count),
                                         false};
    struct cufile_calls found;

    return library_attach(files, &symbol, 1, &found) && found.use_count() > 0;
}

/*
 * cuFile reads its settings only as it opens its driver, which is slow and makes a log file. As
 * installed they allow compatibility mode, so they are read here first.
 */
static const char *cufile_screen(void)
{
    const char *forced = getenv("CUFILE_FORCE_COMPAT_MODE");
    struct settings settings = settings_read();

    if (settings.compat_forced || (forced && !strcasecmp(forced, "true")))
        return "cuFile is forced into compatibility mode, in which it bounces through host memory; "
               "unset CUFILE_FORCE_COMPAT_MODE, and force_compat_mode in cufile.json";
    /* A caller who has opened the driver may have changed its settings by calls. */
    if (settings.compat_forbidden || driver_in_use())
        return NULL;
    return settings.found ? compat_allowed
                          : "GPUDirect Storage is not set up, as there is no cufile.json; install "
                            "it, and set allow_compat_mode to false in /etc/cufile.json";
}

static const char *cufile_verify(void)
{
    /* It changes only the bits that it knows. */
    struct cufile_properties properties = {0};

    if (calls.properties(&properties).code)
        return "cuFile does not say whether it would bounce; see what `gdscheck -p` reports";
    if (properties.control_flags & 1U << CUFILE_COMPAT_MODE)
        return compat_allowed;
    if (properties.control_flags & (1U << CUFILE_POSIX_MODE | 1U << CUFILE_FALLBACK_MODE))
        return "cuFile is set to use or fall back on ordinary I/O; set vanilla_posix_io_mode and "
               "gds_fallback_io to false in cufile.json";
    return NULL;
}

/* No call moves the log, and the environment is not ours to change. */
static void cufile_survey(const struct finding_sink *sink)
{
    if (!getenv("CUFILE_LOGFILE_PATH") && !settings_read().log_placed)
        finding_report(sink, "storage", "cufile log", NULL,
                       "cuFile writes cufile.log in the working folder, unless CUFILE_LOGFILE_PATH "
                       "or logging.dir in cufile.json names another place");
}

static bool cufile_quote(const struct traits *dst, const struct traits *src, struct quote *quote)
{
    return disk_hop_quote(&cufile_hop, dst, src, quote);
}

const struct hop cufile_hop = {.name = "cufile", .quote = cufile_quote, DISK_HOP_MEMBERS};

struct disk_library cufile_library = {
    .name = "cuFile",
    .hop = &cufile_hop,
    .files = files,
    .symbols = symbols,
    .symbol_count = COUNT_OF(symbols),
    .calls = &calls.disk,
    .install_remedy = "for a disk to reach NVIDIA GPUs, install GPUDirect Storage (nvidia-gds)",
    .driver_remedy = "load nvidia-fs or turn on use_pci_p2pdma, and see what `gdscheck -p` reports",
    .file_remedy = "use a filesystem and disk that `gdscheck -p` lists, such as XFS or ext4 "
                   "(data=ordered) on NVMe",
    .needs_pins = true,
    .io_error = CUFILE_IO_ERROR,
    .screen = cufile_screen,
    .verify = cufile_verify,
    .survey = cufile_survey,
    DISK_LIBRARY_STATE(cufile_library),
};
