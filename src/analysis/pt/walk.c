#include "analysis/pt/walk.h"

#include "base/error.h"

const char gap_split[] = "decoding began here", gap_start[] = "the trace had not begun",
           gap_end[] = "the trace had ended";
static const char gap_overflow[] = "the CPU's own buffer overflowed",
                  gap_no_psb[] = "no PSB packet had come yet, from which to decode",
                  gap_no_code[] = "the code is not in the recording, or changed while it was made",
                  gap_mismatch[] = "the trace is corrupt, or does not match the code";

enum {
    /* More blocks than any code runs without a packet. A wrong image can loop for ever. */
    DIRECT_MAX = 1 << 12,
    STRIDE = 1 << 14, /* branches between two checks of whether to give up */
};

bool gap_is_fault(const char *gap)
{
    return gap == gap_damaged || gap == gap_no_code || gap == gap_mismatch;
}

int walk_open(struct walk *w, const struct kernel_image *kernel, bool by_instruction)
{
    w->by_instruction = by_instruction;
    int err = blocks_open(&w->blocks, kernel);
    err = err ?: vec_reserve(&w->steps, 1);
    return err ?: vec_reserve(&w->tree.nodes, 1);
}

void walk_close(struct walk *w)
{
    blocks_close(&w->blocks);
    vec_free(&w->steps);
    vec_free(&w->tree.nodes);
}

static size_t items(const struct walk *w)
{
    return w->by_instruction ? w->steps.count : w->tree.nodes.count;
}

static void set_time(struct walk *w, uint64_t tsc)
{
    w->tree.now = tsc > w->tree.now ? tsc : w->tree.now;
}

/* The kernel is entered at the start of a function, and never resumes at one after a switch. */
static void begin_segment(struct walk *w, bool enabled)
{
    const struct block *b = w->block;
    const struct symbol *entry = symtab_find(&w->blocks.kernel->symbols.table, b->address, 0);
    bool entered = enabled && (w->in_user_mode || (entry && entry->start == b->address));
    const char *gap = w->last_gap ?: gap_start;
    w->segment = (struct segment){
        .begin_tsc = w->tree.now, .gap_before = entered ? NULL : gap, .first = items(w)};
    w->tree.instructions = 0;
    w->in_segment = true;
    w->in_user_mode = w->paused = false;
}

/* Of several gaps in a row, keep the one that best explains what is missing. */
static void note_gap(struct walk *w, const char *gap)
{
    if (!gap_is_fault(w->last_gap) && (gap != gap_end || w->last_gap != gap_no_psb))
        w->last_gap = gap;
}

static void end_segment(struct walk *w, const char *gap)
{
    struct segment *p = &w->segment;
    if (w->in_segment) {
        tree_unwind(&w->tree);
        p->end_tsc = w->tree.now;
        p->begin = pt_index_time(w->stream->index, p->begin_tsc);
        p->end = pt_index_time(w->stream->index, p->end_tsc);
        p->instructions = w->tree.instructions;
        p->count = items(w) - p->first;
        p->gap_after = gap;
        p->ends_off_cpu = w->paused;
        w->stopped = w->stopped || w->tree.out_of_memory || !w->on_segment(w, p);
        w->last_gap = NULL;
    }
    w->in_segment = false;
    w->in_user_mode = !gap;
    if (gap)
        note_gap(w, gap);
}

/* So many of the block's instructions have run. */
static inline void retire(struct walk *w, const struct block *b, size_t count)
{
    if (!w->by_instruction)
        tree_arrive(&w->tree, &b->function, b->address);
    else if (count && vec_push(&w->steps, (struct step){b, count}))
        w->tree.out_of_memory = true;
    w->tree.instructions += count;
    w->tree.transfer = count == b->count ? b->transfer : TRANSFER_JUMP;
}

/* The index of the block's instruction at this address, or -1. */
static int place_in(const struct block *b, uint64_t address)
{
    uint64_t at = b->address;
    int place = 0;
    while (at < address && place < b->count)
        at += b->sizes[place++];
    return at == address && (place < b->count || !place) ? place : -1;
}

/* Run to the address of an event. The trace has reported all branches before it, so only direct
 * ones lie on the way. */
static int run_up_to(struct walk *w, uint64_t address)
{
    for (int left = DIRECT_MAX; left && w->block; left--) {
        struct block *b = w->block;
        int place = place_in(b, address);
        if (place >= 0) {
            retire(w, b, place);
            return 0;
        }
        if (b->exit != EXIT_DIRECT)
            return b->exit == EXIT_NONE ? b->error : -pte_bad_query;
        retire(w, b, b->count);
        w->block = block_after(&w->blocks, b, 1);
    }
    return -pte_bad_query;
}

/* Run to where tracing stopped. The only filter is the privilege level, so that is a far branch. */
static int run_to_far_branch(struct walk *w)
{
    for (int left = DIRECT_MAX; left && w->block; left--) {
        struct block *b = w->block;
        bool far =
            b->kind == ptic_far_call || b->kind == ptic_far_return || b->kind == ptic_far_jump;
        if (!far && b->exit != EXIT_DIRECT)
            return b->exit == EXIT_NONE ? b->error : -pte_bad_query;
        retire(w, b, b->count);
        if (far)
            return 0;
        w->block = block_after(&w->blocks, b, 1);
    }
    return -pte_bad_query;
}

static int on_enabled(struct walk *w, const struct pt_event *e)
{
    uint64_t before = w->tree.now;
    if (w->block || e->ip_suppressed)
        return -pte_bad_context;
    w->block = blocks_find(&w->blocks, e->variant.enabled.ip);
    set_time(w, e->tsc);
    if (!w->in_segment) {
        w->tree.now = e->tsc; /* even if it goes back, so that a corrupt time does not last */
        begin_segment(w, true);
    } else if (!w->by_instruction) {
        tree_pause(&w->tree, before);
    }
    w->paused = false;
    return 0;
}

static int on_disabled(struct walk *w, const struct pt_event *e)
{
    bool pauses = e->type == ptev_async_disabled;
    int status = pauses ? run_up_to(w, e->variant.async_disabled.at) : run_to_far_branch(w);
    if (status < 0)
        return status;
    set_time(w, e->tsc);
    w->block = NULL;
    w->paused = pauses;
    if (!pauses)
        end_segment(w, NULL);
    return 0;
}

static int on_interrupt(struct walk *w, const struct pt_event *e)
{
    int status = e->ip_suppressed ? -pte_noip : run_up_to(w, e->variant.async_branch.from);
    if (status < 0)
        return status;
    set_time(w, e->tsc);
    w->block = blocks_find(&w->blocks, e->variant.async_branch.to);
    if (!w->by_instruction)
        tree_interrupt(&w->tree, e->variant.async_branch.from, &w->block->function);
    return 0;
}

/* Take up the trace in the middle of whatever the thread is doing. */
static void resume(struct walk *w, bool in_kernel, uint64_t address, uint64_t tsc)
{
    w->tree.now = tsc;
    w->block = in_kernel ? blocks_find(&w->blocks, address) : NULL;
    if (in_kernel)
        begin_segment(w, false);
}

static int on_event(struct walk *w, const struct pt_event *e)
{
    switch (e->type) {
    case ptev_enabled:
        return on_enabled(w, e);
    case ptev_disabled:
    case ptev_async_disabled:
        return on_disabled(w, e);
    case ptev_async_branch:
        return on_interrupt(w, e);
    case ptev_overflow:
        end_segment(w, gap_overflow);
        resume(w, !e->ip_suppressed, e->variant.overflow.ip, e->tsc);
        return 0;
    default: /* the rest do not change the flow */
        return 0;
    }
}

static int take_events(struct walk *w, int status)
{
    while (status >= 0 && status & pts_event_pending && !w->stopped) {
        struct pt_event event;
        if ((status = pt_qry_event(w->decoder, &event, sizeof event)) >= 0)
            status = on_event(w, &event) ?: status;
    }
    pt_qry_time(w->decoder, &w->ahead, NULL, NULL);
    return status;
}

/* Run up to the next branch that the trace must decide, and take it. */
static inline int take_branch(struct walk *w)
{
    struct block *b = w->block;
    for (int left = DIRECT_MAX; b->exit == EXIT_DIRECT && left; left--) {
        retire(w, b, b->count);
        w->block = b = block_after(&w->blocks, b, 1);
    }

    int taken = 0;
    uint64_t target = 0, ahead;
    int status = b->exit == EXIT_CONDITIONAL ? pt_qry_cond_branch(w->decoder, &taken)
                 : b->exit == EXIT_INDIRECT  ? pt_qry_indirect_branch(w->decoder, &target)
                 : b->exit == EXIT_NONE      ? b->error
                                             : -pte_bad_query;
    if (status < 0 || status & pts_ip_suppressed)
        return status < 0 ? status : -pte_noip;
    retire(w, b, b->count);
    w->block = b->exit == EXIT_CONDITIONAL ? block_after(&w->blocks, b, taken != 0)
                                           : block_after_indirect(&w->blocks, b, target);

    /* libipt reads ahead to the packet that it will need next, and gives the time of that one. So a
     * change of its time means that the packet before has now been used. */
    pt_qry_time(w->decoder, &ahead, NULL, NULL);
    if (b->exit == EXIT_INDIRECT || ahead != w->ahead)
        set_time(w, w->ahead);
    w->ahead = ahead;
    return status;
}

/* Returns the libipt error that ends it, or 0 if it was told to stop. */
static int follow(struct walk *w, int status)
{
    while ((status = take_events(w, status)) >= 0 && !w->stopped) {
        if (status & pts_eos)
            return -pte_eos;
        if (!w->block)
            return -pte_no_enable;
        for (int left = STRIDE; left && !(status = take_branch(w));)
            left--;
        w->stopped = w->segment.gap_before == gap_split &&
                     pt_index_time(w->stream->index, w->tree.now) > w->give_up_after;
    }
    return w->stopped ? 0 : status;
}

static void note_fault(struct walk *w, int status, uint64_t offset)
{
    /* An instruction that the end of the code cuts short is a bad one to libipt. */
    const struct block *b = w->block;
    bool no_code = b && b->exit == EXIT_NONE &&
                   !kernel_image_bytes(w->blocks.kernel, b->address, pt_max_insn_size);
    w->tree.out_of_memory |= status == -pte_nomem;
    w->fault = (struct trace_fault){offset, b ? b->address : 0};
    end_segment(w, no_code ? gap_no_code : gap_mismatch);
}

/* Decode from a point on. Returns where a fault was met, or else `end`. */
static uint64_t walk_bytes(struct walk *w, const struct pt_sync_point *point, uint64_t end)
{
    struct pt_config config = pt_stream_config(w->stream, point->offset, end);
    if (!(w->decoder = pt_qry_alloc_decoder(&config))) {
        w->stopped = w->tree.out_of_memory = true;
        return end;
    }

    uint64_t address = 0, offset = 0;
    int status = pt_qry_sync_set(w->decoder, &address, 0);
    resume(w, status >= 0 && !(status & pts_ip_suppressed), address, point->tsc);
    status = follow(w, status < 0 ? status : status & ~pts_ip_suppressed);
    pt_qry_get_offset(w->decoder, &offset);
    pt_qry_free_decoder(w->decoder);
    if (!status || status == -pte_eos)
        return end;
    note_fault(w, status, point->offset + offset);
    return point->offset + (offset ?: 1);
}

/* The first point that is at or after this offset. */
static size_t point_from(const struct pt_stream *s, size_t point, uint64_t offset)
{
    while (point < s->points.count && s->points.at[point].offset < offset)
        point++;
    return point;
}

int walk_stream(struct walk *w, const struct pt_stream *s, size_t points)
{
    size_t point = points ? points - 1 : 0, run = points ? s->points.at[point].run : 0;
    w->stream = s;
    w->stopped = w->in_segment = w->in_user_mode = false;
    w->fault = (struct trace_fault){0};
    w->last_gap = points ? gap_split : gap_start;
    tree_unwind(&w->tree);
    walk_forget(w);

    for (bool inside = points; !w->stopped && run < s->runs.count; run++, inside = false) {
        const struct pt_run *r = &s->runs.at[run];
        if (!inside && r->begin < r->end &&
            (point == s->points.count || s->points.at[point].offset > r->begin))
            note_gap(w, gap_no_psb);
        while (!w->stopped && point < s->points.count && s->points.at[point].run == run)
            point = point_from(s, point + 1, walk_bytes(w, &s->points.at[point], r->end));
        end_segment(w, r->gap_after ?: gap_end);
    }
    return w->tree.out_of_memory ? fail_memory() : 0;
}
