/* Catching command lines under the perf engine, whose records do not carry them.
 *
 * /proc is read as soon as the record of an exec is seen. By then the process may have gone on to
 * another, so the text is held until every record up to the time of reading has been seen. */
#pragma once

#include "collect/tasks.h"

struct awaited {
    uint32_t pid, tries;
    char *text; /* NULL until read */
    size_t size;
    uint64_t read_at;
};

/* A zeroed one is empty. */
struct commands {
    VEC(struct awaited) awaited;
};

/* The process has begun a program. */
void commands_await(struct commands *commands, struct tasks *tasks, uint32_t pid);

/* The process's present program ends at the output's time. */
void commands_settle(struct commands *commands, struct tasks *tasks, uint32_t pid);

/* After a pass. Returns whether another should follow at once. */
bool commands_poll(struct commands *commands, struct tasks *tasks);

void commands_free(struct commands *commands);
