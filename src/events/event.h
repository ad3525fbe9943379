/* Events: what the collector emits and every consumer reads. kinds.h lists them with their fields.
 *
 * Events come in time order. Modules, functions, frames and stacks are each numbered 1, 2, 3...
 * and defined before their first use; the same one may be defined again under a new number.
 * Pointers in an event are valid only during the call that delivers it.
 *
 * A measure is a quantity that can be charged to stacks, such as CPU time or allocated bytes. A
 * sample gives an amount of one measure, its weight, to a thread and a stack. A wait is a sample of
 * a thread that was off the CPU, and has the interval for which it was. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The values of all the enums here are stored in recordings. */

enum run_state {
    RUN_UNKNOWN = 0,
    RUN_ON_CPU = 1,
    RUN_PREEMPTED = 2, /* it could run, but has no CPU */
    RUN_BLOCKED = 3,   /* until it is on a CPU again */
    RUN_ENDED = 4,
    RUN_STATES
};

enum module_kind {
    MODULE_ELF = 0,     /* addresses are the ELF file's own, as nm prints them */
    MODULE_UNREAD = 1,  /* the file could not be read, so addresses are file offsets */
    MODULE_KERNEL = 2,  /* addresses count from the start of the kernel's text */
    MODULE_RUNTIME = 3, /* JIT code or a script: addresses are offsets in the function */
};

/* A language's runtime has "internal" functions, such as the interpreter's loop. Reports fold them
 * into the script's function that they work for. */
enum function_role {
    FUNCTION_PLAIN = 0,
    FUNCTION_OF_SCRIPT = 1, /* its start is its first line, with the column in the upper half */
    FUNCTION_INTERNAL = 2,
};

/* What an EVENT_LOST counts. */
enum loss_kind {
    LOSS_OF_SAMPLES = 0,
    LOSS_OF_DETAILS = 1, /* code events, labels or interpreters' frames; the samples are kept */
    LOSS_OF_SYSCALLS = 2,
    LOSS_OF_TRACED = 3,
    LOSS_BY_OVERWRITING = 4, /* of traced events, by the flight recorder, as was asked */
    LOSS_OF_PT = 5,          /* gaps in the trace */
    LOSS_KIND_COUNT
};

/* The IDs of measures. */
enum {
    MEASURE_SAMPLED = 0, /* CPU time or the chosen event, as EVENT_BEGIN says */
    MEASURE_OFF_CPU = 1,
    MEASURE_WALL = 2, /* the sum of those two */
    MEASURE_FIRST_FREE = 3,
    MEASURES_MAX = 64,
};

/* The units that readers know. They take any other for a plain count. */
#define UNIT_NANOSECONDS "nanoseconds"
#define UNIT_BYTES "bytes"
#define UNIT_COUNT "count"

/* The engine of a recording that was made from a perf.data file, which has no CPU clocks. */
#define ENGINE_OF_IMPORTS "import"

/* A marker is a function of module 0, which stands for something other than code. This one is the
 * root of a stack that could not be finished. */
#define TRUNCATED_NAME "[truncated]"

/* CPU time that no sample covers comes as samples whose stack ends in one of these markers. */
#define NOT_SAMPLED_NAME "[not sampled]"
#define SYSTEM_TIME_NAME "[system time]"

/* A profile shows a wait under one of these. They are not part of the wait's event. */
#define OFF_CPU_NAME "[off-cpu]"
#define PREEMPTED_NAME "[preempted]"

struct id_list {
    uint16_t count;
    const void *ids; /* uint32_t each, not aligned */
};

struct word_list {
    uint8_t count;
    const void *words; /* uint64_t each, not aligned */
};

/* Where an older recording must be read otherwise than today's, to give the figures that it always
 * gave. Only recording/format1.c sets any. */
struct reading_rules {
    bool keeps_last_thread_name;  /* a thread's last name holds for all of its samples */
    bool sums_process_times;      /* no sample stands for another process, so their times add up */
    bool trusts_preempted_stacks; /* waits count as they are, whatever the switch records say */
};

/* Expands to MACRO(member, TYPE, field) for each (TYPE, field) that follows. */
/* clang-format off */
#define EACH_FIELD(MACRO, member, ...)                                                           \
    FIELDS_BY_COUNT(_, ##__VA_ARGS__, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)(MACRO, member, \
                                                                                __VA_ARGS__)
#define FIELDS_BY_COUNT(_, a, b, c, d, e, f, g, h, i, j, k, l, count, ...) FIELDS_##count
#define WITHOUT_PARENTHESES(...) __VA_ARGS__
#define FIELD_CALL(MACRO, ...) MACRO(__VA_ARGS__)
#define FIELDS_0(MACRO, m, ...)
#define FIELDS_1(MACRO, m, f) FIELD_CALL(MACRO, m, WITHOUT_PARENTHESES f)
#define FIELDS_2(MACRO, m, f, ...) FIELDS_1(MACRO, m, f) FIELDS_1(MACRO, m, __VA_ARGS__)
#define FIELDS_3(MACRO, m, f, ...) FIELDS_1(MACRO, m, f) FIELDS_2(MACRO, m, __VA_ARGS__)
#define FIELDS_4(MACRO, m, f, ...) FIELDS_1(MACRO, m, f) FIELDS_3(MACRO, m, __VA_ARGS__)
#define FIELDS_5(MACRO, m, f, ...) FIELDS_1(MACRO, m, f) FIELDS_4(MACRO, m, __VA_ARGS__)
#define FIELDS_6(MACRO, m, f, ...) FIELDS_1(MACRO, m, f) FIELDS_5(MACRO, m, __VA_ARGS__)
#define FIELDS_7(MACRO, m, f, ...) FIELDS_1(MACRO, m, f) FIELDS_6(MACRO, m, __VA_ARGS__)
#define FIELDS_8(MACRO, m, f, ...) FIELDS_1(MACRO, m, f) FIELDS_7(MACRO, m, __VA_ARGS__)
#define FIELDS_9(MACRO, m, f, ...) FIELDS_1(MACRO, m, f) FIELDS_8(MACRO, m, __VA_ARGS__)
#define FIELDS_10(MACRO, m, f, ...) FIELDS_1(MACRO, m, f) FIELDS_9(MACRO, m, __VA_ARGS__)
#define FIELDS_11(MACRO, m, f, ...) FIELDS_1(MACRO, m, f) FIELDS_10(MACRO, m, __VA_ARGS__)
#define FIELDS_12(MACRO, m, f, ...) FIELDS_1(MACRO, m, f) FIELDS_11(MACRO, m, __VA_ARGS__)

/* The C type of each type of field. */
#define C_TYPE_U8 uint8_t
#define C_TYPE_U32 uint32_t
#define C_TYPE_U64 uint64_t
#define C_TYPE_ADDRESS uint64_t
#define C_TYPE_S64 int64_t
#define C_TYPE_STRING const char *
#define C_TYPE_IDS struct id_list
#define C_TYPE_WORDS struct word_list
#define C_TYPE_FLAG bool
#define C_TYPE_RULES struct reading_rules

// NOLINTBEGIN(bugprone-macro-parentheses): these make declarations
enum event_kind {
#define KIND(number, constant, ...) constant = number,
#define KIND_SHARING KIND
#define FORM KIND
#include "events/kinds.h"
    EVENT_KINDS = 80 /* above every number; raise it for a new kind */
};

#define DECLARE_FIELD(member, TYPE, field) C_TYPE_##TYPE field;
#define KIND(number, constant, name, member, role, ...) \
    struct event_##member { EACH_FIELD(DECLARE_FIELD, member, __VA_ARGS__) };
#define KIND_SHARING(...)
#define FORM(...)
#include "events/kinds.h"

struct event {
    enum event_kind kind;
    uint64_t time;
    union {
#define KIND(number, constant, name, member, ...) struct event_##member member;
#define KIND_SHARING(...)
#define FORM(...)
#include "events/kinds.h"
    };
};
// NOLINTEND(bugprone-macro-parentheses)
/* clang-format on */

/* What a recording of waits defines, in this order. */
extern const struct event_measure off_cpu_measure, wall_measure;

/* Embed one in a consumer. A failure, returned as a negative errno value, ends the stream. */
struct consumer {
    int (*accept)(struct consumer *self, const struct event *event);
    /* Make what was accepted durable. May be NULL. */
    int (*flush)(struct consumer *self);
};

static inline uint32_t id_list_at(const struct id_list *list, unsigned index)
{
    uint32_t id;
    __builtin_memcpy(&id, (const char *)list->ids + index * sizeof id, sizeof id);
    return id;
}
