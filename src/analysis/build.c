/* The consumer that adds events up into a profile. It believes no number that it is given. */
#include <string.h>

#include "analysis/profile.h"
#include "base/error.h"

int profile_keep_text(struct ownperf_profile *p, const char **field, const char *text)
{
    *field = intern_printable(&p->strings, text);
    return *field ? 0 : fail_memory();
}

static int keep_bytes(struct ownperf_profile *p, const char **field, const char *bytes)
{
    *field = intern(&p->strings, bytes);
    return *field ? 0 : fail_memory();
}

static int on_begin(struct ownperf_profile *p, const struct event *e)
{
    p->begin = e->time;
    p->unix_time = e->begin.unix_time;
    p->rate = e->begin.rate;
    p->period = e->begin.period;
    p->stack_bytes = e->begin.stack_bytes;
    p->samples_system_time = e->begin.samples_system_time;
    p->is_time = strcmp(e->begin.unit, UNIT_NANOSECONDS) == 0;
    return profile_keep_text(p, &p->engine, e->begin.engine)
               ?: profile_keep_text(p, &p->trigger, e->begin.trigger) ?: profile_keep_text(p, &p->unit, e->begin.unit);
}

static int on_lost(struct ownperf_profile *p, const struct event *e)
{
    struct profile_loss loss = {.count = e->lost.count};
    int err = profile_keep_text(p, &loss.cause, e->lost.cause);
    p->lost += e->kind == EVENT_LOST ? loss.count : 0;
    vec_each (known, &p->losses)
        if (known->cause == loss.cause) {
            known->count += loss.count;
            return 0;
        }
    return err ?: vec_push(&p->losses, loss);
}

static uint32_t process_index(const struct ownperf_profile *p, uint32_t pid)
{
    return map_get(&p->process_by_pid, pid);
}

static int on_unsampled(struct ownperf_profile *p, const struct event *e)
{
    struct profile_unsampled entry = {process_index(p, e->unsampled.pid), e->unsampled.tid, NULL};
    p->processes.at[entry.process].unsampled = true;
    return profile_keep_text(p, &entry.reason, e->unsampled.reason)
               ?: vec_push(&p->unsampled, entry);
}

static int on_warning(struct ownperf_profile *p, const struct event *e)
{
    struct profile_warning warning = {e->warning.pid, .tid = e->warning.tid};
    if (profile_keep_text(p, &warning.topic, e->warning.topic) ||
        profile_keep_text(p, &warning.text, e->warning.text))
        return -ENOMEM;
    return vec_push(&p->warnings, warning);
}

static void on_cpu_time(struct ownperf_profile *p, const struct event *e)
{
    if (e->cpu_time.pid) {
        p->processes.at[process_index(p, e->cpu_time.pid)].clock = e->cpu_time.total;
    } else if (e->cpu_time.total >= p->cpu_time) {
        p->cpu_time = e->cpu_time.total;
        p->system_time = e->cpu_time.system;
    }
}

int profile_add_process(struct ownperf_profile *p, uint32_t pid, uint32_t parent, uint64_t time)
{
    const struct profile_process *from = &p->processes.at[parent];
    struct profile_process process = {pid, parent, from->name, from->command, .start = time};
    return vec_push(&p->processes, process)
               ?: map_put(&p->process_by_pid, pid, p->processes.count - 1);
}

static int on_exec(struct ownperf_profile *p, const struct event *e)
{
    uint32_t index = process_index(p, e->exec.pid);
    if (!index)
        return -EBADMSG;
    if (p->processes.at[index].has_exec) {
        p->processes.at[index].end = e->time;
        int err = profile_add_process(p, e->exec.pid, index, e->time);
        if (err)
            return err;
        index = p->processes.count - 1;
        p->processes.at[index].continues_parent = true;
    }
    struct profile_process *process = &p->processes.at[index];
    process->has_exec = true;
    process->command = p->processes.at[0].command;
    return profile_keep_text(p, &process->name, e->exec.name);
}

static int on_command(struct ownperf_profile *p, const struct event *e)
{
    uint32_t index = process_index(p, e->command.pid);
    return index ? profile_keep_text(p, &p->processes.at[index].command, e->command.line)
                 : -EBADMSG;
}

/* The collector defines a file again after it has unloaded it. */
static int on_module(struct ownperf_profile *p, const struct event *e)
{
    struct profile_module module = {.kind = e->module.kind};
    if (e->module.id != p->module_by_id.count || e->module.kind > MODULE_RUNTIME ||
        e->module.build_id[strspn(e->module.build_id, "0123456789abcdef")])
        return -EBADMSG;
    int err = keep_bytes(p, &module.path, e->module.path)
                  ?: keep_bytes(p, &module.build_id, e->module.build_id)
                  ?: profile_keep_text(p, &module.name, basename(e->module.path));
    if (err)
        return err;

    uint64_t key =
        map_pair(intern_number(module.path), intern_number(module.build_id) << 2 | module.kind);
    uint32_t index = map_get(&p->module_by_file, key);
    if (!index) {
        index = p->modules.count;
        err = vec_push(&p->modules, module) ?: map_put(&p->module_by_file, key, index);
    }
    return err ?: vec_push(&p->module_by_id, index);
}

static int on_function(struct ownperf_profile *p, const struct event *e)
{
    if (e->function.id != p->symbols.count || e->function.module >= p->module_by_id.count)
        return -EBADMSG;
    struct profile_symbol symbol = {p->module_by_id.at[e->function.module], e->function.start,
                                    NULL};
    int err = keep_bytes(p, &symbol.name, e->function.name);
    if (!err && e->function.source)
        err = profile_keep_text(p, &symbol.source, e->function.source);
    if (!err && e->function.aliases)
        err = profile_keep_text(p, &symbol.aliases, e->function.aliases);
    return err ?: vec_push(&p->symbols, symbol);
}

static int on_frame(struct ownperf_profile *p, const struct event *e)
{
    if (e->frame.id != p->frames.count || e->frame.function - 1 >= p->symbols.count - 1)
        return -EBADMSG;
    return vec_push(&p->frames,
                    (struct profile_frame){e->frame.function, .address = e->frame.address});
}

static int on_frame_source(struct ownperf_profile *p, const struct event *e)
{
    if (e->frame_source.frame - 1 >= p->frames.count - 1 ||
        e->frame_source.function - 1 >= p->symbols.count - 1)
        return -EBADMSG;
    struct profile_frame *frame = &p->frames.at[e->frame_source.frame];
    frame->symbol = e->frame_source.function;
    frame->line = e->frame_source.line;
    return profile_keep_text(p, &frame->file, e->frame_source.file);
}

static bool is_marker(const struct ownperf_profile *p, uint32_t frame, const char *name)
{
    const struct profile_symbol *symbol = &p->symbols.at[p->frames.at[frame].symbol];
    return !symbol->module && strcmp(symbol->name, name) == 0;
}

static int on_stack(struct ownperf_profile *p, const struct event *e)
{
    const struct id_list *list = &e->stack.frames;
    uint32_t parent = e->stack.parent;
    if (parent >= p->stacks.count || e->stack.id != p->stacks.count - 1 + list->count)
        return -EBADMSG;

    int err = vec_reserve(&p->stacks, p->stacks.count + list->count);
    for (size_t i = 0; !err && i < list->count; i++) {
        uint32_t frame;
        memcpy(&frame, (const char *)list->ids + i * sizeof frame, sizeof frame);
        if (frame - 1 >= p->frames.count - 1)
            return -EBADMSG;
        bool truncated =
            parent ? p->stacks.at[parent].truncated : is_marker(p, frame, TRUNCATED_NAME);
        bool uncovered =
            is_marker(p, frame, NOT_SAMPLED_NAME) || is_marker(p, frame, SYSTEM_TIME_NAME);
        p->stacks.at[p->stacks.count] =
            (struct profile_stack){parent, frame, truncated, uncovered, waits_state_of(p, frame)};
        parent = p->stacks.count++;
    }
    return err;
}

static int on_sample(struct ownperf_profile *p, const struct event *e)
{
    uint32_t thread = map_get(&p->thread_by_tid, e->sample.tid), stack = e->sample.stack;
    if (!thread || stack - 1 >= p->stacks.count - 1)
        return -EBADMSG;

    struct amount amount = {!p->stacks.at[stack].uncovered, e->sample.weight};
    amount_add(&p->threads.at[thread].all, amount);
    if (amount.samples) {
        amount_add(&p->all, amount);
        p->truncated += p->stacks.at[stack].truncated;
        p->inferred += e->sample.inferred != 0;
        p->processes.at[p->threads.at[thread].process].all_weight += amount.weight;
    } else {
        p->uncovered.weight += amount.weight;
        if (is_marker(p, p->stacks.at[stack].frame, SYSTEM_TIME_NAME))
            p->uncovered.system += amount.weight;
    }
    return profile_keeps_time(p, e->time)
               ? profile_tally(p, thread, stack, amount, e->sample.labels)
               : 0;
}

int profile_tally(struct ownperf_profile *p, uint32_t thread, uint32_t stack, struct amount amount,
                  const char *labels_text)
{
    uint32_t labels, context;
    int err = labels_add(p, labels_text, &labels) ?: labels_context(p, thread, labels, &context);
    if (err)
        return err;
    uint64_t key = map_pair(context, stack), number = map_get(&p->tally_by_stack, key);
    if (!number)
        return vec_push(&p->tallies, (struct profile_tally){thread, stack, amount, labels})
                   ?: map_put(&p->tally_by_stack, key, p->tallies.count);
    amount_add(&p->tallies.at[number - 1].amount, amount);
    return 0;
}

static int accept_event(struct consumer *self, const struct event *e)
{
    struct ownperf_profile *p = (struct ownperf_profile *)self;
    if ((e->kind == EVENT_BEGIN) == (p->engine != NULL) || e->time < p->end)
        return -EBADMSG;
    p->end = e->time;

    switch (e->kind) {
    case EVENT_BEGIN:
        return on_begin(p, e);
    case EVENT_END:
        p->ended = true;
        return 0;
    case EVENT_LOST:
    case EVENT_DETAIL_LOST:
        return on_lost(p, e);
    case EVENT_UNSAMPLED:
        return on_unsampled(p, e);
    case EVENT_STATUS:
        p->status = e->status.code;
        return 0;
    case EVENT_WARNING:
        return on_warning(p, e);
    case EVENT_CPU_TIME:
        on_cpu_time(p, e);
        return 0;
    case EVENT_CPU_PRESSURE:
        pressure_accept(&p->pressure, e);
        return 0;
    case EVENT_FORK:
        return profile_add_process(p, e->fork.pid, process_index(p, e->fork.parent), e->time);
    case EVENT_EXEC:
        return on_exec(p, e);
    case EVENT_COMMAND:
        return on_command(p, e);
    case EVENT_EXIT:
        p->processes.at[process_index(p, e->exit.pid)].end = e->time;
        return 0;
    case EVENT_THREAD:
        return threads_accept(p, e);
    case EVENT_SWITCH ... EVENT_TICKS:
        return waits_accept(p, e);
    case EVENT_MODULE:
        return on_module(p, e);
    case EVENT_FUNCTION:
        return on_function(p, e);
    case EVENT_FRAME:
        return on_frame(p, e);
    case EVENT_FRAME_SOURCE:
        return on_frame_source(p, e);
    case EVENT_STACK:
        return on_stack(p, e);
    case EVENT_SAMPLE:
        return on_sample(p, e);
    case EVENT_SYSCALLS ... EVENT_SYSCALLS_LOST:
        return syscalls_accept(p, e);
    case EVENT_PT ... EVENT_PT_UNTRACED:
        return pt_index_accept(&p->pt, e);
    case EVENT_THROTTLING:
        return profile_keeps_time(p, e->time) ? throttled_add(&p->throttling, e) : 0;
    case EVENT_PIECE:
        p->last_piece = e->piece.number;
        p->first_piece = p->first_piece ?: p->last_piece;
        return 0;
    default:
        return traces_accept(p, e);
    }
}

/* A process's clock runs on across exec, and may not have been read just before it ended. */
void profile_settle_times(struct ownperf_profile *p)
{
    uint64_t sum = 0;
    threads_settle(p);
    for (struct profile_process *x = p->processes.at + 1; x <= vec_last(&p->processes); x++) {
        const struct profile_process *parent = &p->processes.at[x->parent];
        x->cpu_before = x->continues_parent ? parent->cpu_before + parent->cpu_time : 0;
        x->cpu_time = x->clock > x->cpu_before ? x->clock - x->cpu_before : 0;
        if (p->is_time && x->all_weight > x->cpu_time)
            x->cpu_time = x->all_weight;
        sum += x->cpu_time;
    }
    /* A sample of a short process also stands for others that got none. Format 1 had few such. */
    if (!p->reader || reader_format(p->reader) > 1)
        sum = p->is_time ? p->all.weight : 0;
    if (sum > p->cpu_time)
        p->cpu_time = sum;
}

static int add_nones(struct ownperf_profile *p)
{
    const char *empty = intern(&p->strings, "");
    if (!empty)
        return fail_memory();
    return vec_push(&p->modules, (struct profile_module){.path = empty, empty, empty})
               ?: vec_push(&p->symbols, (struct profile_symbol){.name = empty})
               ?: vec_push(&p->functions, (struct profile_function){empty, empty, empty,
.plain_name = empty, empty})
               ?: vec_push(&p->lines, (struct profile_line){.file = empty})
               ?: vec_push(&p->frames, (struct profile_frame){0})
               ?: vec_push(&p->stacks, (struct profile_stack){0})
               ?: vec_push(&p->processes, (struct profile_process){.name = empty, empty})
               ?: vec_push(&p->threads, (struct profile_thread){.name = empty})
               ?: vec_push(&p->labels.sets, (struct label_set){.selected = true})
               ?: vec_push(&p->module_by_id, 0);
}

int profile_new(struct ownperf_profile **profile)
{
    struct ownperf_profile *p = *profile = calloc(1, sizeof *p);
    if (!p)
        return fail_memory();
    p->consumer.accept = accept_event;
    p->status = -1;
    return add_nones(p);
}

void ownperf_profile_free(struct ownperf_profile *p)
{
    if (!p)
        return;
    if (p->live)
        p->abandon(p->live);
    vec_free(&p->modules);
    vec_free(&p->symbols);
    vec_free(&p->functions);
    vec_free(&p->lines);
    vec_free(&p->frames);
    vec_free(&p->stacks);
    vec_free(&p->processes);
    vec_free(&p->threads);
    vec_free(&p->tallies);
    vec_free(&p->losses);
    vec_free(&p->unsampled);
    vec_free(&p->warnings);
    vec_free(&p->module_by_id);
    map_free(&p->module_by_file);
    map_free(&p->process_by_pid);
    map_free(&p->thread_by_tid);
    map_free(&p->tally_by_stack);
    threads_free(&p->thread_names);
    labels_free(&p->labels);
    traces_free(&p->traces);
    syscalls_free(&p->syscalls);
    pt_index_free(&p->pt);
    throttled_free(&p->throttling);
    reader_close(p->reader);
    intern_free(&p->strings);
    free(p);
}
