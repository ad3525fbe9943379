#include "os/calibration.h"

#include <errno.h>
#include <ownperf/counters.h>
#include <string.h>

#include "os/clock.h"
#include "os/machine.h"

int calibration_check_ticks(void)
{
    char sources[256] = "";
#ifdef __x86_64__
    /* A guest may prefer its host's clock, but an unstable TSC leaves this list. */
    ssize_t got = machine_read(MACHINE_CLOCK_SOURCES, sources, sizeof sources);
    bool is_trusted = !strncmp(sources, "tsc ", 4) || strstr(sources, " tsc ");
#else
    ssize_t got = machine_read(MACHINE_CLOCK_SOURCE, sources, sizeof sources);
    bool is_trusted = strstr(sources, "arch_sys_counter");
#endif
    if (got < 0)
        return (int)got;
    return is_trusted ? 0 : -ENODEV;
}

void calibration_start(struct calibration *c, bool identity)
{
    c->count = 0;
    c->identity = identity;
    c->line = (struct calibration_line){0};
    calibration_update(c);
}

/* Make room by dropping every other point of the older half. */
static void thin(struct calibration *c)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < c->count; i++)
        if (i % 2 == 0 || i >= c->count / 2)
            c->points[kept++] = c->points[i];
    c->count = kept;
}

void calibration_add(struct calibration *c, struct calibration_point point)
{
    const struct calibration_point *end = c->points + c->count;
    if (c->count && point.tick < end[-1].tick && point.time - end[-1].time > NS_PER_MS / 10) {
        c->count = 0; /* the counter began anew, as it may when the machine wakes */
        c->line.ticks = 0;
    } else if (c->count && point.tick <= end[-1].tick) {
        return;
    } else if (c->count > 1 && end[-1].time - end[-2].time < NS_PER_S) {
        c->count--;
    } else if (c->count == CALIBRATION_POINTS) {
        thin(c);
    }
    c->points[c->count++] = point;
}

void calibration_update(struct calibration *c)
{
    struct calibration_point best = {0};
    if (c->identity)
        best.tick = best.time = clock_now();
    /* Read the counter between two readings of the clock. Of a few tries, the one whose readings
     * are closest together is one that was not interrupted. */
    for (uint64_t tries = 0, narrowest = UINT64_MAX; !c->identity && tries < 5; tries++) {
        uint64_t before = clock_now();
        ownperf_inline_fence();
        uint64_t tick = ownperf_inline_ticks();
        ownperf_inline_fence();
        uint64_t width = clock_now() - before;
        if (width < narrowest) {
            narrowest = width;
            best = (struct calibration_point){tick, before + width / 2};
        }
    }
    calibration_add(c, best);
}

static struct calibration_line join(struct calibration_point from, struct calibration_point to)
{
    uint64_t ticks = to.tick - from.tick;
    unsigned __int128 time = to.time - from.time;
    return (struct calibration_line){from, ticks, ticks ? (time << CALIBRATION_SHIFT) / ticks : 0};
}

/* Converts a tick, and gives the line that it is on, which is empty outside the points. */
static uint64_t locate(const struct calibration *c, uint64_t tick, struct calibration_line *line)
{
    uint32_t low = 0, high = c->count - 1;
    line->ticks = 0;
    if (tick < c->points[low].tick || tick >= c->points[high].tick)
        return c->points[tick < c->points[low].tick ? low : high].time;
    while (high - low > 1) {
        uint32_t middle = (low + high) / 2;
        if (tick < c->points[middle].tick)
            high = middle;
        else
            low = middle;
    }
    *line = join(c->points[low], c->points[high]);
    return line->from.time + calibration_scale(line, tick - line->from.tick);
}

uint64_t calibration_search(struct calibration *c, uint64_t tick)
{
    if (tick >= c->points[c->count - 1].tick)
        calibration_update(c);
    return locate(c, tick, &c->line);
}

uint64_t calibration_between(const struct calibration *c, uint64_t earlier, uint64_t later)
{
    struct calibration_line line;
    if (later <= earlier)
        return 0;
    if (earlier - c->line.from.tick < c->line.ticks && later - c->line.from.tick < c->line.ticks)
        return calibration_scale(&c->line, later - earlier);
    if (earlier >= c->points[0].tick)
        return locate(c, later, &line) - locate(c, earlier, &line);
    line = join(c->points[0], c->points[c->count - 1]);
    return calibration_scale(&line, later - earlier);
}
