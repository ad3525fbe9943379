/* The CPU vendors' names for events, from libpfm4. */
#pragma once

#include "agent/counters/event.h"

extern const struct vendor_names vendor_names;

/* Stops at, and returns, the first result other than 0. */
int vendor_visit(int (*visit)(const char *name, const char *description, void *), void *context);

/* One event by any of its names, checked against the kernel: event->on[0 .. count) are ready for
 * perf_event_open. If that fails all the same, event_explain() says why. */
static inline int event_resolve(const char *name, struct named_event *event)
{
    return event_parse(name, &vendor_names, event) ?: event_probe(event);
}
