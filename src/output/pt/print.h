/* A decoded call as text, JSON or a timeline's events. In the last two, each follows a comma. */
#pragma once

#include "analysis/pt/plan.h"
#include "analysis/pt/walk.h"
#include "output/pt/text.h"

enum call_state {
    STATE_WHOLE,
    STATE_PARTIAL,
    STATE_UNTRACED,
    STATES
};

struct shown {
    const struct subject *subject;
    const struct profile_syscall *call; /* NULL: one piece outside all calls */
    enum call_state state;
    const char *cause; /* unless it is whole */
    const struct piece *pieces;
    size_t count;
    uint64_t instructions;
};

void print_shown(struct text *text, const struct decode_plan *plan, const struct walk *walk,
                 const struct shown *shown);
