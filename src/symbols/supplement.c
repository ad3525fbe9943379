#include "symbols/supplement.h"

#include <fts.h>

#include "base/error.h"
#include "base/scope.h"
#include "symbols/sections.h"

/* Both files have a .debug_sup: a version, whether this is the supplementary one, the path, and the
 * checksum after its length. */
static int read_link(const struct elf_file *file, const char *section, bool of_supplement,
                     struct supplement_link *link)
{
    struct cursor in;
    const char *cause;
    int err = elf_file_unpack(file, section, &in, &cause);
    scoped_free const void *bytes = in.at;
    if (!bytes)
        return is_shortage(-err) ? err : 0;
    bool is_standard = !strcmp(section, ".debug_sup");
    if (is_standard) {
        cursor_take(&in, sizeof(uint16_t));
        if (cursor_read(&in, uint8_t) != of_supplement)
            return 0;
    }
    snprintf(link->path, sizeof link->path, "%s", cursor_string(&in));
    size_t size = is_standard ? cursor_read(&in, uint8_t) : cursor_left(&in);
    const uint8_t *id = cursor_take(&in, size);
    build_id_format(link->id, id, id ? size : 0);
    return 1;
}

int supplement_link_read(const struct elf_file *file, struct supplement_link *link)
{
    return read_link(file, ".gnu_debugaltlink", false, link)
               ?: read_link(file, ".debug_sup", false, link);
}

/* Open the file at `path` if it is the one that the link means. */
static bool open_if_meant(struct elf_file *file, const struct supplement_link *link,
                          const char *path)
{
    if (!elf_file_try(file, path))
        return false;
    if (*link->id && !strcmp(file->build_id, link->id))
        return true;
    struct supplement_link own;
    int found = read_link(file, ".debug_sup", true, &own);
    if (found > 0 && !strcmp(own.id, link->id))
        return true;
    keep_shortage(&file->error, -found);
    elf_file_close(file);
    return false;
}

static bool open_at(struct elf_file *file, const struct supplement_link *link, const char *folder,
                    const char *name)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return open_if_meant(file, link, path);
}

static bool open_below(struct elf_file *file, const struct supplement_link *link,
                       const char *folder)
{
    char *roots[] = {(char *)folder, NULL};
    FTS *tree =
        try_lookup(&file->error, fts_open(roots, FTS_COMFOLLOW | FTS_PHYSICAL | FTS_NOCHDIR, NULL));
    if (!tree)
        return false;
    bool found = false;
    for (FTSENT *entry; !found && (entry = try_lookup(&file->error, fts_read(tree)));) {
        keep_shortage(&file->error, entry->fts_errno);
        found = open_if_meant(file, link, entry->fts_path);
    }
    fts_close(tree);
    return found;
}

bool supplement_open(struct elf_file *supplement, const struct supplement_link *link,
                     const char *folder, struct debug_search *search)
{
    if (open_at(supplement, link, link->path[0] == '/' ? "" : folder, link->path) ||
        open_at(supplement, link, folder, basename(link->path)) ||
        debug_file_by_build_id(supplement, link->id, "") ||
        (search->folder && open_below(supplement, link, search->folder)))
        return true;
    scoped_free char *downloaded = debug_file_fetch(search, link->id);
    return downloaded && open_if_meant(supplement, link, downloaded);
}
