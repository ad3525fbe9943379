#include "symbols/supplement.h"

#include <fts.h>

#include "base/scope.h"
#include "base/shortage.h"
#include "symbols/sections.h"

/* Both files have a .debug_sup: a version, whether this is the supplementary one, the path, and the
 * checksum after its length. */
static bool read_link(const struct elf_file *file, const char *section, bool of_supplement,
                      struct supplement_link *link)
{
    size_t size;
    const char *cause;
    scoped_free void *bytes = elf_file_unpacked(file, section, &size, &cause);
    if (!bytes)
        return false;
    struct cursor in = cursor_over(bytes, size);
    bool is_standard = !strcmp(section, ".debug_sup");
    if (is_standard) {
        cursor_take(&in, sizeof(uint16_t));
        if (cursor_read(&in, uint8_t) != of_supplement)
            return false;
    }
    snprintf(link->path, sizeof link->path, "%s", cursor_string(&in));
    size = is_standard ? cursor_read(&in, uint8_t) : cursor_left(&in);
    const uint8_t *id = cursor_take(&in, size);
    build_id_format(link->id, id, id ? size : 0);
    return true;
}

bool supplement_link_read(const struct elf_file *file, struct supplement_link *link)
{
    return read_link(file, ".gnu_debugaltlink", false, link) ||
           read_link(file, ".debug_sup", false, link);
}

/* Closes the file unless it is the one meant. */
static bool keep_if_meant(struct elf_file *file, const struct supplement_link *link)
{
    struct supplement_link own;
    if (*link->id && !strcmp(file->build_id, link->id))
        return true;
    if (read_link(file, ".debug_sup", true, &own) && !strcmp(own.id, link->id))
        return true;
    elf_file_close(file);
    return false;
}

static bool open_at(struct elf_file *file, const struct supplement_link *link, const char *folder,
                    const char *name)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return elf_file_open(file, path) && keep_if_meant(file, link);
}

static bool open_below(struct elf_file *file, const struct supplement_link *link,
                       const char *folder)
{
    FTS *tree = sought(fts_open((char *[]){(char *)folder, NULL},
                                FTS_COMFOLLOW | FTS_PHYSICAL | FTS_NOCHDIR, NULL));
    if (!tree)
        return false;
    bool found = false;
    for (FTSENT *entry; !found && (entry = sought(fts_read(tree)));)
        found = elf_file_open(file, entry->fts_path) && keep_if_meant(file, link);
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
    return downloaded && elf_file_open(supplement, downloaded) && keep_if_meant(supplement, link);
}
