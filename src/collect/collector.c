#include "collect/collector.h"

#include <linux/perf_event.h>
#include <sys/param.h>

static void link_parts(struct collector *c)
{
    c->tasks.collector = c;
    c->tasks.out = &c->out;
}

struct collector *collector_new(void)
{
    struct collector *c = calloc(1, sizeof *c);
    if (!c)
        return NULL;
    c->system = &live_system;
    link_parts(c);
    return c;
}

static void free_recording(struct collector *c)
{
    tasks_free(&c->tasks);
    frames_free(&c->frames);
    stacks_free(&c->stacks);
    free(c->outer);
}

void collector_free(struct collector *c)
{
    if (!c)
        return;
    providers_free(c);
    free_recording(c);
    free(c);
}

void collector_reset(struct collector *c)
{
    struct frames kept = {.modules = c->frames.modules, .space_count = c->frames.space_count};
    c->frames.modules = (struct modules){0};
    providers_reset(c);
    free_recording(c);
    /* The large arrays at the end are written for each sample before they are read. */
    memset(&c->out, 0, offsetof(struct collector, places) - offsetof(struct collector, out));
    link_parts(c);

    /* The cache is large, and need not be cleared as long as no number of a space is used twice. */
    if (kept.space_count > UINT32_MAX / 2) {
        memset(&c->cache, 0, sizeof c->cache);
        kept.space_count = 0;
    }
    c->frames = kept;
    modules_trim(&c->frames.modules);
    vec_each (module, &c->frames.modules.loaded)
        (*module)->id = 0;
}

void collector_begin(struct collector *c, struct consumer *consumer, struct event *begin)
{
    c->out.consumer = consumer;
    c->out.time = c->began = begin->time;
    collector_set_rate(c, begin);
    providers_begin(c);
    output_emit(&c->out, begin);
    frames_begin(&c->frames, &c->out);
}

void collector_set_rate(struct collector *c, const struct event *begin)
{
    c->rate = begin->begin.rate;
    c->period = begin->begin.period;
}

/* Where no source reports a JIT's memory as it is mapped, we look for it after the first sample in
 * it. A file that is found then may have taken the place of the sample's code, and would give it
 * wrong names. Generated code gives none, so it counts from the sample on. */
static bool find_generated_code(struct collector *c, struct process *process)
{
    if (c->tasks.reported & REPORTS_MAPPINGS)
        return false;
    tasks_look_for_code_of(&c->tasks, process, collector_now(c));

    bool has_found = false;
    vec_each (mapping, &process->code.mappings) {
        if (!mapping->origin && mapping->since > c->out.time) {
            mapping->since = c->out.time;
            has_found = true;
        }
    }
    return has_found;
}

void collector_unwind(struct collector *c, const struct capture *capture,
                      struct unwind_place *places)
{
    unwind_with_places(&c->cache, frames_space(&c->frames, capture->thread->process),
                       capture->registers, &capture->stack, &c->unwound, places);
}

/* Into c->stack. Returns the depth. */
static size_t add_user_frames(struct collector *c, const struct capture *capture)
{
    struct process *process = capture->thread->process;
    struct unwound *unwound = &c->unwound;
    unwound->unread_frame_end = 0;
    unwound->inferred = false;
    if (process->followers) {
        providers_advance(c, process);
        size_t depth = providers_build_stack(c, capture);
        if (depth)
            return depth;
    }

    unwound->count = unwound->complete = unwound->ran_out = 0;
    if (capture->registers) {
        collector_unwind(c, capture, NULL);
        if (process->saw_unknown_code && find_generated_code(c, process))
            collector_unwind(c, capture, NULL);
    }
    if (unwound->ran_out)
        outer_frames_add(c, capture);
    else if (unwound->complete && c->outer)
        outer_frames_learn(c, capture);

    size_t depth = 0;
    if (!unwound->complete)
        c->stack[depth++] = c->frames.markers[MARKER_TRUNCATED];
    for (size_t i = unwound->count; i-- > capture->requested;)
        c->stack[depth++] = unwound->frames[i];
    return depth;
}

static size_t add_kernel_frames(struct collector *c, const struct capture *capture, size_t depth)
{
    size_t count = capture->kernel_count;
    for (size_t i = count < KERNEL_FRAMES_MAX ? count : KERNEL_FRAMES_MAX; i--;) {
        if (capture->kernel[i] >= PERF_CONTEXT_MAX)
            continue;
        /* All but the first, which follows a context marker, are return addresses. */
        bool is_leaf = i == 0 || capture->kernel[i - 1] >= PERF_CONTEXT_MAX;
        uint32_t frame = frames_kernel(&c->frames, capture->kernel[i] - !is_leaf);
        if (frame != c->frames.markers[MARKER_KERNEL] || c->stack[depth - 1] != frame)
            c->stack[depth++] = frame;
    }
    return depth;
}

/* Move the user part of perf's call chain, if there is one, from the kernel's frames to the stack
 * copy. That part is a marker, the program counter, and then the return addresses. */
static struct capture split_chain(const struct capture *given)
{
    struct capture capture = *given;
    size_t marker = 0;
    while (marker < given->kernel_count && given->kernel[marker] != PERF_CONTEXT_USER)
        marker++;
    capture.kernel_count = marker;
    if (marker + 2 < given->kernel_count) {
        capture.stack.chain = given->kernel + marker + 2;
        capture.stack.chain_count = given->kernel_count - marker - 2;
    }
    return capture;
}

uint32_t collector_stack(struct collector *c, const struct capture *given)
{
    const struct capture capture = split_chain(given);
    size_t depth = add_kernel_frames(c, &capture, add_user_frames(c, &capture));
    return stacks_intern(&c->stacks, &c->out, c->stack, depth);
}

uint32_t collector_kernel_stack(struct collector *c, const struct capture *given)
{
    const struct capture capture = split_chain(given);
    c->stack[0] = c->frames.markers[MARKER_KERNEL];
    return stacks_intern(&c->stacks, &c->out, c->stack, add_kernel_frames(c, &capture, 1));
}

static uint32_t frame_at(struct collector *c, struct process *process, uint64_t address)
{
    struct code_space *space = frames_space(&c->frames, process);
    struct site site;
    if (space->find(space, address, &site) || space->find_passing(space, address, &site))
        return site.frame;
    return c->frames.markers[MARKER_UNKNOWN];
}

uint32_t collector_chain_stack(struct collector *c, const struct capture *given, bool is_cut)
{
    const struct capture capture = split_chain(given);
    const uint32_t *markers = c->frames.markers;
    const size_t leaf = capture.kernel_count + 1;
    size_t depth = 0, end = given->kernel_count;
    c->unwound.inferred = false;
    if (is_cut || end > leaf + UNWIND_FRAMES_MAX)
        c->stack[depth++] = markers[MARKER_TRUNCATED];

    const size_t root = depth;
    for (size_t i = MIN(end, leaf + UNWIND_FRAMES_MAX); i-- > leaf;) {
        uint64_t address = code_address(given->kernel[i]) - (i > leaf);
        uint32_t frame = frame_at(c, given->thread->process, address);
        /* Beyond the last function that keeps a frame pointer, the kernel reads any numbers. */
        if (frame != markers[MARKER_UNKNOWN] || depth > root || i == leaf)
            c->stack[depth++] = frame;
    }
    if (!depth)
        c->stack[depth++] = markers[capture.kernel_count ? MARKER_KERNEL : MARKER_UNKNOWN];
    return stacks_intern(&c->stacks, &c->out, c->stack, add_kernel_frames(c, &capture, depth));
}

void collector_sample(struct collector *c, const struct capture *capture)
{
    struct thread *thread = capture->thread;
    uint32_t stack = thread->last_stack = collector_stack(c, capture);
    const char *labels = thread->process->followers ? providers_labels(c, thread) : NULL;
    tasks_announce(&c->tasks, thread);
    c->last_weight = capture->weight;
    coverage_count(&c->tasks, thread, capture->weight);
    EMIT(&c->out, EVENT_SAMPLE,
         .sample = {thread->tid, stack, capture->weight, .labels = labels,
                    .requested = capture->requested, .inferred = c->unwound.inferred});
}

void collector_forget(struct collector *c)
{
    struct process *process;
    LIST_FOREACH (process, &c->tasks.processes, link)
        process->code.space = 0;
    stacks_forget(&c->stacks);
    frames_forget(&c->frames);
}
