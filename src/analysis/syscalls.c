/* Checking the events of system calls, and reading them again. */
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
