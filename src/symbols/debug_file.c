#include "symbols/debug_file.h"

#include <elfutils/libdwelf.h>
#include <limits.h>
#include <lzma.h>
#include <string.h>
#include <zlib.h>

#include "base/error.h"
#include "base/scope.h"

#if HAVE_DEBUGINFOD
#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#endif

static bool open_matching(struct elf_file *debug, const char *path, const char *build_id)
{
    if (elf_file_try(debug, path) && strcmp(debug->build_id, build_id) == 0)
        return true;
    elf_file_close(debug);
    return false;
}

bool debug_file_by_build_id(struct elf_file *debug, const char *build_id, const char *root)
{
    char path[PATH_MAX];
    if (strlen(build_id) < 4)
        return false;
    snprintf(path, sizeof path, "%s" DEBUG_ROOT "/.build-id/%.2s/%s.debug", root, build_id,
             build_id + 2);
    return open_matching(debug, path, build_id) ||
           (*root && open_matching(debug, path + strlen(root), build_id));
}

static uint32_t checksum(struct elf_file *file)
{
    uint8_t buffer[16 << 10];
    uint32_t crc = 0;
    ssize_t got;
    for (off_t at = 0; (got = pread(file->fd, buffer, sizeof buffer, at)) > 0; at += got)
        crc = crc32_z(crc, buffer, got);
    if (got < 0)
        keep_shortage(&file->error, errno);
    return crc;
}

bool debug_file_by_link(struct elf_file *debug, const struct elf_file *file, const char *path,
                        const char *root)
{
    static const struct {
        const char *before, *after;
    } places[] = {{"", ""}, {"", ".debug/"}, {DEBUG_ROOT, ""}};

    GElf_Word crc;
    const char *name = try_lookup(&debug->error, dwelf_elf_gnu_debuglink(file->elf, &crc));
    for (size_t i = 0; name && i < COUNT_OF(places); i++) {
        char candidate[2 * PATH_MAX];
        snprintf(candidate, sizeof candidate, "%s%s%.*s%s%s", root, places[i].before,
                 (int)(basename(path) - path), path, places[i].after, name);
        if (!open_matching(debug, candidate, file->build_id))
            continue;
        /* The link may well name a file like the stripped one itself. */
        if (elf_file_section(debug, ".symtab", NULL) && (*file->build_id || checksum(debug) == crc))
            return true;
        elf_file_close(debug);
    }
    return false;
}

bool debug_file_embedded(struct elf_file *debug, const struct elf_file *file)
{
    Elf_Data *packed = elf_file_data(file, ".gnu_debugdata", &debug->error);
    if (!packed)
        return false;

    /* The unpacked size is not stated, so try again with more room until it fits. */
    for (size_t room = 16 * packed->d_size; room && room < 1 << 30; room *= 4) {
        scoped_free uint8_t *image = malloc(room);
        uint64_t memory_limit = 256 << 20;
        size_t read = 0, size = 0;
        lzma_ret result = LZMA_MEM_ERROR;
        if (image)
            result = lzma_stream_buffer_decode(&memory_limit, 0, NULL, packed->d_buf, &read,
                                               packed->d_size, image, &size, room);
        if (result == LZMA_OK) {
            int earlier = debug->error;
            bool is_open = elf_file_adopt(debug, take_ptr(image), size);
            keep_shortage(&debug->error, -earlier);
            return is_open;
        }
        if (result == LZMA_MEM_ERROR)
            keep_shortage(&debug->error, ENOMEM);
        if (result != LZMA_BUF_ERROR)
            break;
    }
    return false;
}

#if HAVE_DEBUGINFOD
/* Loaded only when wanted, since it brings curl and some thirty libraries with it. */
static void *client_library(void)
{
    return dlopen("libdebuginfod.so.1", RTLD_LAZY);
}

const char *debug_file_cannot_download(void)
{
    return client_library() ? NULL : "libdebuginfod is not installed";
}

/* Returns 0 or an errno value. */
static int download(const char *build_id, char **path)
{
    void *library = client_library();
    if (!library)
        return ELIBACC;
    __typeof__(debuginfod_begin) *begin = dlsym(library, "debuginfod_begin");
    __typeof__(debuginfod_find_debuginfo) *find = dlsym(library, "debuginfod_find_debuginfo");
    __typeof__(debuginfod_end) *end = dlsym(library, "debuginfod_end");
    debuginfod_client *client = begin();
    if (!client)
        return ENOMEM;

    scoped_fd int fd = find(client, (const unsigned char *)build_id, 0, path);
    end(client);
    return fd < 0 ? -fd : 0;
}
#else
const char *debug_file_cannot_download(void)
{
    return "this ownperf was built without debuginfod";
}

static int download(const char *build_id, char **path)
{
    (void)build_id, (void)path;
    return ELIBACC;
}
#endif

char *debug_file_fetch(struct debug_search *search, const char *build_id)
{
    const char *servers = getenv("DEBUGINFOD_URLS");
    char *path = NULL;
    bool is_wanted = search->may_download && servers && *servers && *build_id;
    search->download_error = is_wanted ? download(build_id, &path) : 0;
    return path;
}

bool debug_file_download(struct elf_file *debug, struct debug_search *search, const char *build_id)
{
    scoped_free char *path = debug_file_fetch(search, build_id);
    if (!path || open_matching(debug, path, build_id))
        return path;
    search->download_error = EBADMSG;
    return false;
}

const char *debug_file_download_failure(const struct debug_search *search)
{
    switch (search->download_error) {
    case 0:
        return "";
    case ENOENT:
        return ", and debuginfod does not have it";
    case EBADMSG:
        return ", and debuginfod sent another file";
    case ELIBACC:
        return ", and there is no libdebuginfod to download it with";
    case ECONNREFUSED:
    case EHOSTUNREACH:
    case ETIME:
        return ", and no debuginfod server answered";
    default:
        return ", and the download from debuginfod failed";
    }
}
