#include "analysis/pt/plan.h"

#include "base/error.h"
#include "base/patterns.h"
#include "base/search.h"

enum {
    /* A job's output is held in memory, and an instruction takes a line. */
    JOB_BYTES = 128 << 10,
    INSTRUCTIONS_JOB_BYTES = 16 << 10,
    JOB_CALLS = 4096,
};

/* For sorting the calls by thread. */
struct sorting {
    struct decode_plan *plan;
    struct patterns *names;
    struct map place_by_thread; /* for threads without a track */
};

static int add_thread(struct decode_plan *plan, const struct pt_track *track, uint32_t thread)
{
    const struct ownperf_profile *p = plan->profile;
    const struct profile_thread *t = &p->tasks.threads.at[thread];
    return vec_push(
        &plan->threads,
        (struct planned_thread){track, track ? track->pid : p->tasks.processes.at[t->process].pid,
                                track ? track->tid : t->tid, .name = t->name});
}

static int sort_call(void *context, const struct profile_syscall *call)
{
    struct sorting *s = context;
    struct decode_plan *plan = s->plan;
    const struct ownperf_profile *p = plan->profile;
    const struct profile_thread *thread = &p->tasks.threads.at[call->thread];
    const struct pt_track *track = pt_index_track(&p->pt, thread->tid, call_end(call));
    size_t place =
        track ? (size_t)(track - p->pt.tracks.at) + 1 : map_get(&s->place_by_thread, call->thread);
    if (!place) {
        int err = add_thread(plan, NULL, call->thread);
        place = plan->threads.count;
        err = err ?: map_put(&s->place_by_thread, call->thread, place);
        if (err)
            return err;
    }

    struct planned_call planned = {
        *call, call->duration >= plan->options.min_duration &&
                   (!s->names || patterns_match(s->names, syscall_name(p, call)))};
    planned.call.samples = NULL;
    planned.call.sample_count = 0;
    plan->threads.at[place - 1].name = thread->name;
    return vec_push(&plan->threads.at[place - 1].calls, planned);
}

static int sort_calls(struct decode_plan *plan)
{
    const struct ownperf_profile *p = plan->profile;
    struct sorting s = {.plan = plan};
    int err = plan->options.calls ? patterns_parse(plan->options.calls, &s.names) : 0;
    vec_each (track, &p->pt.tracks)
        err = err ?: add_thread(plan, track, map_get(&p->tasks.thread_by_tid, track->tid));
    err = err ?: syscalls_play(p, sort_call, &s);
    patterns_free(s.names);
    map_free(&s.place_by_thread);
    return err;
}

size_t planned_calls_before(const struct planned_thread *s, uint64_t time)
{
    return count_leading(i, s->calls.count, call_end(&s->calls.at[i].call) < time);
}

static int add_job(struct decode_plan *plan, struct decode_job job)
{
    const struct planned_call *calls = job.thread->calls.at;
    while (job.first < job.last && !calls[job.first].wanted)
        job.first++;
    while (job.first < job.last && !calls[job.last - 1].wanted)
        job.last--;
    if (job.first == job.last && !(plan->options.flags & OWNPERF_DECODE_OUTSIDE_CALLS))
        return 0;
    return vec_push(&plan->jobs, job);
}

/* Add the calls that begin before `to`, in as many jobs as their number takes. */
static int add_jobs(struct decode_plan *plan, struct decode_job *job, uint64_t to)
{
    const struct planned_thread *s = job->thread;
    int err = 0;
    do {
        while (job->last < s->calls.count && s->calls.at[job->last].call.start < to &&
               job->last - job->first < JOB_CALLS)
            job->last++;
        uint64_t next = job->last < s->calls.count ? s->calls.at[job->last].call.start : to;
        job->to = next < to ? next : to;
        err = add_job(plan, *job);
        job->first = job->last;
        job->from = job->to;
    } while (!err && job->to < to);
    return err;
}

static int divide(struct decode_plan *plan, const struct planned_thread *s)
{
    uint64_t bytes =
        plan->options.view == OWNPERF_DECODE_INSTRUCTIONS ? INSTRUCTIONS_JOB_BYTES : JOB_BYTES;
    uint64_t next = bytes;
    struct decode_job job = {.thread = s};
    int err = 0;
    vec_each (point, &s->stream.points)
        if (!err && point->offset >= next) {
            err = add_jobs(plan, &job, point->time);
            next = point->offset + bytes;
        }
    return err ?: add_jobs(plan, &job, UINT64_MAX);
}

static bool is_selected(const struct decode_plan *plan, const struct planned_thread *s)
{
    const struct ownperf_profile *p = plan->profile;
    vec_each (call, &s->calls)
        if (call->wanted)
            return true;
    return (plan->options.flags & OWNPERF_DECODE_OUTSIDE_CALLS ||
            plan->options.view == OWNPERF_DECODE_PACKETS) &&
           (!p->filter.is_active ||
            profile_keeps(p, &p->tasks.threads.at[map_get(&p->tasks.thread_by_tid, s->tid)],
                          p->begin + p->filter.from));
}

int decode_plan_make(struct decode_plan *plan)
{
    const struct ownperf_profile *p = plan->profile;
    const char *directory = reader_path(p->reader);
    int err = sort_calls(plan);
    if (!err && plan->options.view != OWNPERF_DECODE_PACKETS)
        err = kernel_image_load(&plan->kernel, &p->pt, directory);
    vec_each (s, &plan->threads) {
        if (err || !is_selected(plan, s))
            continue;
        if (s->track && !s->track->untraced)
            err = pt_stream_open(&s->stream, &p->pt, s->track, directory);
        err = err ?: divide(plan, s);
    }
    return err;
}

void decode_plan_free(struct decode_plan *plan)
{
    vec_each (s, &plan->threads) {
        pt_stream_close(&s->stream);
        vec_free(&s->calls);
    }
    vec_free(&plan->threads);
    vec_free(&plan->jobs);
    kernel_image_free(&plan->kernel);
}
