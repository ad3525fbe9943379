/* The event whose overflow takes a sample. */
#pragma once

#include "agent/counters/event.h"

struct trigger {
    struct named_event event;
    bool is_clock;
    bool with_kernel;
};

/* `name` NULL is CPU time. Takes in the kernel where privilege allows, unless the name says. */
int trigger_parse(const char *name, struct trigger *trigger);
void trigger_leave_out_kernel(struct trigger *trigger);

/* Set the type, configs and exclusions for one CPU. False if the event does not exist there. */
bool trigger_encode(const struct trigger *trigger, int cpu, struct perf_event_attr *attr);

/* Set the message for a perf_event_open() that failed with `code`, and return it. */
int trigger_explain(const struct trigger *trigger, int code);
