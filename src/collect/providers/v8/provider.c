/* Following the processes that have V8 in them. */
#include <sys/param.h>

#include "collect/providers/jit_files/jit_files.h"
#include "collect/providers/v8/v8.h"

/* The sooner a sample is read, the more of what it points at is still there. */
#define BUSY_INTERVAL (8 * NS_PER_MS)
#define IDLE_INTERVAL (100 * NS_PER_MS)
#define IDLE_AFTER NS_PER_S
/* For so long, a child is taken to be on its way to exec. */
#define SPAWN_TIME (100 * NS_PER_MS)

enum {
    HEAP_BYTES_MAX = 32 << 20, /* of what is kept for one process, which then starts afresh */
};

struct v8_provider_state {
    struct provider provider;
    bool has_warned;
};

/* V8 is in libnode.so or in a large executable, whatever that is called. The file is looked at
 * only once the process is sampled. */
static bool on_mapping(struct provider *self, struct process *process, struct thread *thread,
                       const struct code *code)
{
    (void)thread;
    if (code->end - code->start < V8_TEXT_BYTES_MIN || code->path[0] != '/')
        return false;
    const char *name = basename(code->path);
    const bool is_libnode = strncmp(name, "libnode.", 8) == 0;
    if (!is_libnode && (strstr(name, ".so") || provider_follower(self, process)))
        return false;
    struct v8_process *v8 = (struct v8_process *)provider_follow(self, process);
    if (v8 && !v8->heap.layout) {
        v8->text = code->start;
        v8->is_bound = false;
        v8->heap = (struct v8_heap){self->collector, NULL, process->pid};
    }
    return false;
}

/* A child that execs has lost its heap by the time that we look, but its parent has the same. */
static void on_fork(struct follower *self, struct process *child)
{
    struct collector *c = self->provider->collector;
    struct v8_process *v8 = (struct v8_process *)provider_follow(self->provider, child);
    if (!v8)
        return;
    v8->text = ((struct v8_process *)self)->text;
    v8->heap = (struct v8_heap){c, NULL, self->process->pid};
    v8->forked_at = c->out.time;
}

static void bind_layout(struct v8_process *v8)
{
    struct collector *c = v8->heap.collector;
    uint64_t address = v8->text;
    const struct mapping *mapping =
        code_map_find(&v8->follower.process->code, address, c->out.time);
    const struct module *module = mapping ? frames_module(&c->frames, mapping, &address) : NULL;
    v8->is_bound = mapping != NULL;
    if (module && module->table && module->table_provider == &v8_provider) {
        v8->layout = *(const struct v8_layout *)module->table;
        v8->heap.layout = &v8->layout;
    }
}

static void advance(struct follower *self)
{
    struct v8_process *v8 = (struct v8_process *)self;
    struct v8_heap *heap = &v8->heap;
    v8->has_counted_loss = false;
    if (heap->pid != self->process->pid && v8_sample_time(heap) > v8->forked_at + SPAWN_TIME) {
        v8_heap_clear(heap);
        heap->pid = self->process->pid;
    }
    if (heap->bytes > HEAP_BYTES_MAX)
        v8_heap_clear(heap);
}

/* Whoever has Node write a perf map or a jitdump gets the names and the machine code in that. */
bool v8_begin_frame(struct v8_process *v8)
{
    struct v8_heap *heap = &v8->heap;
    v8->last_sampled = v8_sample_time(heap);
    if (heap->now < v8->last_sampled) {
        v8->has_perf_map = jit_files_look_for(v8->follower.process);
        heap->now = MAX(collector_now(heap->collector), v8->last_sampled);
    }
    return !v8->has_perf_map;
}

static bool step(struct follower *self, struct runtime_step *step)
{
    struct v8_process *v8 = (struct v8_process *)self;
    if (!v8->is_bound)
        bind_layout(v8);
    if (v8->layout.release)
        return v8_step(v8, step);
    if (v8->heap.layout)
        v8_begin_frame(v8); /* only to learn whether the warning below is needed */
    return false;
}

static void settle(struct follower *self)
{
    const struct v8_process *v8 = (struct v8_process *)self;
    struct v8_provider_state *state = (struct v8_provider_state *)self->provider;
    if (!v8->heap.layout || v8->layout.release || state->has_warned || v8->has_perf_map)
        return;
    char text[320];
    snprintf(text, sizeof text,
             "JavaScript functions are not named, because ownperf cannot read this build of V8 "
             "%d.%d. Use Node 20, 22, 24 or 26, or run node with --perf-basic-prof "
             "--interpreted-frames-native-stack.",
             v8->layout.major, v8->layout.minor);
    EMIT(&self->provider->collector->out, EVENT_WARNING,
         .warning = {self->process->pid, 0, "javascript", text});
    state->has_warned = true;
}

static void release(struct follower *self)
{
    v8_heap_clear(&((struct v8_process *)self)->heap);
}

static uint64_t drain(struct provider *self)
{
    const struct collector *c = self->collector;
    uint64_t wait = UINT64_MAX;
    for (struct follower *f = LIST_FIRST(&self->followers), *next; f; f = next) {
        const struct v8_process *v8 = (struct v8_process *)f;
        next = LIST_NEXT(f, link);
        if (v8->is_bound && !v8->heap.layout)
            provider_unfollow(f);
        else if (v8->layout.release && !v8->has_perf_map)
            wait = MIN(wait,
                       c->out.time < v8->last_sampled + IDLE_AFTER ? BUSY_INTERVAL : IDLE_INTERVAL);
    }
    return MAX(wait, c->rate ? 2 * NS_PER_S / c->rate : 0);
}

static const struct provider_loss losses[PROVIDER_LOSSES_MAX] = {
    [V8_LOST_CHANGED] = {"a JavaScript function had moved or its process had ended before it was "
                         "read: these samples are kept, with [JavaScript] for its name",
                         LOSS_OF_DETAILS},
    [V8_LOST_UNREADABLE] = {"Node had ended, or ownperf lacks the right to trace it and so to read "
                            "its memory: these samples are kept, with [JavaScript] for names",
                            LOSS_OF_DETAILS},
};

const struct provider_ops v8_provider = {
    .size = sizeof(struct v8_provider_state),
    .follower_size = sizeof(struct v8_process),
    .losses = losses,
    .open_table = v8_open_table,
    .describe = v8_describe,
    .is_internal = v8_is_internal,
    .advance = advance,
    .step = step,
    .mapping = on_mapping,
    .forked = on_fork,
    .settle = settle,
    .release = release,
    .drain = drain,
};
