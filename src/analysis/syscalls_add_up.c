/* The table by system call, and the slowest calls. */
#include "analysis/profile.h"
#include "base/error.h"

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
