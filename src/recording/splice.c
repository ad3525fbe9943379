#include "recording/splice.h"

#include <libdeflate.h>

#include "base/error.h"
#include "recording/format.h"

static int pass_on(struct splice *s, const struct event *event)
{
    return s->to->accept(s->to, event);
}

static int begin_piece(struct splice *s, const struct event *event)
{
    s->piece_begin = event->time;
    memcpy(s->earlier, s->defined, sizeof s->earlier);
    s->calls.count = 0;
    s->earlier_system = s->system;
    for (size_t i = 0; i < s->cpu.size; i++) {
        const struct map_slot *slot = &s->cpu.slots[i];
        if (slot->value && map_put(&s->earlier_cpu, slot->key, slot->value))
            return -ENOMEM;
    }
    if (s->has_begun)
        return 0;
    s->has_begun = true;
    return pass_on(s, event);
}

/* What still holds is repeated at the very time at which a piece begins. */
static int pass_unless_repeated(struct splice *s, const struct event *event)
{
    if (vec_reserve(&s->scratch, EVENT_MAX))
        return -ENOMEM;
    struct event timeless = *event;
    timeless.time = 0;
    size_t size = event_encode(&timeless, s->scratch.at);
    uint64_t key = map_pair(event_pid(event), libdeflate_crc32(0, s->scratch.at, size));
    uint64_t first_seen = map_get(&s->repeatable, key);
    if (first_seen && first_seen - 1 < s->piece_begin && event->time == s->piece_begin)
        return 0;
    if (!first_seen && map_put(&s->repeatable, key, s->piece_begin + 1))
        return -ENOMEM;
    return pass_on(s, event);
}

static int add_earlier_time(struct splice *s, struct event *event)
{
    uint32_t pid = event->cpu_time.pid;
    event->cpu_time.total += map_get(&s->earlier_cpu, pid);
    if (!pid)
        s->system = event->cpu_time.system += s->earlier_system;
    if (event->cpu_time.total && map_put(&s->cpu, pid, event->cpu_time.total))
        return -ENOMEM;
    return pass_on(s, event);
}

static int define_call(struct splice *s, struct event *event)
{
    if (event->syscall_name.id != s->calls.count + 1)
        return -EBADMSG;
    const char *name = intern(&s->call_texts, event->syscall_name.name);
    const char *parameters = intern(&s->call_texts, event->syscall_name.parameters);
    if (!name || !parameters)
        return fail_memory();
    uint64_t key = map_pair(intern_number(name), intern_number(parameters));
    uint32_t known = map_get(&s->call_by_texts, key);
    if (known)
        return vec_push(&s->calls, known);

    uint32_t number = event->syscall_name.id = s->call_by_texts.count + 1;
    if (map_put(&s->call_by_texts, key, number) || vec_push(&s->calls, number))
        return -ENOMEM;
    return pass_on(s, event);
}

/* 0 stands for none, and stays. A number that was never defined stays undefined. */
static uint32_t renumbered(const struct splice *s, enum numbered what, uint32_t number)
{
    if (!number)
        return 0;
    if (what == NUMBERED_SYSCALL)
        return number <= s->calls.count ? s->calls.at[number - 1] : UINT32_MAX;
    return number < UINT32_MAX - s->earlier[what] ? s->earlier[what] + number : UINT32_MAX;
}

static int renumber_stack(struct splice *s, struct event *event)
{
    struct id_list *frames = &event->stack.frames;
    if (vec_reserve(&s->scratch, frames->count * sizeof(uint32_t)))
        return -ENOMEM;
    uint32_t *ids = memcpy(s->scratch.at, frames->ids, frames->count * sizeof(uint32_t));
    for (size_t i = 0; i < frames->count; i++)
        ids[i] = renumbered(s, NUMBERED_FRAME, ids[i]);
    frames->ids = ids;
    event->stack.parent = renumbered(s, NUMBERED_STACK, event->stack.parent);
    return 0;
}

static int renumber(struct splice *s, struct event *event)
{
    const struct event_role *role = &event_roles[event->kind];
    const struct reference all[] = {role->subject, role->uses[0], role->uses[1]};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        if (all[i].what) {
            uint32_t *number = event_number(event, all[i].offset);
            *number = renumbered(s, all[i].what, *number);
        }
    if (role->role == ROLE_DEFINES)
        s->defined[role->subject.what] = *event_number(event, role->subject.offset);
    if (event->kind == EVENT_STACK && renumber_stack(s, event))
        return -ENOMEM;
    return role->role == ROLE_STANDS ? pass_unless_repeated(s, event) : pass_on(s, event);
}

int splice_accept(struct consumer *self, const struct event *given)
{
    struct splice *s = (struct splice *)self;
    struct event event = *given;
    switch (event.kind) {
    case EVENT_BEGIN:
        return begin_piece(s, &event);
    case EVENT_END:
        return s->is_last_piece ? pass_on(s, &event) : 0;
    case EVENT_CPU_TIME:
        return add_earlier_time(s, &event);
    case EVENT_SYSCALL_NAME:
        return define_call(s, &event);
    case EVENT_EXIT:
        map_remove(&s->earlier_cpu, event.exit.pid);
        map_remove(&s->cpu, event.exit.pid);
        return pass_on(s, &event);
    default:
        return renumber(s, &event);
    }
}

void splice_free(struct splice *s)
{
    map_free(&s->repeatable);
    intern_free(&s->call_texts);
    map_free(&s->call_by_texts);
    vec_free(&s->calls);
    map_free(&s->earlier_cpu);
    map_free(&s->cpu);
    vec_free(&s->scratch);
}
