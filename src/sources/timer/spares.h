/* Offering the channels of processes that have left to the next ones. See session.h. */
#pragma once

#include "collect/host.h"

/* What the session's slots of the same index were given. A spare stays among the host's guests. */
struct spares {
    struct spare {
        struct guest *guest; /* NULL: the slot is free */
        uint64_t offered_at;
    } slots[CHANNEL_SPARES];
};

/* Withdraw the spares that nobody wants, and offer those of the guests that are `done` and fit.
 * Call it before each host_dismiss(). Returns the size of the rings that are on offer. */
uint64_t spares_renew(struct spares *spares, struct host *host, uint64_t now);
