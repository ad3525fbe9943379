/* A source that ownperf does not have, with a measure of its own: a process makes $TOY_COUNT toys
 * of 1,000 bytes each as soon as it is recorded. The linker adds it to the list of sources. */
#include "sources/source.h"

enum {
    TOY_BYTES = 1000
};

struct toys {
    struct source source;
    struct record_queue queue;
    uint8_t measure;
    uint64_t made, count, first_time;
};

static uint64_t next_time(const struct toys *toys)
{
    return toys->made < toys->count ? toys->first_time + toys->made : NEVER;
}

static uint32_t push_function(struct collector *c, uint32_t stack, const char *name)
{
    uint32_t function = frames_define_function(&c->frames, 0, 0, name);
    return stacks_extend(&c->stacks, &c->out, stack, frames_define_frame(&c->frames, function, 0));
}

static uint64_t take(struct record_queue *queue, struct collector *c)
{
    struct toys *toys = (struct toys *)((char *)queue - offsetof(struct toys, queue));
    struct process *process = tasks_process(&c->tasks, toys->source.request->target.roots.at[0]);
    struct thread *thread = process ? tasks_thread(&c->tasks, process, process->pid) : NULL;
    if (thread) {
        uint32_t stack = push_function(c, push_function(c, 0, "workshop"), "make_toy");
        tasks_announce(&c->tasks, thread);
        EMIT(&c->out, EVENT_SAMPLE,
             .sample = {thread->tid, stack, TOY_BYTES, .measure = toys->measure});
    }
    toys->made++;
    return next_time(toys);
}

static bool is_wanted(const struct recording_request *request)
{
    (void)request;
    return getenv("TOY_COUNT");
}

static void start(struct source *self, struct collector *c)
{
    struct toys *toys = (struct toys *)self;
    toys->queue.take = take;
    toys->measure = source_define_measure(self, "toys", UNIT_BYTES);
    toys->count = strtoull(getenv("TOY_COUNT") ?: "0", NULL, 10);
    toys->first_time = c->out.time + 1;
}

static void gather(struct source *self, struct collector *c)
{
    (void)c;
    struct toys *toys = (struct toys *)self;
    source_offer(self, &toys->queue, next_time(toys));
}

static const struct source_type toy_source = {
    .size = sizeof(struct toys),
    .is_wanted = is_wanted,
    .start = start,
    .gather = gather,
};

/* This stands for the line that a real source gets in session/source_list.c. */
const struct source_type *const *__real_source_list(void);
const struct source_type *const *__wrap_source_list(void);
const struct source_type *const *__wrap_source_list(void)
{
    static const struct source_type *types[32] = {&toy_source};
    for (size_t i = 0; __real_source_list()[i]; i++)
        types[i + 1] = __real_source_list()[i];
    return types;
}
