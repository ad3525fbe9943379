/* System calls: checking their events, playing them again, and adding them up by name. */
#include "analysis/profile.h"
#include "base/error.h"

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* Takes a word off the front of *text. */
static int keep_word(struct ownperf_profile *p, const char **field, const char **text)
{
    char word[SYSCALL_NAME_MAX] = "";
    size_t length = strspn(*text, WORD_CHARACTERS);
    if (!length || length >= sizeof word)
        return -EBADMSG;
    memcpy(word, *text, length);
    *text += length + ((*text)[length] == ' ');
    return profile_keep_text(p, field, word);
}

static int on_name(struct ownperf_profile *p, const struct event *e)
{
    struct syscalls *s = &p->syscalls;
    struct syscall_name name = {0};
    const char *word = e->syscall_name.name, *rest = e->syscall_name.parameters;
    int err = e->syscall_name.id == s->names.count + 1 ? keep_word(p, &name.name, &word) : -EBADMSG;
    for (int i = 0; !err && *rest; i++) {
        if (i == SYSCALL_ARGUMENTS || rest[1] != ':')
            return -EBADMSG;
        name.parameters[i].type = (unsigned char)*rest;
        rest += 2;
        err = keep_word(p, &name.parameters[i].name, &rest);
    }
    return err ?: vec_push(&s->names, name);
}

static bool makes_sense(const struct ownperf_profile *p, const struct event *e)
{
    const struct syscalls *s = &p->syscalls;
    uint32_t name = e->syscall.name - 1;
    uint8_t count = e->syscall.arguments.count;
    return name < s->names.count && e->syscall.stack < p->code.stacks.count &&
           e->syscall.duration <= e->time && count <= SYSCALL_ARGUMENTS &&
           (!count || s->names.at[name].parameters[count - 1].name);
}

static int on_call(struct ownperf_profile *p, const struct event *e)
{
    uint32_t thread = map_get(&p->tasks.thread_by_tid, e->syscall.tid);
    if (!thread || !makes_sense(p, e))
        return -EBADMSG;
    p->syscalls.count++;
    p->syscalls.ends_lost += !!(e->syscall.flags & SYSCALL_END_LOST);
    p->tasks.threads.at[thread].traced = true;
    return 0;
}

int syscalls_accept(struct ownperf_profile *p, const struct event *e)
{
    struct syscalls *s = &p->syscalls;
    if (e->kind != EVENT_SYSCALLS && !s->patterns)
        return -EBADMSG;
    switch (e->kind) {
    case EVENT_SYSCALLS:
        s->min_duration = e->syscalls.min_duration;
        s->stacks = e->syscalls.stacks;
        s->kernel_period = e->syscalls.kernel_period;
        if (profile_keep_text(p, &s->kernel_trace, e->syscalls.kernel_trace))
            return -ENOMEM;
        return profile_keep_text(p, &s->patterns, e->syscalls.patterns);
    case EVENT_SYSCALL_NAME:
        return on_name(p, e);
    case EVENT_SYSCALL:
        return on_call(p, e);
    case EVENT_KERNEL_SAMPLE:
        return e->kernel_sample.stack - 1 < p->code.stacks.count - 1 ? 0 : -EBADMSG;
    case EVENT_LOST:
        s->lost += e->lost.count;
        return profile_keep_text(p, &s->loss_cause, e->lost.cause);
    default:
        return -EBADMSG;
    }
}

struct playing {
    struct consumer consumer;
    const struct ownperf_profile *profile;
    int (*visit)(void *context, const struct profile_syscall *call);
    void *context;
    struct thread_replay threads;
    VEC(struct kernel_sample) samples;
};

static int play_call(struct playing *play, const struct event *e)
{
    const struct ownperf_profile *p = play->profile;
    if (!makes_sense(p, e))
        return -EBADMSG;
    struct profile_syscall call = {
        .thread = map_get(&play->threads.by_tid, e->syscall.tid),
        .name = e->syscall.name - 1,
        .stack = e->syscall.stack,
        .flags = e->syscall.flags,
        .argument_count = e->syscall.arguments.count,
        .start = e->time - e->syscall.duration,
        .duration = e->syscall.duration,
        .off_cpu = e->syscall.off_cpu,
        .result = e->syscall.result,
        .samples = play->samples.at,
        .sample_count = play->samples.count,
    };
    play->samples.count = 0;
    memcpy(call.arguments, e->syscall.arguments.words, call.argument_count * sizeof(uint64_t));
    /* A range of time keeps every call that reaches into it. */
    uint64_t first =
        call.start > p->begin + p->filter.from ? call.start : p->begin + p->filter.from;
    return first <= e->time && profile_keeps(p, &p->tasks.threads.at[call.thread], first)
               ? play->visit(play->context, &call)
               : 0;
}

static int play_event(struct consumer *self, const struct event *e)
{
    struct playing *play = (struct playing *)self;
    if (e->kind == EVENT_THREAD)
        return threads_replay(play->profile, &play->threads, e);
    if (e->kind == EVENT_SYSCALL)
        return play_call(play, e);
    if (e->kind != EVENT_KERNEL_SAMPLE ||
        e->kernel_sample.stack >= play->profile->code.stacks.count)
        return 0;
    return vec_push(&play->samples,
                    (struct kernel_sample){e->kernel_sample.offset, e->kernel_sample.weight,
                                           e->kernel_sample.stack, e->kernel_sample.waiting});
}

int syscalls_play(const struct ownperf_profile *p,
                  int (*visit)(void *context, const struct profile_syscall *call), void *context)
{
    struct playing play = {{play_event}, p, visit, context};
    int err = p->syscalls.count ? reader_play(p->reader, &play.consumer, NULL) : 0;
    map_free(&play.threads.by_tid);
    vec_free(&play.samples);
    return err;
}

const char *syscall_name(const struct ownperf_profile *p, const struct profile_syscall *call)
{
    return p->syscalls.names.at[call->name].name;
}

struct adding {
    struct syscalls *syscalls;
    struct map kernel_by_row_and_stack;
};

/* A name is defined again for a 32-bit program, and when the tables start afresh. */
static int add_rows(struct syscalls *s)
{
    vec_each (name, &s->names) {
        name->row = 0;
        while (name->row < s->rows.count && s->rows.at[name->row].name != name->name)
            name->row++;
        if (name->row < s->rows.count)
            continue;
        if (vec_push(&s->rows, (struct syscall_row){name->name}) ||
            !(vec_last(&s->rows)->durations = calloc(1, sizeof(struct durations))))
            return fail_memory();
    }
    return 0;
}

static int use_stack(struct syscalls *s, uint32_t stack)
{
    return !stack || map_get(&s->stacks_used, stack) ? 0 : map_put(&s->stacks_used, stack, 1);
}

static int add_sample(struct adding *a, uint32_t index, struct kernel_sample sample)
{
    struct syscall_row *row = &a->syscalls->rows.at[index];
    uint64_t key = map_pair(2 * index + sample.waiting, sample.stack);
    uint64_t known = map_get(&a->kernel_by_row_and_stack, key);
    if (known) {
        row->kernel.at[known - 1].weight += sample.weight;
        return 0;
    }
    sample.offset = 0;
    if (vec_push(&row->kernel, sample) ||
        map_put(&a->kernel_by_row_and_stack, key, row->kernel.count))
        return -ENOMEM;
    return use_stack(a->syscalls, sample.stack);
}

static int keep_if_slow(struct syscalls *s, struct profile_syscall call)
{
    size_t place = s->slowest.count;
    while (place && s->slowest.at[place - 1].duration < call.duration)
        place--;
    if (place == SLOWEST_SYSCALLS || call.flags & SYSCALL_NO_START)
        return 0;

    size_t size = call.sample_count * sizeof *call.samples;
    void *samples = size ? malloc(size) : NULL;
    if (size && !samples)
        return fail_memory();
    call.samples = size ? memcpy(samples, call.samples, size) : NULL;
    if (s->slowest.count == SLOWEST_SYSCALLS)
        free((void *)s->slowest.at[--s->slowest.count].samples);
    memmove(s->slowest.at + place + 1, s->slowest.at + place,
            (s->slowest.count++ - place) * sizeof call);
    s->slowest.at[place] = call;
    return 0;
}

static int add_call(void *context, const struct profile_syscall *call)
{
    struct adding *a = context;
    struct syscalls *s = a->syscalls;
    uint32_t index = s->names.at[call->name].row;
    struct syscall_row *row = &s->rows.at[index];
    s->kept++;
    row->count++;
    row->errors += syscall_failed(call->flags, call->result);
    if (!call->flags) {
        durations_add(row->durations, call->duration);
        row->off_cpu += call->off_cpu;
    }
    int err = use_stack(s, call->stack);
    for (size_t i = 0; !err && i < call->sample_count; i++)
        err = add_sample(a, index, call->samples[i]);
    return err ?: keep_if_slow(s, *call);
}

static int compare_rows(const void *left, const void *right)
{
    const struct syscall_row *a = left, *b = right;
    return COMPARE(b->durations->total, a->durations->total)
               ?: COMPARE(b->count, a->count) ?: strcmp(a->name, b->name);
}

static int compare_stacks(const void *left, const void *right)
{
    const struct kernel_sample *a = left, *b = right;
    return COMPARE(a->stack, b->stack) ?: COMPARE(a->waiting, b->waiting);
}

static int compare_weights(const void *left, const void *right)
{
    const struct kernel_sample *a = left, *b = right;
    return COMPARE(b->weight, a->weight) ?: compare_stacks(a, b);
}

static void join_samples(struct profile_syscall *call)
{
    struct kernel_sample *samples = (struct kernel_sample *)call->samples;
    size_t count = 0;
    if (!samples)
        return;
    qsort(samples, call->sample_count, sizeof *samples, compare_stacks);
    for (size_t i = 0; i < call->sample_count; i++)
        if (count && !compare_stacks(&samples[count - 1], &samples[i]))
            samples[count - 1].weight += samples[i].weight;
        else
            samples[count++] = samples[i];
    qsort(samples, call->sample_count = count, sizeof *samples, compare_weights);
}

int syscalls_add_up(struct ownperf_profile *p)
{
    struct syscalls *s = &p->syscalls;
    struct adding a = {s};
    if (!s->count)
        return 0;
    if (add_rows(s) || vec_reserve(&s->slowest, SLOWEST_SYSCALLS))
        return -ENOMEM;
    int err = syscalls_play(p, add_call, &a);
    map_free(&a.kernel_by_row_and_stack);
    if (err)
        return err;

    vec_sort(&s->rows, compare_rows);
    while (s->rows.count && !vec_last(&s->rows)->count)
        free(s->rows.at[--s->rows.count].durations);
    vec_each (row, &s->rows)
        vec_sort(&row->kernel, compare_weights);
    vec_each (call, &s->slowest)
        join_samples(call);
    return 0;
}

void syscalls_mark_stacks(const struct ownperf_profile *p, bool *used)
{
    const struct map *stacks = &p->syscalls.stacks_used;
    for (size_t i = 0; i < stacks->size; i++)
        if (stacks->slots[i].value)
            used[stacks->slots[i].key] = true;
}

void syscalls_free(struct syscalls *s)
{
    vec_each (row, &s->rows) {
        free(row->durations);
        vec_free(&row->kernel);
    }
    vec_each (call, &s->slowest)
        free((void *)call->samples);
    vec_free(&s->names);
    vec_free(&s->rows);
    vec_free(&s->slowest);
    map_free(&s->stacks_used);
}
