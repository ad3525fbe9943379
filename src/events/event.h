/* The vocabulary that the collector speaks and every consumer reads.
 *
 * Events come in time order. Modules, functions, frames and stacks are each numbered 1, 2, 3...
 * and defined before their first use; the same one may be defined again under a new number.
 * Pointers in an event are valid only during the call that delivers it. */
#pragma once

#include <stdint.h>

/* The values are stored in recordings. */
enum event_kind {
    EVENT_BEGIN = 1,
    EVENT_END = 2,
    EVENT_LOST = 3,
    EVENT_UNSAMPLED = 4,
    EVENT_CPU_TIME = 5,
    EVENT_FORK = 6,
    EVENT_EXEC = 7,
    EVENT_COMMAND = 8,
    EVENT_EXIT = 9,
    EVENT_THREAD = 10,
    EVENT_MODULE = 11,
    EVENT_FUNCTION = 12,
    EVENT_FRAME = 13,
    EVENT_STACK = 14,
    EVENT_SAMPLE = 15,
    EVENT_TRACING = 16,
    EVENT_SITE = 17,
    EVENT_TRACEPOINT = 18,
    EVENT_TRACED_THREAD = 19,
    EVENT_TRACE_LOST = 20,
    EVENT_SNAPSHOT = 21,
    EVENT_SWITCH = 22,
    EVENT_WAIT = 23,
    EVENT_WALL = 24,
    EVENT_TICKS = 25,
    EVENT_LABELLED_SAMPLE = 26, /* only in a file: consumers get an EVENT_SAMPLE */
    EVENT_FRAME_SOURCE = 27,
    EVENT_DETAIL_LOST = 28, /* told of as `lost`, but the samples themselves are kept */
    EVENT_SYSCALLS = 29,
    EVENT_SYSCALL_NAME = 30,
    EVENT_SYSCALL = 31,
    EVENT_KERNEL_SAMPLE = 32,
    EVENT_SYSCALLS_LOST = 33,
    EVENT_PT = 34,
    EVENT_PT_CLOCK = 35,
    EVENT_PT_CODE = 36,
    EVENT_PT_BUFFER = 37,
    EVENT_PT_DATA = 38,
    EVENT_PT_LOST = 39,
    EVENT_PT_UNTRACED = 40,
    EVENT_THROTTLING = 41,
    EVENT_PIECE = 42,
    EVENT_CPU_PRESSURE = 43,
    /* These three are only in a file. The kinds from here on were not in format 1. */
    EVENT_LAYOUT = 44,
    EVENT_FILE = 45,
    EVENT_CONTINUED = 46,
    EVENT_WARNING = 47,
    EVENT_UNCOVERED = 48, /* only in a file: consumers get an EVENT_SAMPLE */
    EVENT_STATUS = 49,
    EVENT_KINDS
};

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

/* The root of a stack that could not be finished. Like all such markers it has module 0. */
#define TRUNCATED_NAME "[truncated]"

/* The stack of an EVENT_WAIT ends in one of these markers. */
#define OFF_CPU_NAME "[off-cpu]"
#define PREEMPTED_NAME "[preempted]"

/* CPU time that no sample covers comes as samples whose stack is just one of these markers. */
#define NOT_SAMPLED_NAME "[not sampled]"
#define SYSTEM_TIME_NAME "[system time]"

/* The `unit` of a recording whose weights are CPU time. */
#define UNIT_NANOSECONDS "nanoseconds"

struct id_list {
    uint16_t count;
    const void *ids; /* uint32_t each, not aligned */
};

struct word_list {
    uint8_t count;
    const void *words; /* uint64_t each, not aligned */
};

struct event {
    enum event_kind kind;
    uint64_t time;
    union {
        struct {
            const char *engine;
            const char *trigger; /* the event that is sampled */
            const char *unit;    /* of weights */
            uint32_t rate;       /* requested, in Hz */
            uint64_t period;     /* the weight of one period; 0 if it varies */
            uint32_t stack_bytes;
            uint8_t samples_system_time;
            uint64_t unix_time; /* in nanoseconds */
        } begin;
        struct {
            const char *cause;
            uint64_t count;
        } lost;
        struct {
            uint32_t pid, tid; /* tid 0: the whole process */
            const char *reason;
        } unsampled;
        struct {
            uint32_t pid;           /* 0: all processes, those that have ended too */
            uint64_t total, system; /* nanoseconds since the recording began */
        } cpu_time;
        struct {
            uint32_t pid, parent; /* parent 0: none in the recording */
        } fork;
        struct {
            uint32_t pid;
            const char *name;
        } exec;
        struct {
            uint32_t pid;
            const char *line;
        } command;
        struct {
            uint32_t pid;
        } exit;
        struct { /* before its first sample or traced event, and when its name changes */
            uint32_t pid, tid;
            const char *name;
        } thread;
        struct { /* holds until the thread's next; tid 0: records were lost, so all are unknown */
            uint32_t tid, cpu;
            uint8_t state;
        } run_state;
        struct { /* an off-CPU sample */
            uint32_t tid, stack;
            uint64_t weight;
            uint8_t inferred;   /* the walk used a register that was worked out, not read */
            const char *labels; /* as for a sample, but "" for none */
            /* The sleep itself lasted so long, and ended so long before the event's time. Its
             * weight can be more, since a short sleep also stands for those that no tick saw. */
            uint64_t duration, ended_ago;
        } wait;
        struct {
            uint32_t rate;
        } wall;
        struct { /* the sampler thread's, since the last such event */
            uint64_t taken, missed;
        } ticks;
        struct {
            uint32_t id;
            uint8_t kind;
            const char *path;
            const char *build_id; /* hexadecimal, or "" */
        } module;
        struct {
            uint32_t id, module;
            uint64_t start;
            const char *name; /* as in the symbol table, or "" */
            /* For a local symbol, the source file that the symbol table puts it in. The second
             * file of one name is "NAME#2". May be "" or NULL, as may the next. */
            const char *source;
            /* The symbols of other functions that were folded into this code, between spaces. */
            const char *aliases;
        } function;
        struct {
            uint32_t id, function;
            uint64_t address; /* inside the running or calling instruction */
        } frame;
        struct { /* of a runtime's frame. It may come after samples, and name the frame anew. */
            uint32_t frame, function, line;
            const char *file;
        } frame_source;
        /* Each frame, outermost first, defines a stack on top of the one before. The first goes
         * on `parent` (0: none), and the last is number `id`. */
        struct {
            uint32_t id, parent;
            struct id_list frames;
        } stack;
        struct {
            uint32_t tid, stack;
            uint64_t weight;
            const char *labels; /* "KEY=VALUE", with newlines between; NULL: none */
            uint8_t inferred;   /* a caller was worked out from code that has no unwind rules */
            uint8_t requested;  /* by the program; not stored */
            uint8_t uncovered;  /* no sample, but time that none covers */
        } sample;
        struct { /* of a cgroup with a CPU limit; times in nanoseconds */
            const char *cgroup;
            uint64_t quota, period;
            uint64_t periods, throttled, time; /* since its previous one */
        } throttling;
        struct { /* after EVENT_BEGIN: this is part of a longer recording */
            uint32_t number;
            uint32_t first; /* the number of the piece that the recording began with; 0: unknown */
        } piece;
        struct {               /* a reason to doubt the figures, which every report shows */
            uint32_t pid, tid; /* that it is about, or 0 */
            const char *topic; /* a fixed word, for scripts */
            const char *text;  /* whole sentences */
        } warning;
        struct {          /* of the recorded command, if it ended */
            uint8_t code; /* as a shell shows it: 128 plus the signal, if one killed it */
        } status;
        struct { /* recording/layouts.h */
            uint8_t kind;
            const char *types;
        } layout;
        struct { /* before EVENT_END: the recording has this file, with at least so many bytes */
            const char *name;
            uint64_t size;
        } file;

        /* Of system calls: syscall.h. Their lost records are told of as `lost`. */
        struct {
            const char *patterns;
            uint64_t min_duration;
            uint8_t stacks;
            const char *kernel_trace; /* "samples", "pt" or "" */
            uint64_t kernel_period;
        } syscalls;
        struct { /* before its first call */
            uint32_t id;
            const char *name, *parameters;
        } syscall_name;
        struct { /* at its end */
            uint32_t tid, name;
            uint8_t flags;
            int64_t result;
            uint64_t duration, off_cpu;
            uint32_t stack; /* the user's, or 0 */
            struct word_list arguments;
        } syscall;
        struct {             /* of the call that comes next */
            uint64_t offset; /* from its start */
            uint32_t stack;
            uint64_t weight; /* nanoseconds */
            uint8_t waiting; /* off the CPU, for just that long */
        } kernel_sample;

        /* Of Intel PT, whose traces and code are in files: recording/pt_files.h. */
        struct {
            uint32_t family;
            uint8_t model, stepping, mtc_period, nominal_ratio;
            uint32_t tsc_numerator, tsc_denominator; /* of its ratio to the crystal */
            uint64_t memory_bytes;
        } pt;
        struct {
            uint64_t tsc, time;
        } pt_clock;
        struct {
            uint8_t kind;
            uint64_t address, offset, size;
            uint32_t checksum;
        } pt_code;
        struct {
            uint32_t id, pid, tid;
            uint8_t shift;
            uint64_t since;
        } pt_buffer;
        struct { /* the next bytes of the buffer's file */
            uint32_t buffer, size, checksum;
        } pt_data;
        struct { /* before the next bytes */
            uint32_t buffer;
            const char *cause;
            uint64_t from, to;
            uint8_t shift_needed; /* 0: no size would have helped */
        } pt_lost;
        struct {
            uint32_t pid, tid;
            const char *reason;
        } pt_untraced;

        struct {
            uint64_t waited; /* nanoseconds since boot in which some task waited for a CPU */
        } cpu_pressure;

        /* The rest tell of traced events, which travel apart: tracepoint.h. */
        struct {
            const char *patterns;
            uint8_t flight_recorder;
            uint64_t buffer_bytes, memory_bytes;
        } tracing;
        struct { /* one that was loaded, whether or not it was on */
            const char *name, *file;
            uint32_t line;
            uint8_t is_span;
        } site;
        struct {
            uint32_t id;
            const char *name;
            uint8_t phase, counted;
            const char *fields;   /* "TYPE:NAME", with spaces between */
            const char *counters; /* each ending with a newline */
        } tracepoint;
        struct {
            uint32_t pid, tid; /* both 0: of threads that had no ring */
            const char *cause;
            uint64_t count;
            uint8_t overwritten; /* by the flight recorder, as was asked */
        } trace_lost;
    };
};

/* Embed one in a consumer. A failure, returned as a negative errno value, ends the stream. */
struct consumer {
    int (*accept)(struct consumer *self, const struct event *event);
    /* Make what was accepted durable. May be NULL. */
    int (*flush)(struct consumer *self);
};
