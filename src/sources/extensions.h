/* Sources that have an extension in the program: see agent/channel/extension.h.
 *
 * Such a source sets `extension` in its type. The source that reads the channels then preloads the
 * library, and passes each message on, in time order with all other records and under any engine.
 */
#pragma once

#include "agent/channel/protocol.h"
#include "sources/source.h"

struct extension_type {
    enum extension id;
    /* Gives the host's `setting`. May be NULL, as may the last. */
    uint64_t (*setting)(struct source *self);

    /* The collector's time is the message's, and any of its values may be wrong. `capture` always
     * has the thread. If the message came with a stack it has registers too, and collector_stack()
     * gives the stack's number. */
    void (*take)(struct source *self, struct collector *c, const struct message *message,
                 const struct capture *capture);
    /* The process has dropped so many more messages of this kind, at some time up to now. It is
     * called before the pass that takes the messages around them. */
    void (*dropped)(struct source *self, struct collector *c, uint32_t pid, unsigned kind,
                    uint64_t count);
    /* A process, with or without the extension, is about to exit or exec. Processes that outlive
     * the recording are still among the collector's tasks at `stop`. */
    void (*program_ends)(struct source *self, struct collector *c, struct process *process,
                         bool by_exec);
};

/* The extensions that these options need, as a bit for each. */
static inline unsigned extensions_wanted(const struct ownperf_recording_options *options)
{
    return (options->flags & OWNPERF_RECORDING_HEAP ? 1U << EXTENSION_HEAP : 0) |
           (options->flags & OWNPERF_RECORDING_LOCKS ? 1U << EXTENSION_LOCKS : 0);
}

/* The rest is for whoever reads the channels. */

/* In `start`: fill in the settings, and have the ends of programs reported. */
void extensions_begin(struct source_set *set, struct channel_control *control);

/* Pass on a RECORD_MESSAGE of `size` bytes from this process. If `is_engine`, the reader is also
 * the one that learns of threads and their names. */
void extensions_take(struct source_set *set, struct process *process, const void *record,
                     size_t size, bool is_engine);

/* Pass on, and clear, the counts of dropped messages in a channel's first segment. */
void extensions_count_drops(struct source_set *set, uint32_t pid, struct segment *first);
