/* A profile's measures: the quantities that its samples charge to stacks. See events/event.h.
 *
 * A measure either has samples of its own, or is the sum of others, as `wall` is of `cpu` and
 * `off_cpu`. A set of measures is a uint64_t with a bit for each ID. */
#pragma once

#include "base/intern.h"
#include "events/event.h"

#define MEASURE_BIT(id) (UINT64_C(1) << (id))
/* All that a thread's time went to, if the sampler samples time. */
#define MEASURES_OF_TIME (MEASURE_BIT(MEASURE_SAMPLED) | MEASURE_BIT(MEASURE_OFF_CPU))

/* A number of samples, and the sum of their weights. */
struct amount {
    uint64_t samples, weight;
};

static inline void amount_add(struct amount *sum, struct amount more)
{
    sum->samples += more.samples;
    sum->weight += more.weight;
}

enum unit_kind {
    UNIT_IS_COUNT,
    UNIT_IS_TIME, /* nanoseconds */
    UNIT_IS_BYTES,
};

struct measure {
    const char *name, *unit;
    enum unit_kind kind;
    uint8_t id;
    uint64_t includes; /* the set whose samples count towards it: itself, or its parts */
    uint64_t period;   /* the weight of one ordinary sample; 0 if there is no such weight */
    bool has_waits;
    struct amount all; /* of the whole recording, whatever the filters */
};

/* A zeroed one is empty. */
struct measures {
    VEC(struct measure) all;           /* in the order of their definitions */
    uint8_t place_by_id[MEASURES_MAX]; /* the index plus one */
    uint8_t default_id;
};

static inline bool measure_includes(const struct measure *measure, unsigned id)
{
    return measure->includes & MEASURE_BIT(id);
}

/* NULL if it has not been defined. */
static inline struct measure *measures_find(const struct measures *measures, unsigned id)
{
    unsigned place = id < MEASURES_MAX ? measures->place_by_id[id] : 0;
    return place ? &measures->all.at[place - 1] : NULL;
}

/* Returns -EBADMSG, with no message, if the definition makes no sense. */
int measures_define(struct measures *measures, struct intern *strings,
                    const struct event_measure *definition);

/* After the last sample: give each sum the figures of its parts. */
void measures_add_up(struct measures *measures);

/* Find the measure that a user named. `trigger` is a second name for MEASURE_SAMPLED. */
int measures_choose(const struct measures *measures, const char *name, const char *trigger,
                    const struct measure **chosen);
