#include "analysis/pt/matcher.h"

#include "base/error.h"

#define NO_CALL SIZE_MAX

static const char times_mismatch[] = "the trace's times do not match the call's";

enum {
    /* How far the trace's times may be off. The kernel is entered before a call's recorded start
     * and left after its end, and by more than that error. */
    SLACK_NS = 1000
};

static bool holds_middle(const struct segment *segment, const struct profile_syscall *call)
{
    uint64_t middle = call->start + call->duration / 2;
    return segment->begin <= middle && middle <= segment->end;
}

/* A whole segment must hold its call's middle, which an interrupt just before the call does not. A
 * broken one goes to the call that it overlaps most. */
static size_t match(const struct planned_thread *s, const struct segment *segment)
{
    size_t best = NO_CALL;
    uint64_t most = 0;
    for (size_t i = planned_calls_before(s, segment->begin);
         i < s->calls.count && s->calls.at[i].call.start <= segment->end; i++) {
        const struct profile_syscall *call = &s->calls.at[i].call;
        uint64_t from = call->start > segment->begin ? call->start : segment->begin;
        uint64_t to = call_end(call) < segment->end ? call_end(call) : segment->end;
        if (!segment->gap_before && !segment->gap_after && holds_middle(segment, call))
            return i;
        if ((segment->gap_before || segment->gap_after) && (best == NO_CALL || to - from > most)) {
            best = i;
            most = to - from;
        }
    }
    return best;
}

/* Why the segments in hand are not the whole of the call, or NULL. */
static const char *what_is_missing(const struct matcher *m, size_t index)
{
    const struct planned_thread *s = m->job->thread;
    const struct profile_syscall *call = &s->calls.at[index].call;
    const struct segment *segment = m->segments.at;
    const struct pt_loss *loss = pt_track_loss(s->track, call->start, call_end(call));
    if (!m->segments.count) {
        const char *gap = m->walk.last_gap;
        if (loss)
            return loss->cause;
        return gap && gap != gap_split ? gap : times_mismatch;
    }

    /* The trace of a thread that exits ends in the kernel, and nothing is missing from it. */
    bool ended =
        call->flags & SYSCALL_NO_RETURN && segment->gap_after == gap_end && segment->ends_off_cpu;
    if (segment->gap_before || (segment->gap_after && !ended))
        return segment->gap_before ?: segment->gap_after;
    if (m->segments.count > 1 || segment->begin > call->start + SLACK_NS ||
        (!ended && segment->end + SLACK_NS < call_end(call)) ||
        (index + 1 < s->calls.count && holds_middle(segment, &s->calls.at[index + 1].call)))
        return times_mismatch;
    return NULL;
}

static void note_fault(struct matcher *m, const char *cause)
{
    struct decode_totals *totals = &m->result->totals;
    if (totals->faulty++)
        return;
    totals->fault_cause = cause;
    totals->fault = cause == gap_damaged ? (struct trace_fault){0} : m->walk.fault;
    totals->fault_buffer = m->job->thread->track->id;
}

static void yield_call(struct matcher *m, struct decoded_call *decoded)
{
    const char *fault = gap_is_fault(decoded->cause) ? decoded->cause : NULL;
    for (size_t i = 0; i < decoded->count; i++) {
        const struct segment *p = &decoded->segments[i];
        decoded->instructions += p->instructions;
        if (!fault && gap_is_fault(p->gap_after))
            fault = p->gap_after;
    }
    if (fault)
        note_fault(m, fault);
    m->result->totals.calls[decoded->state] += decoded->call != NULL;
    m->result->totals.instructions += decoded->instructions;
    decoded->steps = m->walk.steps.at;
    decoded->functions = m->walk.tree.nodes.at;
    m->consumer->add_call(m->consumer, m->result->batch, decoded);
}

/* Give the consumer the calls before this one. Only the first of them can have segments. */
static void yield_calls_before(struct matcher *m, size_t end)
{
    const struct planned_thread *s = m->job->thread;
    for (; m->next < end && m->next < m->job->last; m->next++, m->segments.count = 0) {
        const struct planned_call *planned = &s->calls.at[m->next];
        if (!planned->wanted)
            continue;
        struct decoded_call decoded = {s, &planned->call, .state = CALL_UNTRACED};
        decoded.cause = pt_track_untraced(s->track, planned->call.start);
        if (!decoded.cause || (m->segments.count && !what_is_missing(m, m->next))) {
            decoded.cause = what_is_missing(m, m->next);
            decoded.state = decoded.cause ? CALL_PARTIAL : CALL_WHOLE;
            decoded.segments = m->segments.at;
            decoded.count = m->segments.count;
        }
        yield_call(m, &decoded);
    }
}

static void take_segment_outside_calls(struct matcher *m, const struct segment *segment)
{
    yield_calls_before(m, planned_calls_before(m->job->thread, segment->begin));
    if (!(m->plan->options.flags & OWNPERF_DECODE_OUTSIDE_CALLS) ||
        segment->gap_before == gap_split || segment->begin < m->job->from ||
        segment->begin >= m->job->to || !profile_keeps_time(m->plan->profile, segment->begin) ||
        segment->end - segment->begin < m->plan->options.min_duration)
        return;
    const char *cause = segment->gap_before ?: segment->gap_after;
    yield_call(m, &(struct decoded_call){m->job->thread, NULL, cause ? CALL_PARTIAL : CALL_WHOLE,
                                         cause, segment, .count = 1});
}

static bool take_segment(struct walk *walk, const struct segment *segment)
{
    struct matcher *m = (struct matcher *)walk;
    size_t index = match(m->job->thread, segment);
    if (index == NO_CALL) {
        take_segment_outside_calls(m, segment);
    } else if (index >= m->next) {
        yield_calls_before(m, index);
        if (index < m->job->last && (m->began_too_late = segment->gap_before == gap_split))
            return false;
        if (index < m->job->last && vec_push(&m->segments, *segment))
            m->out_of_memory = true;
        if (!segment->gap_after)
            yield_calls_before(m, index + 1);
    }
    if (!m->segments.count)
        walk_forget(walk);
    return m->next < m->job->last ||
           (m->plan->options.flags & OWNPERF_DECODE_OUTSIDE_CALLS && segment->end < m->job->to);
}

static int walk_from(struct matcher *m, size_t points)
{
    const struct decode_job *job = m->job;
    m->result->totals = (struct decode_totals){0};
    m->consumer->start_batch(m->result->batch);
    m->segments.count = 0;
    m->next = job->first;
    m->began_too_late = false;
    m->walk.give_up_after = job->first < job->last ? UINT64_MAX : job->to;
    return walk_stream(&m->walk, &job->thread->stream, points);
}

int matcher_run(struct matcher *m, const struct decode_job *job, struct job_result *result)
{
    const struct planned_thread *s = job->thread;
    uint64_t from = m->plan->options.flags & OWNPERF_DECODE_OUTSIDE_CALLS
                        ? job->from
                        : s->calls.at[job->first].call.start;
    size_t points = pt_stream_points_before(&s->stream, from);
    m->job = job;
    m->result = result;

    /* The kernel is entered a little before a call's recorded start. */
    int err = walk_from(m, points);
    for (size_t back = 1; !err && m->began_too_late; back *= 2)
        err = walk_from(m, points > back ? points - back : 0);
    yield_calls_before(m, job->last);
    return m->out_of_memory ? fail_memory() : err;
}

int matcher_open(struct matcher *m, const struct decode_plan *plan,
                 const struct decode_consumer *consumer)
{
    m->consumer = consumer;
    m->plan = plan;
    m->walk.on_segment = take_segment;
    return walk_open(&m->walk, &plan->kernel, plan->options.view == OWNPERF_DECODE_INSTRUCTIONS);
}

void matcher_close(struct matcher *m)
{
    walk_close(&m->walk);
    vec_free(&m->segments);
}
