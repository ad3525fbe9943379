/* Frame numbers for the lines of scripts: code in Python, Java, JavaScript and the like.
 *
 * A script's file is a module, so that functions of one name in two files stay apart. All processes
 * share the numbers, so a thousand runs of one script define each function once. */
#pragma once

#include "base/intern.h"

struct frames;

struct script_line {
    const char *file;     /* as the runtime names it: a path, if it knows one */
    const char *function; /* with its class, and with no file or position */
    /* Where the function begins, or 0. It tells namesakes in one file apart, such as lambdas. */
    uint32_t first_line, first_column;
    uint32_t line; /* that is running; 0 if unknown */
};

/* A zeroed one is empty. */
struct scripts {
    struct intern texts;
    struct map module_by_file, function_by_place, frame_by_line;
};

/* The line's frame, which is defined in the output if it is new. It takes a few lookups of strings,
 * so a provider keeps the number for as long as frames.h says that it is valid. 0 when out of
 * memory, which fails the output. */
uint32_t scripts_frame(struct frames *frames, const struct script_line *line);

/* Leaves it empty. */
void scripts_clear(struct scripts *scripts);
