/* Turning the cycle counter's ticks into the recording's time. A point is a reading of both at one
 * moment, and a tick is converted along the straight line between the two points around it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    CALIBRATION_POINTS = 1024,
    CALIBRATION_SHIFT = 48
};

struct calibration_point {
    uint64_t tick, time;
};

/* The line between two neighbouring points. */
struct calibration_line {
    struct calibration_point from;
    uint64_t ticks, rate; /* nanoseconds a tick, shifted left by CALIBRATION_SHIFT */
};

struct calibration {
    struct calibration_line line; /* the one last used */
    bool identity;
    /* A second apart but for the latest, and further apart the older they are. */
    struct calibration_point points[CALIBRATION_POINTS];
    uint32_t count;
};

/* Whether the counter runs at one rate and agrees between CPUs, as the kernel has found.
 * Returns 0, -ENODEV if not, or the failure to find out, and sets no message. */
int calibration_check_ticks(void);

/* With `identity`, what is converted is the recording's time already. */
void calibration_start(struct calibration *c, bool identity);

/* Read both clocks now, or add a reading. */
void calibration_update(struct calibration *c);
void calibration_add(struct calibration *c, struct calibration_point point);

/* A tick from before the start, or from the future, gets the first or the present time. */
uint64_t calibration_search(struct calibration *c, uint64_t tick);

static inline uint64_t calibration_scale(const struct calibration_line *line, uint64_t ticks)
{
    return (unsigned __int128)ticks * line->rate >> CALIBRATION_SHIFT;
}

static inline uint64_t calibration_time(struct calibration *c, uint64_t tick)
{
    uint64_t ticks = tick - c->line.from.tick;
    return ticks < c->line.ticks ? c->line.from.time + calibration_scale(&c->line, ticks)
                                 : calibration_search(c, tick);
}

/* The time between two ticks, of which the later has been converted. The earlier may be from
 * before the start. */
uint64_t calibration_between(const struct calibration *c, uint64_t earlier, uint64_t later);
