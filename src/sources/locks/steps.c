/* Taking steps from the queue, and emitting what their blame comes to.
 *
 * A semaphore counts as a lock when the thread that posts it has taken it before. Waiting on a
 * condition variable counts as a release of its mutex. Where several readers keep a writer waiting,
 * each is blamed up to its own release. The waits of a deadlock count up to the end of the
 * recording, and neither they nor those for a robust mutex whose owner died have a holder. */
#include <sys/param.h>

#include "sources/locks/source.h"

/* A holder that has not sent its stack by then is stopped, or the message was dropped. */
#define STACK_DELAY_MAX (2 * NS_PER_S)

enum {
    LABELS_TEXT_MAX = 4096
};

struct emitter {
    struct blame_output output;
    struct lock_source *source;
    struct collector *c;
    const struct lock *lock;
};

/* 0 if it is unknown, or the collector has since forgotten it. */
static uint32_t stack_of(const struct emitter *e, const struct party *party)
{
    return party->stack > e->c->stacks.forgotten ? party->stack : 0;
}

static uint32_t waiter_stack(const struct emitter *e, const struct party *waiter)
{
    struct collector *c = e->c;
    return stack_of(e, waiter)
               ?: stacks_extend(&c->stacks, &c->out, 0, c->frames.markers[MARKER_TRUNCATED]);
}

static uint32_t holder_stack(const struct emitter *e, const struct party *holder)
{
    struct collector *c = e->c;
    uint32_t *unknown = &e->source->unknown_holder_stack;
    if (stack_of(e, holder))
        return holder->stack;
    if (*unknown <= c->stacks.forgotten) {
        uint32_t function = frames_define_function(&c->frames, 0, 0, UNKNOWN_HOLDER_NAME);
        uint32_t frame = frames_define_frame(&c->frames, function, 0);
        *unknown = stacks_extend(&c->stacks, &c->out, 0, frame);
    }
    return *unknown;
}

/* The lock's name, and then the thread's own labels. Returns `text`. */
static const char *labels_of(const struct emitter *e, const struct party *party,
                             char text[LABELS_TEXT_MAX])
{
    const struct lock_source *s = e->source;
    const char *own = "";
    if (party->labels > s->labels_forgotten)
        own = s->labels.all.at[party->labels - s->labels_forgotten - 1]->text;
    snprintf(text, LABELS_TEXT_MAX, LOCK_LABEL "=%s%s%s", e->lock->name, *own ? "\n" : "", own);
    return text;
}

static void emit_blame(struct blame_output *self, const struct party *holder, uint64_t weight,
                       uint64_t from, uint64_t to)
{
    const struct emitter *e = (struct emitter *)self;
    char labels[LABELS_TEXT_MAX];
    EMIT(&e->c->out, EVENT_SAMPLE,
         .sample = {holder->tid, holder_stack(e, holder), weight,
                    .labels = labels_of(e, holder, labels), .duration = to - from,
                    .ended_ago = e->c->out.time - to, .measure = e->source->blame_measure});
}

static void emit_waits(const struct emitter *e, const struct lock_wait *wait, struct lock_sums sums)
{
    struct output *out = &e->c->out;
    char labels[LABELS_TEXT_MAX];
    labels_of(e, &wait->waiter, labels);
    uint32_t tid = wait->waiter.tid, stack = waiter_stack(e, &wait->waiter);
    uint64_t duration = wait->end - wait->start, ended_ago = out->time - wait->end;
    if (wait->is_contention && sums.total)
        EMIT(out, EVENT_SAMPLE,
             .sample = {tid, stack, sums.total, .labels = labels, .duration = duration,
                        .ended_ago = ended_ago, .measure = e->source->wait_measure});
    EMIT(out, EVENT_LOCK_WAIT,
         .lock_wait = {tid, stack, duration, ended_ago, wait->holder.tid,
                       stack_of(e, &wait->holder), e->lock->name,
                       wait->is_contention ? e->lock->kind : LOCK_SIGNAL, labels, sums.count,
                       sums.total, sums.worst});
}

static void emit_wait(struct blame_output *self, const struct lock_wait *wait)
{
    uint64_t duration = wait->end - wait->start;
    emit_waits((struct emitter *)self, wait, (struct lock_sums){1, duration, duration});
}

/* Waits that were only counted have no intervals, and a holder is drawn for them. */
static void emit_sums(struct emitter *e, const struct lock_step *step)
{
    struct blame *blame = &step->lock->blame;
    if (blame->is_semaphore && (!blame->last_release || blame->last_was_signal))
        return;
    struct party holder = blame_draw_holder(blame);
    struct lock_wait wait = {step->party, .start = step->time, .end = step->time, .holder = holder,
                             .is_contention = true};
    emit_waits(e, &wait, step->sums);
    holder.tid = holder.tid ?: step->party.tid;
    if (step->sums.total)
        emit_blame(&e->output, &holder, step->sums.total, step->time, step->time);
}

static int take_step(struct lock_source *s, const struct lock_step *step)
{
    struct emitter e = {{emit_blame, emit_wait}, s, s->source.set->collector, step->lock};
    struct blame *blame = &step->lock->blame;
    switch (step->kind) {
    case STEP_WAIT_BEGINS:
        return blame_begin_wait(blame, step->party.tid, step->owner, step->time);
    case STEP_WAIT_ENDS:
        return blame_end_wait(blame, &step->party, step->outcome, step->time, &e.output);
    case STEP_RELEASE:
        blame_release(blame, &step->party, step->is_signal, step->time, &e.output);
        break;
    case STEP_SUMS:
        emit_sums(&e, step);
        break;
    case STEP_LAST:
        blame_finish(blame, &e.output);
        break;
    }
    return 0;
}

void lock_steps_run(struct lock_source *s)
{
    struct output *out = &s->source.set->collector->out;
    for (; s->next_step < s->steps.count; s->next_step++) {
        const struct lock_step *step = &s->steps.at[s->next_step];
        if (step->awaits_stack && out->time - step->time < STACK_DELAY_MAX)
            break;
        if (!step->lock->is_ours)
            output_failed(out, take_step(s, step));
    }
    if (s->next_step <= s->steps.count / 2)
        return;
    s->steps.count -= s->next_step;
    memmove(s->steps.at, s->steps.at + s->next_step, s->steps.count * sizeof *s->steps.at);
    s->steps_removed += s->next_step;
    s->next_step = 0;
}
