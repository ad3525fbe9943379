/* Keeping the state that a process's journal describes: its generated code, its interpreted
 * functions, and which slot has each thread's labels. */
#include "collect/providers/runtime_api/runtime.h"

#define TID_UNKNOWN UINT32_MAX

enum {
    SLOTS_MAX = 1 << 16,
    RESTARTS_MAX = 2, /* in a row, so that a fast writer cannot hold up the collector */
};

/* Functions are never removed, so they stay valid whatever was missed. */
static void forget_code_and_slots(struct runtime *r)
{
    generated_clear(&r->code);
    map_free(&r->slot_by_tid);
    vec_free(&r->slot_taken_at);
}

void journal_free(struct runtime *r)
{
    forget_code_and_slots(r);
    for (size_t i = 0; i < r->functions.size; i++)
        free((void *)r->functions.slots[i].value);
    map_free(&r->functions);
}

static void on_code(struct runtime *r, struct cursor *in)
{
    struct code_record record = cursor_read(in, struct code_record);
    struct generated_code code = {record.range, record.header.time, .line_count = record.line_count,
                                  .step_count = record.step_count};
    code.lines = cursor_take(in, code.line_count * sizeof *code.lines);
    code.steps = cursor_take(in, code.step_count * sizeof *code.steps);
    code.name = cursor_string(in);
    code.file = cursor_string(in);
    if (!in->overrun)
        generated_add(&r->code, &code);
}

static int on_function(struct runtime *r, struct cursor *in)
{
    cursor_take(in, sizeof(struct record));
    uint32_t number = cursor_read(in, uint32_t);
    const char *name = cursor_string(in), *file = cursor_string(in);
    if (in->overrun || map_get(&r->functions, number))
        return 0;
    struct script_function *f = malloc(sizeof *f + strlen(name) + strlen(file) + 2);
    if (!f || map_put(&r->functions, number, (uintptr_t)f)) {
        free(f);
        return fail_memory();
    }
    f->number = 0;
    f->file = strcpy(stpcpy(f->name, name) + 1, file);
    return 0;
}

static int on_slot(struct runtime *r, struct cursor *in)
{
    struct slot_record record = cursor_read(in, struct slot_record);
    map_remove(&r->slot_by_tid, record.tid);
    if (!record.slot || record.slot >= SLOTS_MAX)
        return 0;
    int err = vec_reserve(&r->slot_taken_at, record.slot + 1);
    if (err)
        return err;
    r->slot_taken_at.at[record.slot] = record.header.time;
    return map_put(&r->slot_by_tid, record.tid, record.slot);
}

static int apply(struct runtime *r, struct journal_item *item)
{
    struct cursor *in = &item->bytes;
    struct move_record move;
    switch (item->header.type) {
    case JOURNAL_CODE:
        on_code(r, in);
        return 0;
    case JOURNAL_MOVE:
        move = cursor_read(in, struct move_record);
        generated_move(&r->code, move.start, move.new_start, move.header.time);
        return 0;
    case JOURNAL_REMOVE:
        generated_remove(&r->code, cursor_read(in, struct remove_record).range, item->header.time);
        return 0;
    case JOURNAL_FUNCTION:
        return on_function(r, in);
    case JOURNAL_SLOT:
        return on_slot(r, in);
    default:
        return 0;
    }
}

void journal_advance(struct follower *self)
{
    struct runtime *r = (struct runtime *)self;
    struct output *out = &runtime_collector(r)->out;
    for (int restarts = 0; restarts < RESTARTS_MAX && !out->error;) {
        struct journal_item item;
        enum journal_result result = runtime_reader_next(r->reader, out->time, &item);
        if (result == JOURNAL_NOTHING)
            break;
        if (result == JOURNAL_RECORD) {
            output_failed(out, apply(r, &item));
            continue;
        }
        forget_code_and_slots(r);
        runtime_lose(r, LOST_CODE_EVENTS, item.missed);
        restarts++;
    }

    if (r->reader->corrupt && !r->has_reported_corruption) {
        EMIT(out, EVENT_UNSAMPLED,
             .unsampled = {self->process->pid, 0, "it overwrote the memory that names its code"});
        forget_code_and_slots(r);
        r->has_reported_corruption = true;
    }
}

uint32_t runtime_inner_tid(struct runtime *r, struct thread *thread)
{
    const uint32_t pid = thread->process->pid;
    if (r->reader->pid == pid || thread->tid >= ID_LIMIT)
        return thread->tid % ID_LIMIT;
    if (thread->tid == pid)
        return r->reader->pid;
    if (!thread->inner_tid)
        thread->inner_tid =
            SYSTEM_ASK(runtime_collector(r)->system, inner_id, thread->tid) ?: TID_UNKNOWN;
    return thread->inner_tid == TID_UNKNOWN ? 0 : thread->inner_tid;
}

/* Whether some labels belong to no thread whose inner ID we know. */
static bool has_unowned_slot(struct runtime *r)
{
    size_t owned = 0;
    struct thread *thread;
    LIST_FOREACH (thread, &r->follower.process->threads, link)
        owned += map_get(&r->slot_by_tid, runtime_inner_tid(r, thread)) != 0;
    return owned < r->slot_by_tid.count;
}

const char *journal_labels(struct follower *self, struct thread *thread)
{
    struct runtime *r = (struct runtime *)self;
    const uint64_t time = runtime_collector(r)->out.time;
    char *text = runtime_api_of(r)->labels;
    journal_advance(self);
    if (!r->slot_by_tid.count)
        return NULL;

    uint32_t tid = runtime_inner_tid(r, thread), slot = map_get(&r->slot_by_tid, tid);
    if (!tid && has_unowned_slot(r))
        runtime_lose(r, LOST_THREAD_LABELS, 1);
    if (!slot || r->slot_taken_at.at[slot] > time)
        return NULL;
    if (runtime_reader_labels(r->reader, slot, time, text))
        return *text ? text : NULL;
    runtime_lose(r, time < r->reader->labels_since ? LOST_EARLY_LABELS : LOST_LABELS, 1);
    return NULL;
}
