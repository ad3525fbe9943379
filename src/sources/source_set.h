/* How a recording runs its sources. source.h explains the terms, and the hooks that these call.
 * A list of types ends with NULL. */
#pragma once

#include "sources/source.h"

int sources_check(const struct source_type *const *types,
                  struct ownperf_recording_options *options);

/* Make an empty set, which only keeps the time. Call sources_close() whatever happens after this.
 */
int sources_init(struct source_set *set, struct recording_request *request, struct collector *c);

/* Open the wanted types that edit a command's environment, or else all the other wanted ones. */
int sources_open(struct source_set *set, const struct source_type *const *types,
                 bool edits_environment);

/* Open perf events for all the target's threads, if any source has such events. */
int sources_attach(struct source_set *set);

/* Why the roots in `unreached` are not sampled. */
const char *sources_why_unreached(const struct source_set *set);

void sources_start(struct source_set *set);

/* Both return how many nanoseconds may pass before the next call. */
uint64_t sources_pass(struct source_set *set);
uint64_t sources_poll(struct source_set *set, bool all);

/* Whether any source keeps intervals open until it is asked to `settle`. */
bool sources_hold_intervals(const struct source_set *set);

/* Stop observing, and hand over what is left. */
void sources_stop(struct source_set *set);

/* Both leave the set empty. The second is for when the program has closed our descriptors: it ends
 * what would go on disturbing the program, and frees nothing. */
void sources_close(struct source_set *set);
void sources_abandon(struct source_set *set);

void sources_close_in_child(struct source_set *set);
