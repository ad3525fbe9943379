#include "sources/perf_data/import.h"

#include <inttypes.h>
#include <sys/param.h>

#include "base/scope.h"
#include "os/clock.h"
#include "sources/perf_data/order.h"
#include "sources/perf_data/past_system.h"

enum {
    /* IDs for the idle task, and for a task so nearly gone that the kernel gives none. */
    IDLE_ID = ID_LIMIT,
    UNKNOWN_ID = 2 * ID_LIMIT,
    /* A thread runs on for a moment after its exit record, so it is kept for so long. */
    EXIT_DELAY_NS = 10 * NS_PER_MS,
    EXITS_MAX = 256,
    CHAIN_MAX = (1 << 16) / sizeof(uint64_t) + 4, /* all that a record holds, and what we add */
    MISC_LOST_TO_FILTER = 1 << 15,
};

struct import {
    struct perf_data *file;
    const struct survey *survey;
    struct collector *collector;
    struct past_system past;

    struct pending_exit {
        uint32_t tid; /* 0: it has been called off */
        uint64_t due;
    } exits[EXITS_MAX]; /* a ring */
    size_t exits_begun, exits_done;

    struct map counter_totals; /* the latest of each */
    uint64_t latest;           /* time of a record */
    uint64_t late_records, stray_samples;
    uint64_t lost_in_rings, lost_by_summary;
    bool was_throttled, has_kernel_samples;
    uint64_t chain[CHAIN_MAX];
};

/* Tasks */

static struct thread *find_thread(struct import *im, uint32_t pid, uint32_t tid)
{
    struct tasks *tasks = &im->collector->tasks;
    if (!pid || pid >= ID_LIMIT)
        tid = pid = pid ? UNKNOWN_ID : IDLE_ID;
    else if (!tid || tid >= ID_LIMIT)
        tid = pid;

    struct process *process = tasks_process(tasks, pid);
    if (!process && (process = tasks_fork(tasks, pid, 0)) && pid >= ID_LIMIT)
        tasks_exec(tasks, process, pid == IDLE_ID ? "swapper" : "[unknown]");
    return process ? tasks_thread(tasks, process, tid) : NULL;
}

static void finish_oldest_exit(struct import *im)
{
    struct collector *c = im->collector;
    struct thread *thread =
        tasks_find_thread(&c->tasks, im->exits[im->exits_done++ % EXITS_MAX].tid);
    if (!thread)
        return;
    struct process *process = thread->process;
    tasks_thread_exit(&c->tasks, thread);
    if (LIST_EMPTY(&process->threads)) {
        tasks_exit(&c->tasks, process, 0);
        modules_trim(&c->frames.modules);
    }
}

/* Set the collector's time, after the exits that are due before it. */
static void advance(struct import *im, uint64_t time)
{
    while (im->exits_done < im->exits_begun && im->exits[im->exits_done % EXITS_MAX].due <= time) {
        collector_set_time(im->collector, im->exits[im->exits_done % EXITS_MAX].due);
        finish_oldest_exit(im);
    }
    collector_set_time(im->collector, time);
}

static void on_thread_exit(struct import *im, const struct perf_data_record *r)
{
    if (im->exits_begun - im->exits_done == EXITS_MAX)
        finish_oldest_exit(im);
    im->exits[im->exits_begun++ % EXITS_MAX] =
        (struct pending_exit){r->tid, im->collector->out.time + EXIT_DELAY_NS};
}

/* The ID has passed to another thread. */
static void call_off_exit(struct import *im, uint32_t tid)
{
    for (size_t i = im->exits_done; i < im->exits_begun; i++)
        if (im->exits[i % EXITS_MAX].tid == tid)
            im->exits[i % EXITS_MAX].tid = 0;
}

static void on_fork(struct import *im, const struct perf_data_record *r)
{
    struct tasks *tasks = &im->collector->tasks;
    /* A process that was running already has long had other code than its parent's. */
    bool was_running = r->misc & PERF_RECORD_MISC_FORK_EXEC;
    call_off_exit(im, r->tid);
    if (!was_running && r->pid != r->parent_pid && r->pid && r->pid < ID_LIMIT)
        tasks_fork(tasks, r->pid, r->parent_pid);
    struct thread *thread = find_thread(im, r->pid, r->tid);
    const struct thread *parent = tasks_find_thread(tasks, r->parent_tid);
    if (!was_running && thread && parent && thread != parent)
        tasks_rename(tasks, thread, parent->name);
}

static void on_name(struct import *im, const struct perf_data_record *r)
{
    struct tasks *tasks = &im->collector->tasks;
    struct thread *thread = find_thread(im, r->pid, r->tid);
    if (!thread)
        return;
    /* The first name of a process that was running already is its program's. That of perf's own
     * child, which is about to start the command, is not worth a row. */
    struct process *process = thread->process;
    bool is_first = r->pid == r->tid && !*process->name && !process->code.mappings.count &&
                    strcmp(r->name, "perf-exec") != 0;
    if (!is_first && !(r->misc & PERF_RECORD_MISC_COMM_EXEC)) {
        tasks_rename(tasks, thread, r->name);
        return;
    }
    call_off_exit(im, r->tid);
    tasks_exec(tasks, process, r->name);
    find_thread(im, r->pid, r->tid);
}

static void on_mapping(struct import *im, const struct perf_data_record *r)
{
    struct collector *c = im->collector;
    struct code code;
    if (r->mode != PERF_RECORD_MISC_USER || r->misc & PERF_RECORD_MISC_MMAP_DATA ||
        output_failed(&c->out, past_system_identify(&im->past, r, &code)))
        return;
    struct thread *thread = find_thread(im, r->pid, r->tid);
    if (thread)
        tasks_map_code(&c->tasks, thread->process, thread, &code);
}

/* Samples */

/* Copy the part of the sample's call chain that follows this context marker, with the marker. If
 * the sample was taken in that context, the part begins with the sample's own address, which may be
 * more exact than the chain's and is there even without a chain. Returns the end. */
static uint64_t *copy_chain(const struct perf_data_record *r, uint64_t context, bool has_leaf,
                            uint64_t *out)
{
    struct cursor in = r->sample.chain;
    while (cursor_left(&in) && cursor_read(&in, uint64_t) != context)
        continue;
    uint64_t *end = out + 1;
    for (uint64_t word; cursor_left(&in) && (word = cursor_read(&in, uint64_t)) < PERF_CONTEXT_MAX;)
        *end++ = word;

    out[0] = context;
    if (has_leaf && r->sample.ip && r->sample.ip < PERF_CONTEXT_MAX) {
        out[1] = r->sample.ip;
        return MAX(end, out + 2);
    }
    return end > out + 1 ? end : out;
}

/* Returns whether they are enough to unwind from. perf asks for more registers than we do. */
static bool read_registers(const struct perf_data_record *r, uint64_t registers[REGISTER_COUNT])
{
    struct cursor in = r->sample.registers;
    uint64_t wanted[REGISTER_COUNT] = {0};
    for (unsigned bit = 0, count = 0; bit < 64; bit++) {
        uint64_t value =
            r->event->attr.sample_regs_user >> bit & 1 ? cursor_read(&in, uint64_t) : 0;
        if (PERF_REGISTER_MASK >> bit & 1)
            wanted[count++] = value;
    }
    registers_from_perf(registers, wanted);
    return registers[REGISTER_PC] && registers[REGISTER_SP];
}

/* The kernel cuts a call chain off at a limit, and does not say so. */
static bool is_at_limit(const struct perf_data_record *r)
{
    size_t count = 0;
    for (struct cursor in = r->sample.chain; cursor_left(&in);)
        count += cursor_read(&in, uint64_t) < PERF_CONTEXT_MAX;
    return count == (size_t)(r->event->attr.sample_max_stack ?: PERF_MAX_STACK_DEPTH);
}

/* A sample in a guest or in the hypervisor gets no frames, since our names are not theirs. */
static uint32_t stack_of(struct import *im, const struct perf_data_record *r, struct thread *thread)
{
    bool in_kernel = r->mode == PERF_RECORD_MISC_KERNEL, in_user = r->mode == PERF_RECORD_MISC_USER;
    uint64_t *end = im->chain, registers[REGISTER_COUNT];
    if (in_kernel)
        end = copy_chain(r, PERF_CONTEXT_KERNEL, true, end);
    if (in_kernel || in_user)
        end = copy_chain(r, PERF_CONTEXT_USER, in_user, end);
    im->has_kernel_samples |= in_kernel;

    struct capture capture = {thread, .kernel = im->chain, .kernel_count = end - im->chain};
    if (!(in_kernel || in_user) || r->sample.abi != PERF_SAMPLE_REGS_ABI_64 ||
        !cursor_left(&r->sample.stack) || !read_registers(r, registers)) {
        /* The user's callers were to come from a copy of the stack, which is of no use. */
        bool lacks_callers = (in_kernel || in_user) && r->sample.abi &&
                             r->event->attr.sample_type & PERF_SAMPLE_STACK_USER;
        return collector_chain_stack(im->collector, &capture, lacks_callers || is_at_limit(r));
    }
    capture.registers = registers;
    capture.stack = (struct stack_copy){registers[REGISTER_SP], r->sample.stack.at,
                                        cursor_left(&r->sample.stack)};
    return collector_stack(im->collector, &capture);
}

/* What the counter has gained since its last sample. An inherited one counts for each thread. */
static uint64_t gain_of(struct import *im, const struct perf_data_record *r,
                        const struct perf_data_counter *counter)
{
    uint64_t key = counter->id ^ (r->event->attr.inherit ? (uint64_t)r->tid << 40 : 0);
    uint64_t before = map_get(&im->counter_totals, key);
    if (counter->total)
        output_failed(&im->collector->out, map_put(&im->counter_totals, key, counter->total));
    return counter->total >= before ? counter->total - before : counter->total;
}

static void on_sample(struct import *im, struct perf_data_record *r)
{
    struct collector *c = im->collector;
    im->stray_samples += !r->event;
    struct thread *thread = r->event ? find_thread(im, r->pid, r->tid) : NULL;
    if (!thread)
        return;
    struct event_sample sample = {thread->tid, stack_of(im, r, thread), r->sample.period,
                                  .measure = r->event->measure};
    sample.inferred = c->unwound.inferred;
    tasks_announce(&c->tasks, thread);
    if (!cursor_left(&r->sample.counters))
        EMIT(&c->out, EVENT_SAMPLE, .sample = sample);

    for (struct perf_data_counter counter; perf_data_next_counter(im->file, r, &counter);) {
        if (!counter.event || !(sample.weight = gain_of(im, r, &counter)))
            continue;
        sample.measure = counter.event->measure;
        EMIT(&c->out, EVENT_SAMPLE, .sample = sample);
    }
}

/* Losses */

static void report_lost(struct import *im, uint64_t count, const char *cause)
{
    if (count)
        EMIT(&im->collector->out, EVENT_LOST, .lost = {cause, count});
}

static void report_lost_in_rings(struct import *im, uint64_t count)
{
    im->lost_in_rings += count;
    report_lost(im, count, "perf's rings filled up: give `perf record` a larger -m or a lower -F");
}

/* At its end perf sums up, in records that have no time, what the kernel has reported as it went.
 * The sum also has the last losses, which no later record could report. */
static void on_lost_samples(struct import *im, const struct perf_data_record *r)
{
    if (r->misc & MISC_LOST_TO_FILTER)
        return;
    if (r->time)
        report_lost(im, r->lost, "the CPU dropped samples while perf recorded");
    else
        im->lost_by_summary += r->lost;
}

static void warn(struct import *im, const char *topic, const char *text)
{
    EMIT(&im->collector->out, EVENT_WARNING, .warning = {.topic = topic, text});
}

static void report_doubts(struct import *im)
{
    if (im->lost_by_summary > im->lost_in_rings)
        report_lost_in_rings(im, im->lost_by_summary - im->lost_in_rings);
    report_lost(im, im->stray_samples, "the file does not describe their event");
    report_lost(im, im->file->ends_inside_record,
                "perf left its last compressed record unfinished");

    char text[256];
    snprintf(text, sizeof text,
             "%" PRIu64 " records were too far out of order to be sorted. Samples near them may "
             "have wrong times, and wrong names if code was loaded just then.",
             im->late_records);
    if (im->late_records)
        warn(im, "import_order", text);
    if (im->was_throttled)
        warn(im, "import_throttled", "The kernel paused perf's sampling at times. Use a lower -F.");
    if (im->file->has_hardware_trace)
        warn(im, "import_trace", "The file's hardware trace is left out.");
    if (im->has_kernel_samples && !im->collector->frames.kernel.table.symbols.count)
        warn(im, "import_kernel",
             "The kernel's functions have no names: it is not known to be the one that runs now, "
             "or it hides its addresses from this user, and ~/.debug has no copy of its symbols.");
}

/* The whole file */

static int take_record(void *context, struct perf_data_record *r)
{
    struct import *im = context;
    struct collector *c = im->collector;
    if (r->time) {
        im->late_records += r->time < im->latest;
        im->latest = MAX(im->latest, r->time);
        advance(im, c->began + (r->time - im->survey->first_time));
    }

    if (r->type == PERF_RECORD_SAMPLE)
        on_sample(im, r);
    else if (r->type == PERF_RECORD_MMAP)
        on_mapping(im, r);
    else if (r->type == PERF_RECORD_COMM)
        on_name(im, r);
    else if (r->type == PERF_RECORD_FORK)
        on_fork(im, r);
    else if (r->type == PERF_RECORD_EXIT)
        on_thread_exit(im, r);
    else if (r->type == PERF_RECORD_LOST)
        report_lost_in_rings(im, r->lost);
    else if (r->type == PERF_RECORD_LOST_SAMPLES)
        on_lost_samples(im, r);
    else if (r->type == PERF_RECORD_THROTTLE)
        im->was_throttled = true;
    return c->out.error;
}

static bool is_clock(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_SOFTWARE &&
           (attr->config == PERF_COUNT_SW_CPU_CLOCK || attr->config == PERF_COUNT_SW_TASK_CLOCK);
}

static const char *unit_of(const struct perf_event_attr *attr)
{
    return is_clock(attr) ? UNIT_NANOSECONDS : UNIT_COUNT;
}

/* The weight of one sample, or 0 if that varies. A clock turns a rate into a fixed period. */
static uint64_t period_of(const struct perf_event_attr *attr)
{
    if (!attr->freq)
        return attr->sample_period;
    return is_clock(attr) && attr->sample_freq ? NS_PER_S / attr->sample_freq : 0;
}

/* A rate of 0 would say that sampling was off, so an event with a fixed period gets its average. */
static uint32_t rate_of(const struct perf_data_event *event, const struct survey *survey)
{
    uint64_t rate = event->attr.sample_freq;
    if (!event->attr.freq && is_clock(&event->attr))
        rate = NS_PER_S / MAX(event->attr.sample_period, 1);
    else if (!event->attr.freq)
        rate = event->samples * NS_PER_S / MAX(survey->last_time - survey->first_time, NS_PER_MS);
    return MAX(MIN(rate, UINT32_MAX), 1);
}

/* The times of perf's clock mean nothing here, so the recording's start from the present. */
static void begin(struct import *im, const struct perf_data_event *event, struct consumer *consumer)
{
    const struct perf_event_attr *attr = &event->attr;
    struct event_begin sampler = {
        .engine = ENGINE_OF_IMPORTS,
        .trigger = event->name,
        .unit = unit_of(attr),
        .rate = rate_of(event, im->survey),
        .period = period_of(attr),
        .stack_bytes = attr->sample_stack_user,
        .samples_system_time = !attr->exclude_kernel,
        .unix_time = im->past.began,
    };
    collector_begin(im->collector, consumer,
                    &(struct event){EVENT_BEGIN, clock_now(), .begin = sampler});
}

/* An event may be given twice, but --measure needs a name for each. */
static void make_name_unique(const struct perf_data *file, struct perf_data_event *event)
{
    unsigned number = event - file->events.at + 1;
    for (const struct perf_data_event *other = file->events.at; other < event; other++) {
        size_t length = MIN(strlen(event->name), sizeof event->name - 12);
        if (other->samples && !strcmp(other->name, event->name))
            snprintf(event->name + length, sizeof event->name - length, "#%u", number);
    }
}

/* Each event that has samples becomes a measure. The first is the recording's own. */
static int define_measures(struct import *im, struct consumer *consumer)
{
    uint8_t next = MEASURE_SAMPLED;
    vec_each (event, &im->file->events) {
        if (!event->samples)
            continue;
        if (next == MEASURES_MAX)
            return fail(E2BIG, "it has samples of more than %d events, which is the limit",
                        1 + MEASURES_MAX - MEASURE_FIRST_FREE);
        make_name_unique(im->file, event);
        event->measure = next;
        if (next == MEASURE_SAMPLED)
            begin(im, event, consumer);
        else
            EMIT(&im->collector->out, EVENT_MEASURE,
                 .measure = {next, event->name, unit_of(&event->attr), period_of(&event->attr)});
        next = MAX(next + 1, MEASURE_FIRST_FREE);
    }
    return next == MEASURE_SAMPLED ? perf_data_damaged("no sample is of an event that it describes")
                                   : 0;
}

static int emit_all(struct import *im, const char *name, struct consumer *consumer)
{
    struct collector *c = im->collector;
    int err = past_system_read_kernel(&im->past, &c->frames.kernel);
    if (!err)
        err = define_measures(im, consumer);
    if (err)
        return err;
    EMIT(&c->out, EVENT_TARGET, .target = {name});
    if (output_failed(&c->out, order_read(im->file, take_record, im)))
        return fail(-c->out.error, "%s", c->out.message);

    while (im->exits_done < im->exits_begun)
        finish_oldest_exit(im);
    report_doubts(im);
    output_emit(&c->out, &(struct event){EVENT_END});
    output_flush(&c->out);
    return c->out.error ? fail(-c->out.error, "%s", c->out.message) : 0;
}

/* A JIT's perf map is not read, since nothing shows that it is the same process's. */
static bool find_generated_code(struct provider *self, struct process *process, uint64_t address,
                                bool is_generated, struct site *site)
{
    (void)process, (void)address;
    if (is_generated)
        *site =
            (struct site){self->collector->frames.markers[MARKER_ANONYMOUS], {.kind = RULE_NONE}};
    return is_generated;
}

int perf_data_import(struct perf_data *file, const struct survey *survey, const char *name,
                     struct collector *collector, struct consumer *consumer)
{
    static const struct system nothing_left;
    static const struct provider_ops unnamed_code = {.find_code = find_generated_code};
    scoped_free struct import *im = calloc(1, sizeof *im);
    if (!im)
        return fail_memory();
    im->file = file;
    im->survey = survey;
    im->collector = collector;
    collector->system = &im->past.system;
    collector->tasks.reported = REPORTS_THREADS | REPORTS_MAPPINGS;

    int err = providers_add(collector, &unnamed_code);
    if (!err)
        err = past_system_open(&im->past, file, survey);
    if (!err)
        err = emit_all(im, name, consumer);
    collector->system = &nothing_left;
    past_system_close(&im->past);
    map_free(&im->counter_totals);
    return err;
}
