/* Losses of one kind, added up by their causes. */
#pragma once

#include "base/error.h"
#include "base/intern.h"
#include "events/event.h"

struct profile_loss {
    const char *cause;
    uint64_t count;
};

/* A growable array, as in base/vec.h. */
struct losses {
    struct profile_loss *at;
    size_t count, room;
};

static inline int losses_add(struct losses *losses, struct intern *strings,
                             const struct event_lost *lost)
{
    const char *cause = intern_printable(strings, lost->cause);
    if (!cause)
        return fail_memory();
    vec_each (known, losses)
        if (known->cause == cause) {
            known->count += lost->count;
            return 0;
        }
    return vec_push(losses, (struct profile_loss){cause, lost->count});
}
