/* What a process's journal means: its code, its functions, and which thread has which labels. */
#include <stdio.h>

#include "base/scope.h"
#include "collect/providers/runtime.h"
#include "os/clock.h"

#define TID_UNKNOWN UINT32_MAX

enum {
    SLOTS_MAX = 1 << 16,
    RESTARTS_MAX = 2, /* in a row, so that a fast writer cannot hold up the collector */
};

static void forget_functions(struct runtime *r)
{
    for (size_t i = 0; i < r->functions.size; i++)
        free((void *)r->functions.slots[i].value);
    map_free(&r->functions);
    map_free(&r->frame_by_line);
}

/* Functions are never removed, so they hold whatever was missed. */
static void forget_what_changes(struct runtime *r)
{
    generated_clear(&r->code);
    map_free(&r->slot_by_tid);
    vec_free(&r->claimed);
}

/* Threads that are there already may have signed for nobody, and /proc forgets them as they end. */
static void learn_inner_tids(struct runtime *r)
{
    struct thread *thread;
    r->reader->mirror->wants_thread_markers = true;
    LIST_FOREACH (thread, &r->process->threads, link)
        told_tid(r, thread);
}

void told_replace(struct runtime *r, struct mirror_reader *reader)
{
    forget_what_changes(r);
    forget_functions(r);
    handed_free(&r->handed);
    handed_free(&r->incoming);
    mirror_reader_close(take_ptr(r->reader));
    r->reader = reader;
    r->gave_up = false;
    r->samples = reader && reader->created < r->collector->runtimes.earliest.time
                     ? reader->mirror->samples
                     : 0;
    r->collector->runtimes.due = 0;
    if (reader && reader->pid != r->process->pid && r->process->pid < PID_LIMIT)
        learn_inner_tids(r);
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
    struct told_function *f = malloc(sizeof *f + strlen(name) + strlen(file) + 2);
    if (!f || map_put(&r->functions, number, (uintptr_t)f)) {
        free(f);
        return fail_memory();
    }
    f->function = 0;
    f->file = strcpy(stpcpy(f->name, name) + 1, file);
    return 0;
}

static int on_slot(struct runtime *r, struct cursor *in)
{
    struct slot_record record = cursor_read(in, struct slot_record);
    map_remove(&r->slot_by_tid, record.tid);
    if (!record.slot || record.slot >= SLOTS_MAX)
        return 0;
    int err = vec_reserve(&r->claimed, record.slot + 1);
    if (err)
        return err;
    r->claimed.at[record.slot] = record.header.time;
    return map_put(&r->slot_by_tid, record.tid, record.slot);
}

static void apply(struct runtime *r, struct journal_item *item)
{
    struct output *out = &r->collector->out;
    struct cursor *in = &item->bytes;
    if (item->header.type == JOURNAL_CODE) {
        on_code(r, in);
    } else if (item->header.type == JOURNAL_MOVE) {
        struct move_record move = cursor_read(in, struct move_record);
        generated_move(&r->code, move.start, move.new_start, move.header.time);
    } else if (item->header.type == JOURNAL_REMOVE) {
        generated_remove(&r->code, cursor_read(in, struct remove_record).range, item->header.time);
    } else if (item->header.type == JOURNAL_FUNCTION) {
        output_failed(out, on_function(r, in));
    } else if (item->header.type == JOURNAL_SLOT) {
        output_failed(out, on_slot(r, in));
    }
}

static void give_up(struct runtime *r)
{
    EMIT(&r->collector->out, EVENT_UNSAMPLED,
         .unsampled = {r->process->pid, 0, "it overwrote the memory that names its code"});
    forget_what_changes(r);
    r->gave_up = true;
}

void told_advance(struct runtime *r)
{
    const struct output *out = &r->collector->out;
    struct journal_item item;
    enum journal_news news;
    for (int restarts = 0; restarts < RESTARTS_MAX && !out->error &&
                           (news = journal_next(r->reader, out->time, &item));) {
        if (news == JOURNAL_RECORD) {
            apply(r, &item);
            continue;
        }
        forget_what_changes(r);
        runtime_lose(r, LOST_CODE_EVENTS, item.missed);
        restarts++;
    }
    if (r->reader->corrupt && !r->gave_up)
        give_up(r);
}

bool runtime_take_sign(struct thread *thread, const struct code *code)
{
    if (code->offset < THREAD_MARKER_OFFSET ||
        strncmp(code->path, RUNTIME_FILE_PATH, strlen(RUNTIME_FILE_PATH)) != 0)
        return false;
    thread->inner_tid = (code->offset - THREAD_MARKER_OFFSET) / THREAD_MARKER_STEP;
    return true;
}

uint32_t told_tid(struct runtime *r, struct thread *thread)
{
    if (r->reader->pid == r->process->pid || thread->tid >= PID_LIMIT)
        return thread->tid % PID_LIMIT;
    if (thread->tid == r->process->pid)
        return r->reader->pid;
    if (!thread->inner_tid)
        thread->inner_tid = inner_id_if_alive(thread->tid) ?: TID_UNKNOWN;
    return thread->inner_tid == TID_UNKNOWN ? 0 : thread->inner_tid;
}

/* Whether some labels belong to no thread that we can name. */
static bool has_stray_slot(struct runtime *r)
{
    size_t owned = 0;
    struct thread *thread;
    LIST_FOREACH (thread, &r->process->threads, link)
        owned += map_get(&r->slot_by_tid, told_tid(r, thread)) != 0;
    return owned < r->slot_by_tid.count;
}

const char *runtime_labels(struct collector *c, struct thread *thread)
{
    struct runtime *r = thread->process->runtime;
    if (!r || !r->reader)
        return NULL;
    told_advance(r);
    if (!r->slot_by_tid.count)
        return NULL;
    uint32_t tid = told_tid(r, thread), slot = map_get(&r->slot_by_tid, tid);
    if (!tid && has_stray_slot(r))
        runtime_lose(r, LOST_THREAD_LABELS, 1);
    if (!slot || r->claimed.at[slot] > c->out.time)
        return NULL;
    if (labels_at(r->reader, slot, c->out.time, c->runtimes.labels))
        return *c->runtimes.labels ? c->runtimes.labels : NULL;
    runtime_lose(r, c->out.time < r->reader->watched_since ? LOST_EARLY_LABELS : LOST_LABELS, 1);
    return NULL;
}
