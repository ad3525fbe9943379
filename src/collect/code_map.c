#include "collect/code_map.h"

#include <string.h>

#include "base/error.h"
#include "base/search.h"

#define DELETED " (deleted)"

/* The index of the first mapping that ends after the address. */
static size_t first_after(const struct code_map *map, uint64_t address)
{
    return count_leading(i, map->mappings.count, map->mappings.at[i].end <= address);
}

bool code_map_overlaps(const struct code_map *map, uint64_t start, uint64_t end)
{
    size_t i = first_after(map, start);
    return i < map->mappings.count && map->mappings.at[i].start < end;
}

const struct mapping *code_map_find(const struct code_map *map, uint64_t address, uint64_t time)
{
    size_t i = first_after(map, address);
    const struct mapping *m = i < map->mappings.count ? &map->mappings.at[i] : NULL;
    return m && m->start <= address && m->since <= time ? m : NULL;
}

/* There must be room. */
static void insert(struct code_map *map, size_t index, struct mapping mapping)
{
    struct mapping *at = map->mappings.at + index;
    memmove(at + 1, at, (map->mappings.count++ - index) * sizeof *at);
    *at = mapping;
    if (mapping.origin)
        mapping.origin->users++;
}

/* Make the address a boundary between mappings. Returns the index of the first at or above it. */
static size_t split(struct code_map *map, uint64_t address)
{
    size_t i = first_after(map, address);
    if (i == map->mappings.count || map->mappings.at[i].start >= address)
        return i;

    struct mapping upper = map->mappings.at[i];
    upper.offset += address - upper.start;
    upper.start = map->mappings.at[i].end = address;
    insert(map, i + 1, upper);
    return i + 1;
}

int code_map_remove(struct code_map *map, uint64_t start, uint64_t end)
{
    if (start >= end || !code_map_overlaps(map, start, end))
        return 0;
    int err = vec_reserve(&map->mappings, map->mappings.count + 2);
    if (err)
        return err;

    size_t first = split(map, start), last = split(map, end);
    struct mapping *at = map->mappings.at;
    for (size_t i = first; i < last; i++)
        origin_release(at[i].origin);
    memmove(at + first, at + last, (map->mappings.count - last) * sizeof *at);
    map->mappings.count -= last - first;
    map->space = 0;
    return 0;
}

static bool is_anonymous(const char *path)
{
    if (!strcmp(path, "[vdso]"))
        return false;
    return path[0] != '/' || !strcmp(path, "//anon") || !strncmp(path, "/dev/zero", 9) ||
           !strncmp(path, "/anon_hugepage", 14);
}

size_t code_map_path_length(const char *path)
{
    size_t length = strlen(path), mark = strlen(DELETED);
    return length > mark && !strcmp(path + length - mark, DELETED) ? length - mark : length;
}

static struct origin *origin_new(const struct code *code, uint64_t time)
{
    size_t length = code_map_path_length(code->path);
    struct origin *origin = calloc(1, sizeof *origin + length + 1);
    if (!origin)
        return NULL;
    origin->time = code->mapped_at ?: time;
    origin->inode = code->inode;
    origin->deleted = code->path[length];
    memcpy(origin->path, code->path, length);
    build_id_format(origin->build_id, code->build_id, code->build_id_size);
    return origin;
}

/* Whether this may be a copy of some file's code, in that code's place. JITs map and protect memory
 * all the time, so as little as possible must count. */
static bool may_hide_a_file(const struct code_map *map, const struct code *code)
{
    if (!is_anonymous(code->path) && !code->path[code_map_path_length(code->path)])
        return false;
    size_t first = first_after(map, code->start), i = first;
    for (; i < map->mappings.count && map->mappings.at[i].start < code->end; i++) {
        const struct origin *origin = map->mappings.at[i].origin;
        if (origin && !origin->deleted)
            return true;
    }
    if (i > first)
        return false;
    /* It may have been moved before we came. Only perf's records say "//anon". */
    return strcmp(code->path, "//anon") != 0 && strncmp(code->path, "/memfd:", 7) != 0 &&
           strcmp(code->path, "[vsyscall]") != 0;
}

int code_map_add(struct code_map *map, const struct code *code, uint64_t time)
{
    if (code->start >= code->end)
        return 0;
    map->may_hide_files |= may_hide_a_file(map, code);
    int err = code_map_remove(map, code->start, code->end);
    if (!err)
        err = vec_reserve(&map->mappings, map->mappings.count + 1);
    if (err)
        return err;

    struct mapping mapping = {code->start, code->end, code->offset, time, NULL};
    if (!is_anonymous(code->path) && !(mapping.origin = origin_new(code, time)))
        return fail_memory();
    insert(map, first_after(map, code->start), mapping);
    return 0;
}

int code_map_copy(struct code_map *copy, const struct code_map *map)
{
    int err = vec_reserve(&copy->mappings, map->mappings.count);
    for (size_t i = 0; !err && i < map->mappings.count; i++)
        insert(copy, i, map->mappings.at[i]);
    copy->may_hide_files = map->may_hide_files;
    return err;
}

void code_map_clear(struct code_map *map)
{
    vec_each (mapping, &map->mappings)
        origin_release(mapping->origin);
    vec_free(&map->mappings);
    map->space = 0;
}
