/* Code that has no file to open by its path: a library from a memfd or deleted since it was
 * loaded, and code that a program has moved to huge pages. What is left of it is found through the
 * process. */
#pragma once

#include "collect/code_map.h"

/* Open the origin's file through a descriptor that the process still holds, or else rebuild it from
 * the process's memory. Sets `path` to the kernel's name for it. A shortage is kept in *err. */
bool module_memory_open(struct elf_file *file, const struct origin *origin,
                        const struct mapped_by *by, char path[PATH_MAX], int *err);

/* Only set `path`, if the process is still there. */
void module_memory_path(const struct mapped_by *by, char path[PATH_MAX], int *err);

/* Where anonymous memory has taken the place of a loaded file's code, it holds a copy of that code.
 * Give such ranges back to their files, from `time` on. Call it when `may_hide_files` is set. */
int module_memory_find_moved_code(struct code_map *map, const struct system *system, uint32_t pid,
                                  uint64_t time);
