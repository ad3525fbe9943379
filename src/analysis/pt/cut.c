#include "analysis/pt/cut.h"

#include "base/error.h"

#define NO_CALL SIZE_MAX

static const char out_of_step[] = "the trace's times do not match the call's";

enum {
    /* How far the trace's times may be off. A call lies inside its piece by more than they are. */
    SLACK_NS = 1000
};

static bool holds_middle(const struct piece *piece, const struct profile_syscall *call)
{
    uint64_t middle = call->start + call->duration / 2;
    return piece->begin <= middle && middle <= piece->end;
}

/* A whole piece must hold its call's middle, which an interrupt just before the call does not. A
 * broken one goes to the call that it overlaps most. */
static size_t match(const struct subject *s, const struct piece *piece)
{
    size_t best = NO_CALL;
    uint64_t most = 0;
    for (size_t i = subject_calls_before(s, piece->begin);
         i < s->calls.count && s->calls.at[i].call.start <= piece->end; i++) {
        const struct profile_syscall *call = &s->calls.at[i].call;
        uint64_t from = call->start > piece->begin ? call->start : piece->begin;
        uint64_t to = call_end(call) < piece->end ? call_end(call) : piece->end;
        if (!piece->lead && !piece->cut && holds_middle(piece, call))
            return i;
        if ((piece->lead || piece->cut) && (best == NO_CALL || to - from > most)) {
            best = i;
            most = to - from;
        }
    }
    return best;
}

/* Why the pieces in hand are not the whole of the call, or NULL. */
static const char *what_is_missing(const struct cutter *c, size_t index)
{
    const struct subject *s = c->job->subject;
    const struct profile_syscall *call = &s->calls.at[index].call;
    const struct piece *piece = c->pieces.at;
    const struct pt_loss *loss = pt_track_loss(s->track, call->start, call_end(call));
    if (!c->pieces.count) {
        const char *gap = c->walk.last_gap;
        return loss ? loss->cause : gap && gap != gap_split ? gap : out_of_step;
    }

    /* A thread that ends does so in the kernel. */
    bool ended = call->flags & SYSCALL_NO_RETURN && piece->cut == gap_end && piece->ends_off_cpu;
    if (piece->lead || (piece->cut && !ended))
        return piece->lead ?: piece->cut;
    if (c->pieces.count > 1 || piece->begin > call->start + SLACK_NS ||
        (!ended && piece->end + SLACK_NS < call_end(call)) ||
        (index + 1 < s->calls.count && holds_middle(piece, &s->calls.at[index + 1].call)))
        return out_of_step;
    return NULL;
}

static void note_fault(struct cutter *c, const char *cause)
{
    struct totals *totals = &c->result->totals;
    if (totals->faulty++)
        return;
    totals->fault_cause = cause;
    totals->fault = cause == gap_damaged ? (struct fault){0} : c->walk.fault;
    totals->fault_buffer = c->job->subject->track->id;
}

static void show(struct cutter *c, struct shown *shown)
{
    const char *fault = gap_is_fault(shown->cause) ? shown->cause : NULL;
    for (size_t i = 0; i < shown->count; i++) {
        const struct piece *p = &shown->pieces[i];
        shown->instructions += p->instructions;
        fault = fault ?: gap_is_fault(p->cut) ? p->cut : NULL;
    }
    if (fault)
        note_fault(c, fault);
    c->result->totals.calls[shown->state] += shown->call != NULL;
    c->result->totals.instructions += shown->instructions;
    print_shown(&c->result->text, c->plan, &c->walk, shown);
}

/* Print the calls before this one. Only the first of them can have pieces. */
static void settle_before(struct cutter *c, size_t end)
{
    const struct subject *s = c->job->subject;
    for (; c->next < end && c->next < c->job->last; c->next++, c->pieces.count = 0) {
        const struct planned_call *planned = &s->calls.at[c->next];
        if (!planned->wanted)
            continue;
        struct shown shown = {s, &planned->call, .state = STATE_UNTRACED};
        shown.cause = pt_track_untraced(s->track, planned->call.start);
        if (!shown.cause || (c->pieces.count && !what_is_missing(c, c->next))) {
            shown.cause = what_is_missing(c, c->next);
            shown.state = shown.cause ? STATE_PARTIAL : STATE_WHOLE;
            shown.pieces = c->pieces.at;
            shown.count = c->pieces.count;
        }
        show(c, &shown);
    }
}

static void take_outsider(struct cutter *c, const struct piece *piece)
{
    settle_before(c, subject_calls_before(c->job->subject, piece->begin));
    if (!(c->plan->options.flags & OWNPERF_DECODE_OUTSIDE_CALLS) || piece->lead == gap_split ||
        piece->begin < c->job->from || piece->begin >= c->job->to ||
        !profile_keeps_time(c->plan->profile, piece->begin) ||
        piece->end - piece->begin < c->plan->options.min_duration)
        return;
    const char *cause = piece->lead ?: piece->cut;
    show(c, &(struct shown){c->job->subject, NULL, cause ? STATE_PARTIAL : STATE_WHOLE, cause,
                            piece, .count = 1});
}

static bool take_piece(struct walk *walk, const struct piece *piece)
{
    struct cutter *c = (struct cutter *)walk;
    size_t index = match(c->job->subject, piece);
    if (index == NO_CALL) {
        take_outsider(c, piece);
    } else if (index >= c->next) {
        settle_before(c, index);
        if (index < c->job->last && (c->too_late = piece->lead == gap_split))
            return false;
        if (index < c->job->last && vec_push(&c->pieces, *piece))
            c->result->text.failed = true;
        if (!piece->cut)
            settle_before(c, index + 1);
    }
    if (!c->pieces.count)
        walk_forget(walk);
    return c->next < c->job->last ||
           (c->plan->options.flags & OWNPERF_DECODE_OUTSIDE_CALLS && piece->end < c->job->to);
}

static int walk_from(struct cutter *c, size_t points)
{
    const struct job *job = c->job;
    c->result->totals = (struct totals){0};
    c->result->text.size = c->pieces.count = 0;
    c->next = job->first;
    c->too_late = false;
    c->walk.give_up = job->first < job->last ? UINT64_MAX : job->to;
    return walk_stream(&c->walk, &job->subject->stream, points);
}

int cutter_run(struct cutter *c, const struct job *job, struct result *result)
{
    const struct subject *s = job->subject;
    uint64_t from = c->plan->options.flags & OWNPERF_DECODE_OUTSIDE_CALLS
                        ? job->from
                        : s->calls.at[job->first].call.start;
    size_t points = pt_stream_points_before(&s->stream, from);
    c->job = job;
    c->result = result;

    /* The kernel is entered a little before a call's recorded start. */
    int err = walk_from(c, points);
    for (size_t back = 1; !err && c->too_late; back *= 2)
        err = walk_from(c, points > back ? points - back : 0);
    settle_before(c, job->last);
    return err ?: result->text.failed ? fail_memory() : 0;
}

int cutter_open(struct cutter *c, const struct decode_plan *plan)
{
    c->plan = plan;
    c->walk.on_piece = take_piece;
    return walk_open(&c->walk, &plan->kernel, plan->options.view == OWNPERF_DECODE_INSTRUCTIONS);
}

void cutter_close(struct cutter *c)
{
    walk_close(&c->walk);
    vec_free(&c->pieces);
}
