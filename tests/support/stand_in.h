/* A collector that no live process feeds, and a consumer that spells out its samples' stacks. */
#pragma once

#include "collect/collector.h"
#include "os/clock.h"
#include "support/check.h"

enum {
    SPELT_MAX = 256
};

/* Each array is indexed by the collector's numbers. Stacks are spelt "root;...;leaf". */
static struct {
    char functions[SPELT_MAX][32], stacks[SPELT_MAX][256];
    uint32_t function_of_frame[SPELT_MAX];
    uint64_t weight_of_stack[SPELT_MAX];
    const char *last_sample;
} spelt;

static inline void spell_stack(const struct event *event)
{
    const uint32_t *frames = (const uint32_t *)event->stack.frames.ids;
    const size_t count = event->stack.frames.count;
    CHECK(event->stack.id < SPELT_MAX);
    /* The event also defines the stacks between its parent and itself. */
    for (size_t i = 0, parent = event->stack.parent; i < count; i++) {
        char text[sizeof *spelt.stacks + 64];
        snprintf(text, sizeof text, "%s%s%s", spelt.stacks[parent], parent ? ";" : "",
                 spelt.functions[spelt.function_of_frame[frames[i]]]);
        CHECK(strlen(text) < sizeof *spelt.stacks);
        parent = event->stack.id - (count - 1 - i);
        strcpy(spelt.stacks[parent], text);
    }
}

static inline int spell_event(struct consumer *self, const struct event *event)
{
    (void)self;
    if (event->kind == EVENT_FUNCTION) {
        CHECK(event->function.id < SPELT_MAX);
        snprintf(spelt.functions[event->function.id], 32, "%.31s", event->function.name);
    } else if (event->kind == EVENT_FRAME) {
        CHECK(event->frame.id < SPELT_MAX);
        spelt.function_of_frame[event->frame.id] = event->frame.function;
    } else if (event->kind == EVENT_STACK) {
        spell_stack(event);
    } else if (event->kind == EVENT_SAMPLE) {
        spelt.weight_of_stack[event->sample.stack] += event->sample.weight;
        spelt.last_sample = spelt.stacks[event->sample.stack];
    }
    return 0;
}

static inline uint64_t weight_of(const char *stack)
{
    uint64_t weight = 0;
    for (size_t i = 0; i < SPELT_MAX; i++)
        weight += strcmp(spelt.stacks[i], stack) ? 0 : spelt.weight_of_stack[i];
    return weight;
}

/* Begin a recording at one second, with `system` in place of the machine. */
static inline void begin_with_system(struct collector *c, const struct system *system)
{
    static struct consumer consumer = {.accept = spell_event};
    memset(&spelt, 0, sizeof spelt);
    c->system = system;
    collector_begin(c, &consumer, &(struct event){.kind = EVENT_BEGIN, .time = NS_PER_S});
}
