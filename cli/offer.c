#include "offer.h"

#include "output.h"
#include "size.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define OFFER_FORM "NAME=PLACE[,SIZE][,rw]"
#define STATED_READ_ONLY (1U << 31) /* ours, while parsing */

static const struct {
    const char *word;
    uint32_t flag;
} keywords[] = {
    {"rw", ANYDMA_EXPORT_WRITABLE},
    {"ro", STATED_READ_ONLY},
    {"guarded", ANYDMA_EXPORT_GUARDED},
    {"trust-fabric", ANYDMA_EXPORT_TRUST_FABRIC},
};

/* What to ask of an allocation, from the most widely shareable down. */
static const uint64_t sharing_traits[] = {
    ANYDMA_TRAIT_IPC_FABRIC | ANYDMA_TRAIT_IPC_FD,
    ANYDMA_TRAIT_IPC_FABRIC,
    ANYDMA_TRAIT_IPC_FD,
    ANYDMA_TRAIT_IPC_LEGACY,
    ANYDMA_TRAIT_DMABUF,
};

static int offer_take_word(struct offer *offer, const char *text, const char *word)
{
    const char *problem;

    word += strspn(word, " ");
    for (size_t i = 0; i < COUNT_OF(keywords); i++) {
        if (!strcasecmp(word, keywords[i].word)) {
            offer->flags |= keywords[i].flag;
            return 0;
        }
    }
    if (!*word || !strchr("0123456789.-", *word))
        return fail_usage("--export '%s': '%s' is none of a size, rw, ro, guarded and trust-fabric",
                          text, word);
    if (offer->size.given)
        return fail_usage("--export '%s' has two sizes", text);
    problem = size_parse(word, &offer->size.bytes);
    if (problem || !offer->size.bytes)
        return fail_usage("--export '%s': '%s' %s", text, word,
                          problem ? problem : "leaves nothing to export");
    offer->size.given = true;
    return 0;
}

/* Cuts the words off the end. A path may hold commas, so what names a file is left whole. */
static int offer_take_words(struct offer *offer, const char *text, char *place)
{
    struct stat existing;
    char *comma;

    while ((comma = strrchr(place, ',')) && !strchr(comma, '/') && lstat(place, &existing)) {
        int status = offer_take_word(offer, text, comma + 1);

        if (status)
            return status;
        *comma = '\0';
    }
    if (offer->flags & STATED_READ_ONLY && offer->flags & ANYDMA_EXPORT_WRITABLE)
        return fail_usage("--export '%s': ro and rw contradict each other", text);
    offer->flags &= ~STATED_READ_ONLY;
    return 0;
}

int offer_parse(struct offer *offer, anydma_t *dma, const char *text)
{
    char *place;
    int status;

    offer->name = text_format("%s", text);
    place = strchr(offer->name, '=');
    if (!place || place == offer->name)
        return fail_usage("--export '%s' has no name: write " OFFER_FORM, text);
    *place++ = '\0';
    status = offer_take_words(offer, text, place);
    if (status)
        return status;
    if (!*place)
        return fail_usage("--export '%s' has no place: write " OFFER_FORM, text);
    if (operand_is_remote(place))
        return fail_usage("--export '%s': only a file or a device of this host can be exported",
                          text);
    status = place_parse(dma, place, &offer->place);
    if (!status && offer->place.kind == PLACE_DEVICE && !offer->size.given)
        return fail_usage("--export '%s' needs a size, as in %s=%s,64M", text, offer->name, place);
    return status;
}

static int offer_open_memory(struct offer *offer, anydma_t *dma)
{
    const char *device = place_name(&offer->place);
    bool shared = !(offer->flags & ANYDMA_EXPORT_GUARDED);
    int status = 0;

    /* Whatever stands in the way of all these, the plain allocation meets again and reports. */
    for (size_t i = 0; i < COUNT_OF(sharing_traits) && shared && !offer->region; i++) {
        anydma_region_opts_t opts = {.struct_size = sizeof(opts), .traits = sharing_traits[i]};

        if (anydma_region_alloc(dma, device, offer->size.bytes, &opts, &offer->region))
            offer->region = NULL;
    }
    if (!offer->region)
        status = device_allocate(dma, device, offer->size.bytes, &offer->region);
    /* A device's new memory may hold what another program left there. */
    return status ? status : region_paint(dma, offer->region, device, offer->size.bytes, false);
}

/* A peer's durable write flushes only the file. */
static void name_flush(const char *path, int fd)
{
    char *name = path_folder(path);
    int folder = open(name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (folder < 0 || fsync(folder))
        syncfs(fd);
    if (folder >= 0)
        close(folder);
    free(name);
}

static int offer_find_file(struct offer *offer, struct file *file)
{
    const char *path = offer->place.operand;
    bool writable = offer->flags & ANYDMA_EXPORT_WRITABLE;
    struct stat existing;
    bool exists = !stat(path, &existing);
    int fd;

    if (writable && !exists && errno == ENOENT) {
        if (!offer->size.given)
            return fail("%s does not exist; with a size, as in %s=%s,1G,rw, it is created", path,
                        offer->name, path);
        fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        offer->created = fd >= 0;
        if (offer->created)
            name_flush(path, fd);
        return fd < 0 ? fail("cannot create %s: %m", path) : file_adopt(file, path, fd);
    }
    /* Before opening, which for a FIFO would disturb its other end. */
    if (exists && S_ISFIFO(existing.st_mode))
        return fail("cannot export %s: it is a pipe", path);
    /* O_EXCL refuses a block device that is mounted or otherwise in use. */
    return file_open(file, path,
                     writable ? O_RDWR | (exists && S_ISBLK(existing.st_mode) ? O_EXCL : 0)
                              : O_RDONLY);
}

static int offer_settle_size(struct offer *offer, const struct file *file)
{
    bool writable = offer->flags & ANYDMA_EXPORT_WRITABLE;
    bool grows = writable && S_ISREG(file->status.st_mode);

    if (S_ISCHR(file->status.st_mode) && offer->size.given)
        return 0;
    if (S_ISCHR(file->status.st_mode) || (file->stream && file->status.st_size) ||
        (grows && !file->size && !offer->size.given))
        return fail("cannot export %s: it has no size of its own%s", file->path,
                    offer->size.given ? "" : ", and --export gives it none");
    if (!offer->size.given)
        offer->size.bytes = file->size;
    if (offer->size.bytes > file->size && !grows)
        return fail("cannot export %" PRIu64 " bytes of %s: it has only %" PRIu64,
                    offer->size.bytes, file->path, file->size);
    return 0;
}

int offer_open(struct offer *offer, anydma_t *dma)
{
    struct file file = FILE_CLOSED;
    int status;

    if (offer->place.kind == PLACE_DEVICE)
        return offer_open_memory(offer, dma);
    status = offer_find_file(offer, &file);
    if (!status)
        status = offer_settle_size(offer, &file);
    if (!status)
        status = file_region(dma, file.fd, file.path, &offer->region);
    if (!status && S_ISBLK(file.status.st_mode))
        offer->claim = file;
    else
        file_close(&file);
    return status;
}

void offer_close(struct offer *offer, bool served)
{
    anydma_region_release(offer->region);
    if (offer->claim.path)
        file_close(&offer->claim);
    if (offer->created && !served)
        unlink(offer->place.operand);
    free(offer->name);
}
