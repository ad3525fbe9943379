#include "recording/format1.h"

#include <string.h>

int format1_field_count(unsigned kind)
{
    /* clang-format off */
    static const int8_t counts[] = {
        -1, 8, 0, 2, 3, 3, 2, 2, 2, 1, /* kinds 0 to 9 */
         3, 4, 4, 3, 3, 3, 4, 4, 6, 3,
         5, 0, 3, 5, 1, 2, 4, 4, 2, 5,
         3, 8, 4, 2, 8, 2, 5, 5, 3, 5,
         3, 6, 1, 1};
    /* clang-format on */
    return kind < sizeof counts ? counts[kind] : -1;
}

bool is_only_in_format1(unsigned kind)
{
    return kind == EVENT_WALL || kind == EVENT_TRACE_LOST || kind == EVENT_DETAIL_LOST ||
           kind == EVENT_SYSCALLS_LOST || kind == EVENT_PT_LOST;
}

static int pass_on(const struct format1_upgrade *u, const struct event *event)
{
    return u->to->accept(u->to, event);
}

static int note_function(struct format1_upgrade *u, const struct event_function *function)
{
    if (!function->module && !strcmp(function->name, OFF_CPU_NAME))
        return map_put(&u->marker_functions, function->id, RUN_BLOCKED);
    if (!function->module && !strcmp(function->name, PREEMPTED_NAME))
        return map_put(&u->marker_functions, function->id, RUN_PREEMPTED);
    return 0;
}

static int note_frame(struct format1_upgrade *u, const struct event_frame *frame)
{
    uint64_t state = map_get(&u->marker_functions, frame->function);
    return state ? map_put(&u->marker_frames, frame->id, state) : 0;
}

static int note_stack(struct format1_upgrade *u, const struct event_stack *stack)
{
    unsigned count = stack->frames.count;
    uint32_t state = count ? map_get(&u->marker_frames, id_list_at(&stack->frames, count - 1)) : 0;
    uint32_t parent = count > 1 ? stack->id - 1 : stack->parent;
    return state ? map_put(&u->marker_stacks, stack->id, map_pair(parent, state)) : 0;
}

/* Take the marker off its stack. It lasted as long as it weighs. */
static void upgrade_wait(const struct format1_upgrade *u, struct event_sample *wait)
{
    uint64_t marker = map_get(&u->marker_stacks, wait->stack);
    if (marker) {
        wait->stack = marker >> 32;
        wait->state = (uint8_t)marker;
    }
    wait->duration = wait->weight;
}

static struct event_lost upgraded_trace_loss(const struct event_trace_lost *old)
{
    uint8_t what = old->overwritten ? LOSS_BY_OVERWRITING : LOSS_OF_TRACED;
    return (struct event_lost){old->cause, old->count, what, old->pid, .tid = old->tid};
}

static struct event_lost upgraded_pt_loss(const struct event_pt_lost *old)
{
    return (struct event_lost){
        .cause = old->cause,
        .count = 1,
        .what = LOSS_OF_PT,
        .buffer = old->buffer,
        .from = old->from,
        .to = old->to,
        .shift_needed = old->shift_needed,
    };
}

int format1_accept(struct consumer *self, const struct event *old)
{
    struct format1_upgrade *u = (struct format1_upgrade *)self;
    struct event event = *old;
    int err = 0;
    switch (old->kind) {
    case EVENT_BEGIN:
        format1_free(u); /* each piece numbers its definitions afresh */
        event.begin.rules = (struct reading_rules){true, true, true};
        break;
    case EVENT_FUNCTION:
        err = note_function(u, &old->function);
        break;
    case EVENT_FRAME:
        err = note_frame(u, &old->frame);
        break;
    case EVENT_STACK:
        err = note_stack(u, &old->stack);
        break;
    case EVENT_SAMPLE:
        if (old->sample.measure == MEASURE_OFF_CPU)
            upgrade_wait(u, &event.sample);
        break;
    case EVENT_WALL:
        err = pass_on(u, &(struct event){EVENT_MEASURE, old->time, .measure = off_cpu_measure});
        event = (struct event){EVENT_MEASURE, old->time, .measure = wall_measure};
        break;
    case EVENT_TRACE_LOST:
        event =
            (struct event){EVENT_LOST, old->time, .lost = upgraded_trace_loss(&old->trace_lost)};
        break;
    case EVENT_PT_LOST:
        event = (struct event){EVENT_LOST, old->time, .lost = upgraded_pt_loss(&old->pt_lost)};
        break;
    default:
        break;
    }
    return err ?: pass_on(u, &event);
}

void format1_free(struct format1_upgrade *u)
{
    map_free(&u->marker_functions);
    map_free(&u->marker_frames);
    map_free(&u->marker_stacks);
}
