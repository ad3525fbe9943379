#include "sources/extensions.h"

#include "collect/providers/cpython/cpython.h"

static struct source *find_source(const struct source_set *set, unsigned extension)
{
    vec_each (source, &set->all)
        if ((*source)->type->extension && (*source)->type->extension->id == extension)
            return *source;
    return NULL;
}

static void report_program_end(void *context, struct process *process, bool by_exec)
{
    struct source_set *set = context;
    vec_each (source, &set->all) {
        const struct extension_type *type = (*source)->type->extension;
        if (type && type->program_ends)
            type->program_ends(*source, set->collector, process, by_exec);
    }
}

void extensions_begin(struct source_set *set, struct channel_control *control)
{
    vec_each (source, &set->all) {
        const struct extension_type *type = (*source)->type->extension;
        if (type && type->setting)
            control->extension_settings[type->id] = type->setting(*source);
    }
    set->collector->tasks.on_program_end = report_program_end;
    set->collector->tasks.on_program_end_context = set;
}

void extensions_take(struct source_set *set, struct process *process, const void *record,
                     size_t size, bool is_engine)
{
    struct collector *c = set->collector;
    struct message_record head;
    struct sample_record sample;
    if (size < sizeof head)
        return;
    memcpy(&head, record, sizeof head);
    struct source *source = find_source(set, head.message.extension);
    if (!source || !head.tid)
        return;

    uint32_t tid = process->pid - process->pid % ID_LIMIT + head.tid % ID_LIMIT;
    struct capture capture = {.thread = tasks_find_thread(&c->tasks, tid)};
    if (!capture.thread || capture.thread->process != process)
        capture.thread = tasks_thread(&c->tasks, process, tid);
    if (!capture.thread)
        return;

    if (size >= sizeof head + sizeof sample) {
        const uint8_t *at = (const uint8_t *)record + sizeof head;
        memcpy(&sample, at, sizeof sample);
        if (sample.stack_bytes > size - sizeof head - sizeof sample)
            return;
        capture.registers = sample.registers;
        capture.stack = (struct stack_copy){sample.registers[REGISTER_SP], at + sizeof sample,
                                            sample.stack_bytes};
        capture.python = cpython_accept_after(
            c, process, record, sizeof head + sizeof sample + sample.stack_bytes, size);
        sample.name[sizeof sample.name - 1] = '\0';
        if (is_engine && *sample.name)
            tasks_rename(&c->tasks, capture.thread, sample.name);
    }
    source->type->extension->take(source, c, &head.message, &capture);
}

void extensions_count_drops(struct source_set *set, uint32_t pid, struct segment *first)
{
    vec_each (source, &set->all) {
        const struct extension_type *type = (*source)->type->extension;
        for (unsigned kind = 0; type && kind < MESSAGE_KINDS; kind++) {
            _Atomic uint32_t *count = &first->dropped_messages[type->id][kind];
            if (*count)
                type->dropped(*source, set->collector, pid, kind, atomic_exchange(count, 0));
        }
    }
}
