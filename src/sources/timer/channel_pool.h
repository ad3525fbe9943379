/* Reusing channels, which take a new process time to make. Those of processes that have left are
 * emptied and offered to the next ones, through the control file: see agent/channel/protocol.h. */
#pragma once

#include "collect/channel_folder.h"

/* What the control file's slots of the same index were given. A channel on offer stays among the
 * folder's readers. */
struct channel_pool {
    struct pooled_channel {
        struct channel_reader *reader; /* NULL: the slot is free */
        uint64_t offered_at;
    } slots[CHANNEL_SPARES];
};

/* Withdraw the offers that nobody has taken for a while, and offer the channels that are `done` and
 * fit for reuse. Call it before each channel_folder_remove_done(). Returns the size of the rings on
 * offer. */
uint64_t channel_pool_renew(struct channel_pool *pool, struct channel_folder *folder, uint64_t now);
