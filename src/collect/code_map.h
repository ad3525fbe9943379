/* A code map: which code is where in one process. Changes are applied in time order with the
 * samples, so that each sample meets the map as it was at its own time. */
#pragma once

#include "collect/modules.h"

/* An executable mapping, as a source or the system reports it. */
struct code {
    uint64_t start, end, offset;
    const char *path;
    uint64_t inode;          /* or 0 */
    const uint8_t *build_id; /* or NULL */
    size_t build_id_size;
    uint64_t mapped_at; /* if that was before it was reported, or else 0 */
};

struct mapping {
    uint64_t start, end, offset;
    uint64_t since;        /* it says nothing about earlier samples */
    struct origin *origin; /* NULL for anonymous memory */
};

/* A zeroed one is empty. */
struct code_map {
    VEC(struct mapping) mappings; /* in order, and apart */
    uint32_t space;               /* see code_space.id; set to 0 when a new one is needed */
    bool may_hide_files;          /* see module_memory_find_moved_code() */
};

/* Replaces whatever was in the range. Sources call tasks_map_code(), which tells the providers. */
int code_map_add(struct code_map *map, const struct code *code, uint64_t time);
int code_map_remove(struct code_map *map, uint64_t start, uint64_t end);
bool code_map_overlaps(const struct code_map *map, uint64_t start, uint64_t end);
const struct mapping *code_map_find(const struct code_map *map, uint64_t address, uint64_t time);

/* Of a path as the kernel gives it, without the " (deleted)" that it may add. */
size_t code_map_path_length(const char *path);

/* `copy` must be empty. */
int code_map_copy(struct code_map *copy, const struct code_map *map);
void code_map_clear(struct code_map *map);
