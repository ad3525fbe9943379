/* The text of a source file, by line.
 *
 * A source map says where a tree has moved to since it was compiled. It is OLD=NEW, or several with
 * commas between: see `source_map` in <ownperf/profile.h>. */
#pragma once

#include <stdint.h>

#include "base/vec.h"

enum {
    SOURCE_LINE_MAX = 200, /* bytes; a longer line is cut */
};

/* A zeroed one has no lines. */
struct source_file {
    char *text;
    VEC(uint32_t) starts; /* of each line, and then the text's end */
    uint64_t modified;    /* Unix time, in nanoseconds */
    int cause;            /* the errno value that kept it from being read, or 0 */
};

/* Refuse a map that is not of that form. */
int source_map_check(const char *map);

/* `map` may be NULL. Only a shortage is a failure. Close it either way. */
int source_file_open(struct source_file *file, const char *path, const char *map);
void source_file_close(struct source_file *file);

static inline uint32_t source_file_lines(const struct source_file *file)
{
    return file->starts.count ? file->starts.count - 1 : 0;
}

/* A line, counted from 1, with spaces for tabs and without its ending. "" if there is no such line.
 * It may hold any other bytes. Returns `room`. */
char *source_file_line(const struct source_file *file, uint32_t number,
                       char room[SOURCE_LINE_MAX + 4]);
