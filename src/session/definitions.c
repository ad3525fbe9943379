#include "session/definitions.h"

static union definition *find(const struct definitions *d, enum numbered what, uint32_t number)
{
    const struct defined *of = &d->of[what];
    uint32_t index = number - of->forgotten - 1;
    return index < of->all.count ? &of->all.at[index] : NULL;
}

/* These are few, and are defined only once. */
static bool is_lasting(enum numbered what)
{
    return what == NUMBERED_SYSCALL;
}

static int add_stacks(struct definitions *d, const struct event *e)
{
    struct defined *of = &d->of[NUMBERED_STACK];
    const struct id_list *frames = &e->stack.frames;
    int err = vec_reserve(&of->all, of->all.count + frames->count);
    for (uint32_t i = 0, parent = e->stack.parent; !err && i < frames->count; i++) {
        union definition *stack = &of->all.at[of->all.count++];
        stack->parent = parent;
        memcpy(&stack->frame, (const uint32_t *)frames->ids + i, sizeof stack->frame);
        parent = of->forgotten + of->all.count;
    }
    return err;
}

int definitions_add(struct definitions *d, const struct event *event)
{
    const struct event_role *role = &event_roles[event->kind];
    enum numbered what = role->subject.what;
    if (what == NUMBERED_STACK)
        return add_stacks(d, event);

    uint32_t offset = d->log.bytes.count;
    if (role->role == ROLE_DEFINES) {
        int err = event_log_add(&d->log, event);
        return err ?: vec_push(&d->of[what].all, (union definition){.offset = offset});
    }
    union definition *subject = find(d, what, *event_number(event, role->subject.offset));
    int err = subject ? event_log_add(&d->log, event) : 0;
    if (subject && !err)
        subject->amended = offset;
    return err;
}

int definitions_skip(struct definitions *d, const struct event *event)
{
    const struct event_role *role = &event_roles[event->kind];
    if (is_lasting(role->subject.what))
        return definitions_add(d, event);
    if (role->role == ROLE_DEFINES)
        d->of[role->subject.what].forgotten = *event_number(event, role->subject.offset);
    return 0;
}

struct translation {
    struct definitions *definitions;
    struct numbering *numbering;
    struct output *out;
};

static uint32_t own_number(const struct translation *t, enum numbered what, uint32_t number)
{
    uint32_t index = number - t->definitions->of[what].forgotten - 1;
    return index < t->numbering->own[what].count ? t->numbering->own[what].at[index] : 0;
}

static uint32_t next_number(const struct translation *t, enum numbered what, uint32_t number)
{
    const struct defined *of = &t->definitions->of[what];
    __auto_type own = &t->numbering->own[what];
    uint32_t next = ++t->numbering->counts[what];
    if (output_failed(t->out, vec_reserve(own, of->all.count)))
        return next;
    while (own->count < of->all.count)
        own->at[own->count++] = 0;
    return own->at[number - of->forgotten - 1] = next;
}

void numbering_forget(struct numbering *numbering)
{
    for (int what = 0; what < NUMBERED_KINDS; what++)
        vec_free(&numbering->own[what]);
}

static uint32_t translate(const struct translation *t, enum numbered what, uint32_t number);

// NOLINTBEGIN(misc-no-recursion): from a stack down to a module, four deep
static bool translate_uses(const struct translation *t, struct event *event)
{
    const struct reference *uses = event_roles[event->kind].uses;
    for (const struct reference *use = uses; use < uses + 2 && use->what; use++) {
        uint32_t *number = event_number(event, use->offset);
        if (*number && !(*number = translate(t, use->what, *number)))
            return false;
    }
    return true;
}

static uint32_t define_stack(const struct translation *t, uint32_t number)
{
    struct definitions *d = t->definitions;
    uint32_t *end = d->path + STACK_FRAMES_MAX, *first = end, parent = 0;
    for (const union definition *stack; number && !(parent = own_number(t, NUMBERED_STACK, number));
         number = stack->parent) {
        if (first == d->path || !(stack = find(d, NUMBERED_STACK, number)) ||
            !translate(t, NUMBERED_FRAME, stack->frame))
            return 0;
        *--first = number;
    }

    uint32_t own = 0;
    for (uint32_t *step = first; step < end; step++) {
        own = next_number(t, NUMBERED_STACK, *step);
        *step = own_number(t, NUMBERED_FRAME, find(d, NUMBERED_STACK, *step)->frame);
    }
    EMIT(t->out, EVENT_STACK, .stack = {own, parent, {end - first, first}});
    return own;
}

static uint32_t define(const struct translation *t, enum numbered what, uint32_t number)
{
    const union definition *definition = find(t->definitions, what, number);
    if (!definition)
        return 0;
    struct event event = event_log_at(&t->definitions->log, definition->offset);
    if (!translate_uses(t, &event))
        return 0;
    uint32_t own = next_number(t, what, number);
    *event_number(&event, event_roles[event.kind].subject.offset) = own;
    output_emit(t->out, &event);

    if (definition->amended) {
        event = event_log_at(&t->definitions->log, definition->amended);
        if (definitions_translate(t->definitions, t->numbering, t->out, &event))
            output_emit(t->out, &event);
    }
    return own;
}

static uint32_t translate(const struct translation *t, enum numbered what, uint32_t number)
{
    uint32_t own = own_number(t, what, number);
    if (own)
        return own;
    return what == NUMBERED_STACK ? define_stack(t, number) : define(t, what, number);
}

bool definitions_translate(struct definitions *d, struct numbering *numbering, struct output *out,
                           struct event *event)
{
    const struct translation t = {d, numbering, out};
    const struct reference *subject = &event_roles[event->kind].subject;
    if (subject->what) {
        uint32_t *number = event_number(event, subject->offset);
        if (!(*number = own_number(&t, subject->what, *number)))
            return false;
    }
    return translate_uses(&t, event);
}
// NOLINTEND(misc-no-recursion)

size_t definitions_bytes(const struct definitions *d)
{
    size_t bytes = d->log.bytes.count;
    for (int what = 0; what < NUMBERED_KINDS; what++)
        bytes += d->of[what].all.count * sizeof(union definition);
    return bytes;
}

void definitions_forget(struct definitions *d)
{
    struct event_log old = d->log;
    d->log = (struct event_log){0};
    for (int what = 0; what < NUMBERED_KINDS; what++) {
        struct defined *of = &d->of[what];
        size_t kept = 0;
        for (; is_lasting(what) && kept < of->all.count; kept++) {
            struct event event = event_log_at(&old, of->all.at[kept].offset);
            of->all.at[kept].offset = d->log.bytes.count;
            if (event_log_add(&d->log, &event))
                break;
        }
        if (kept < of->all.count) {
            of->forgotten += of->all.count;
            vec_free(&of->all);
        }
    }
    event_log_free(&old);
}

void definitions_free(struct definitions *d)
{
    event_log_free(&d->log);
    for (int what = 0; what < NUMBERED_KINDS; what++)
        vec_free(&d->of[what].all);
}
