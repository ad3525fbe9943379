/* Joining steps into flows.
 *
 * If a thread ends or takes over a flow that was not handed over, the time since its last step
 * is on no known thread. A flow whose beginning is not in the recording is left out, and
 * counted. Each step takes about 70 bytes of memory, and its fields. */
#include "analysis/span_pairs.h"
#include "base/error.h"

struct flow_step {
    uint64_t id, time;
    size_t offset; /* of its fields. It rises in the order in which a thread wrote its steps. */
    const struct shape *shape;
    uint32_t name, pid, tid, size;
};

int flows_add(struct ownperf_profile *p, const struct traced *e)
{
    struct flows *f = &p->traces.flows;
    struct flow_step step = {
        .id = traced_flow_id(e),
        .time = e->time,
        .offset = f->fields.count,
        .shape = e->shape,
        .name = intern_number(traces_name(p, e->shape)),
        .pid = e->pid,
        .tid = e->tid,
        .size = e->size,
    };
    if (vec_reserve(&f->fields, f->fields.count + e->size) || vec_push(&f->steps, step))
        return fail_memory();
    memcpy(f->fields.at + f->fields.count, e->fields, e->size);
    f->fields.count += e->size;
    return 0;
}

static int compare_identities(const struct flow_step *a, const struct flow_step *b)
{
    return COMPARE(a->pid, b->pid) ?: COMPARE(a->name, b->name) ?: COMPARE(a->id, b->id);
}

static int compare_steps(const void *left, const void *right)
{
    const struct flow_step *a = left, *b = right;
    return compare_identities(a, b) ?: COMPARE(a->time, b->time) ?: COMPARE(a->offset, b->offset);
}

static int add_end_shape(struct flows *f, const struct shape *shape)
{
    if (vec_push(&f->end_shapes, NULL))
        return fail_memory();
    if (shape->phase != PHASE_FLOW_END)
        return 0;
    struct shape *end = *vec_last(&f->end_shapes) = malloc(sizeof *end);
    if (!end)
        return fail_memory();
    *end = (struct shape){
        .id = shape->id,
        .phase = PHASE_END,
        .size = sizeof(uint32_t) + sizeof(uint64_t),
        .field_count = 2,
        .types = {OWNPERF_INLINE_U32, OWNPERF_INLINE_U64},
        .name = shape->name,
        .names = {"span", "duration"},
    };
    return 0;
}

int flows_finish(struct ownperf_profile *p)
{
    struct flows *f = &p->traces.flows;
    if (!f->steps.count)
        return 0;
    vec_sort(&f->steps, compare_steps);
    bool is_open = false;
    vec_each (step, &f->steps) {
        is_open = is_open && !compare_identities(step - 1, step);
        if (step->shape->phase == PHASE_FLOW_END) {
            f->unbegun += !is_open;
            is_open = false;
        }
        is_open |= step->shape->phase == PHASE_FLOW_BEGIN;
    }
    vec_each (shape, &reader_catalog(p->reader)->shapes)
        if (add_end_shape(f, *shape))
            return -ENOMEM;
    return 0;
}

/* The flow that is being put together. */
struct joining {
    const struct ownperf_profile *profile;
    struct flow flow;
    VEC(struct flow_leg) legs;
    uint8_t end_fields[sizeof(uint32_t) + sizeof(uint64_t)];
};

static struct traced traced_of(const struct flows *f, const struct flow_step *step)
{
    return (struct traced){
        step->shape, step->pid, step->tid, step->time, f->fields.at + step->offset, step->size};
}

static bool is_on(const struct joining *j, const struct flow_leg *leg, uint32_t tid)
{
    return j->profile->tasks.threads.at[leg->thread].tid == tid;
}

static int open_leg(struct joining *j, const struct flow_step *step, enum leg_kind kind)
{
    const struct ownperf_profile *p = j->profile;
    uint32_t thread = map_get(&p->traces.thread_by_ids, map_pair(step->pid, step->tid));
    struct flow_leg leg = {kind, threads_named_at(p, thread, step->time),
                           profile_elapsed(p, step->time)};
    return vec_push(&j->legs, leg);
}

static void close_leg(struct joining *j, const struct flow_step *step)
{
    struct flow_leg *leg = vec_last(&j->legs);
    leg->duration = profile_elapsed(j->profile, step->time) - leg->start;
    if (leg->kind == LEG_ON_THREAD && !is_on(j, leg, step->tid))
        leg->kind = LEG_UNKNOWN;
}

static int hand_over(struct joining *j, const struct flow_step *step)
{
    struct flow_leg *leg = vec_last(&j->legs);
    /* The thread said so only once it had queued the work, and another was quicker to take it. */
    if (j->legs.count > 1 && leg[-1].kind == LEG_UNKNOWN && is_on(j, leg - 1, step->tid) &&
        !is_on(j, leg, step->tid)) {
        leg[-1].kind = LEG_ON_THREAD;
        return 0;
    }
    close_leg(j, step);
    return open_leg(j, step, LEG_QUEUED);
}

static void end_flow(struct joining *j, const struct flow_step *step)
{
    uint64_t duration = step->time - j->flow.begin.time;
    close_leg(j, step);
    memcpy(j->end_fields + sizeof(uint32_t), &duration, sizeof duration);
    const struct shape *shape = j->profile->traces.flows.end_shapes.at[step->shape->id - 1];
    j->flow.end = (struct traced){shape,      step->pid,     step->tid,
                                  step->time, j->end_fields, sizeof j->end_fields};
}

static void leave_open(struct joining *j)
{
    const struct ownperf_profile *p = j->profile;
    struct flow_leg *leg = vec_last(&j->legs);
    uint64_t end = profile_elapsed(p, span_latest_end(p, &j->flow.begin));
    j->flow.is_surely_open = !p->traces.lost && !p->traces.overwritten;
    if (j->flow.is_surely_open && end > leg->start)
        leg->duration = end - leg->start;
}

/* Join the steps of the flow that begins with `first`. */
static int join(struct joining *j, const struct flow_step *first)
{
    const struct flows *f = &j->profile->traces.flows;
    j->flow = (struct flow){traced_of(f, first)};
    j->legs.count = 0;
    int err = open_leg(j, first, LEG_ON_THREAD);
    for (const struct flow_step *step = first + 1; !err; step++) {
        if (step == f->steps.at + f->steps.count || compare_identities(first, step)) {
            leave_open(j);
            break;
        }
        enum phase phase = step->shape->phase;
        if (phase == PHASE_FLOW_BEGIN) /* the ID is used again, so this one is over */
            break;
        if (phase == PHASE_FLOW_END) {
            end_flow(j, step);
            break;
        }
        if (phase == PHASE_HAND_OVER) {
            err = hand_over(j, step);
        } else {
            close_leg(j, step);
            err = open_leg(j, step, LEG_ON_THREAD);
        }
    }
    j->flow.legs = j->legs.at;
    j->flow.leg_count = j->legs.count;
    return err;
}

static bool is_kept(const struct joining *j)
{
    const struct ownperf_profile *p = j->profile;
    vec_each (leg, &j->legs) {
        struct traced place = {.pid = j->flow.begin.pid,
                               .tid = p->tasks.threads.at[leg->thread].tid};
        uint64_t start = p->begin + leg->start;
        /* What a thread does after a hand-over is no longer for this flow, nor are its labels. */
        if (leg->kind != LEG_ON_THREAD && p->labels.filtered)
            continue;
        if (span_filter_keeps(p, &place, start, start + leg->duration))
            return true;
    }
    return false;
}

int flows_play(const struct ownperf_profile *p,
               int (*visit)(void *context, const struct flow *flow), void *context)
{
    struct joining j = {p};
    int err = 0;
    vec_each (step, &p->traces.flows.steps) {
        if (step->shape->phase != PHASE_FLOW_BEGIN)
            continue;
        err = join(&j, step);
        if (!err && is_kept(&j))
            err = visit(context, &j.flow);
        if (err)
            break;
    }
    vec_free(&j.legs);
    return err;
}

void flows_free(struct flows *f)
{
    vec_each (shape, &f->end_shapes)
        free(*shape);
    vec_free(&f->end_shapes);
    vec_free(&f->steps);
    vec_free(&f->fields);
}
