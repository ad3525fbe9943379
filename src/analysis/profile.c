/* Making a profile: each event goes to the part that it belongs to, and then the parts are finished
 * in turn. No part believes a number that it is given. */
#include "analysis/profile.h"

#include <string.h>
#include <sys/param.h>

#include "base/options.h"
#include "events/schema.h"

int profile_keep_text(struct ownperf_profile *p, const char **field, const char *text)
{
    *field = intern_printable(&p->strings, text);
    return *field ? 0 : fail_memory();
}

static int on_begin(struct ownperf_profile *p, const struct event *e)
{
    const struct event_begin *begin = &e->begin;
    p->begin = e->time;
    p->origin.unix_time = begin->unix_time;
    p->origin.rules = begin->rules;
    p->sampler = (struct profile_sampler){
        .rate = begin->rate,
        .stack_bytes = begin->stack_bytes,
        .period = begin->period,
        .is_clock = strcmp(begin->unit, UNIT_NANOSECONDS) == 0,
        .samples_system_time = begin->samples_system_time,
    };
    if (profile_keep_text(p, &p->sampler.engine, begin->engine) ||
        profile_keep_text(p, &p->sampler.trigger, begin->trigger))
        return -ENOMEM;
    struct event_measure sampled = {MEASURE_SAMPLED, p->sampler.is_clock ? "cpu" : begin->trigger,
                                    begin->unit, begin->period};
    return measures_define(&p->measures, &p->strings, &sampled);
}

static int on_lost(struct ownperf_profile *p, const struct event_lost *lost)
{
    if (lost->what == LOSS_OF_SAMPLES)
        p->totals.lost += lost->count;
    return losses_add(&p->caveats.losses, &p->strings, lost);
}

static int on_unsampled(struct ownperf_profile *p, const struct event_unsampled *e)
{
    struct profile_unsampled entry = {map_get(&p->tasks.process_by_pid, e->pid), e->tid, NULL};
    p->tasks.processes.at[entry.process].unsampled = true;
    int err = profile_keep_text(p, &entry.reason, e->reason);
    return err ?: vec_push(&p->caveats.unsampled, entry);
}

static int on_warning(struct ownperf_profile *p, const struct event_warning *e)
{
    struct profile_warning warning = {e->pid, .tid = e->tid};
    if (profile_keep_text(p, &warning.topic, e->topic) ||
        profile_keep_text(p, &warning.text, e->text))
        return -ENOMEM;
    return vec_push(&p->caveats.warnings, warning);
}

static int on_cpu_time(struct ownperf_profile *p, const struct event *e)
{
    if (e->cpu_time.pid)
        return profile_tasks_accept(p, e);
    if (e->cpu_time.total >= p->totals.cpu_time) {
        p->totals.cpu_time = e->cpu_time.total;
        p->totals.system_time = e->cpu_time.system;
    }
    return 0;
}

static int accept_general(struct ownperf_profile *p, const struct event *e)
{
    switch (e->kind) {
    case EVENT_BEGIN:
        return on_begin(p, e);
    case EVENT_END:
        p->origin.ended = true;
        return 0;
    case EVENT_TARGET:
        return profile_keep_text(p, &p->origin.target, e->target.name);
    case EVENT_STATUS:
        p->origin.status = e->status.code;
        return 0;
    case EVENT_PIECE:
        p->origin.last_piece = e->piece.number;
        p->origin.first_piece = p->origin.first_piece ?: e->piece.number;
        return 0;
    case EVENT_LOST:
        return on_lost(p, &e->lost);
    case EVENT_UNSAMPLED:
        return on_unsampled(p, &e->unsampled);
    case EVENT_WARNING:
        return on_warning(p, &e->warning);
    case EVENT_CPU_TIME:
        return on_cpu_time(p, e);
    case EVENT_FORK:
    case EVENT_EXEC:
    case EVENT_COMMAND:
    case EVENT_TITLE:
    case EVENT_EXIT:
    case EVENT_THREAD:
        return profile_tasks_accept(p, e);
    case EVENT_MODULE:
    case EVENT_FUNCTION:
    case EVENT_FRAME:
    case EVENT_FRAME_SOURCE:
    case EVENT_MACHINE_CODE:
    case EVENT_STACK:
        return code_accept(&p->code, &p->strings, e);
    case EVENT_MEASURE:
        return measures_define(&p->measures, &p->strings, &e->measure);
    case EVENT_SAMPLE:
        return samples_accept(p, e);
    case EVENT_SWITCH:
    case EVENT_TICKS:
        return waits_accept(p, e);
    case EVENT_INSTRUMENTED:
        return traces_accept(p, e);
    case EVENT_LOCK_WAIT: /* whoever needs these plays the recording again */
    case EVENT_VALUE:
    case EVENT_WAKEUP:
        return 0;
    case EVENT_THROTTLING:
        return profile_keeps_time(p, e->time) ? throttled_add(&p->throttling, e) : 0;
    case EVENT_IDLE:
        p->totals.has_idle_time = true;
        p->totals.idle_time += e->idle.time;
        return 0;
    case EVENT_CPU_PRESSURE:
        pressure_accept(&p->pressure, e);
        return 0;
    default:
        return -EBADMSG;
    }
}

static int accept_event(struct consumer *self, const struct event *e)
{
    struct ownperf_profile *p = (struct ownperf_profile *)self;
    bool has_begun = p->sampler.engine != NULL;
    if ((e->kind == EVENT_BEGIN) == has_begun || e->time < p->end)
        return -EBADMSG;
    p->end = e->time;

    switch (event_topic(e)) {
    case TOPIC_TRACING:
        return traces_accept(p, e);
    case TOPIC_SYSCALLS:
        return syscalls_accept(p, e);
    case TOPIC_HEAP:
        return heap_accept(p, e);
    case TOPIC_PT:
        return pt_index_accept(&p->pt, e);
    default:
        return accept_general(p, e);
    }
}

static void finish_totals(struct ownperf_profile *p)
{
    struct profile_totals *totals = &p->totals;
    uint64_t of_processes = profile_tasks_finish(&p->tasks, p->sampler.is_clock);
    /* The clocks may not have been read just before the end. The processes' times cannot be added
     * up instead, since a sample of a short process also stands for others that got none. */
    uint64_t least = p->sampler.is_clock ? totals->all.weight : 0;
    if (p->origin.rules.sums_process_times)
        least = of_processes;
    totals->cpu_time = MAX(totals->cpu_time, least);
    /* System time may have been read only at the end, and then falls to the last piece whole. */
    totals->system_time = MIN(totals->system_time, totals->cpu_time);
}

static int read_events(struct ownperf_profile *p, const char *directory,
                       const struct ownperf_progress *progress)
{
    int err = reader_play(p->reader, &p->consumer, progress);
    if (err)
        return err;
    if (!p->sampler.engine)
        return fail(ENODATA, "%s was cut off before its first event", directory);
    if (p->filter.from > p->end - p->begin)
        return fail(ERANGE, "the time range starts after the recording's end, at %.3f s",
                    (double)(p->end - p->begin) / 1e9);
    err = traces_adopt_threads(p);
    err = err ?: samples_finish(p);
    finish_totals(p);
    p->origin.is_one_piece = p->origin.first_piece && !reader_is_of_pieces(p->reader);
    return err;
}

int profile_fill(struct ownperf_profile *p, const char *directory,
                 const struct ownperf_load_options *o)
{
    if (options_check_flags(o->flags, OWNPERF_LOAD_NO_DEBUG_INFO | OWNPERF_LOAD_FOR_SUMMARY |
                                          OWNPERF_LOAD_EXPORT_ARGUMENTS |
                                          OWNPERF_LOAD_EXPORT_SOURCE | OWNPERF_LOAD_INTERNALS))
        return -EINVAL;
    if (o->to && o->to <= o->from)
        return fail(EINVAL, "the time range ends before it starts");
    p->origin.exports_arguments = o->flags & OWNPERF_LOAD_EXPORT_ARGUMENTS;
    p->code.keeps_internals = o->flags & OWNPERF_LOAD_INTERNALS;
    p->filter.from = o->from;
    p->filter.to = o->to;

    int err = read_events(p, directory, &o->progress);
    err = err ?: profile_select(p, o);
    err = err ?: programs_add_up(p);
    err = err ?: traces_add_up(p, &o->progress);
    if (!err && reader_missing(p->reader))
        err = profile_keep_text(p, &p->origin.missing, reader_missing(p->reader));
    err = err ?: syscalls_add_up(p);
    err = err ?: profile_name(p, o);
    err = err ?: heap_fold(p);
    err = err ?: stack_filter_apply(p, o);
    return err ?: profile_explain_emptiness(p);
}

int profile_init(struct ownperf_profile *p)
{
    const char *empty = intern(&p->strings, "");
    if (!empty)
        return fail_memory();
    p->consumer.accept = accept_event;
    p->origin.status = -1;
    if (code_init(&p->code, empty) || profile_tasks_init(&p->tasks, empty) ||
        labels_init(&p->labels))
        return -ENOMEM;
    return 0;
}

void profile_release(struct ownperf_profile *p)
{
    vec_free(&p->caveats.losses);
    vec_free(&p->caveats.unsampled);
    vec_free(&p->caveats.warnings);
    code_free(&p->code);
    profile_tasks_free(&p->tasks);
    vec_free(&p->programs.all);
    labels_free(&p->labels);
    vec_free(&p->measures.all);
    vec_free(&p->tallies);
    vec_free(&p->other_tallies);
    sample_index_free(&p->sample_index);
    vec_free(&p->stack_filter.replacements);
    throttled_free(&p->throttling);
    traces_free(&p->traces);
    syscalls_free(&p->syscalls);
    pt_index_free(&p->pt);
    heap_release(&p->heap);
    reader_close(p->reader);
    intern_free(&p->strings);
}
