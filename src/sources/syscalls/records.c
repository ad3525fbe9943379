/* Reading the rings of system calls. */
#include "sources/syscalls/source.h"

enum {
    PREFETCH_BYTES = 1024
};

/* What raw_syscalls write, as a sample has it: after a 32-bit size, and so not aligned. */
struct __attribute__((packed)) raw_call {
    uint32_t size;
    uint16_t tracepoint;
    uint8_t common_fields[6];
    int64_t number;
    uint64_t words[];
};

static bool was_full(const struct syscall_source *s, const struct perf_ring *ring, uint64_t tail)
{
    return tail + ring->size - ring->head < s->record_max;
}

void call_ring_refresh(struct call_ring *r)
{
    const struct syscall_source *s = r->source;
    struct perf_ring *ring = r->ring;
    perf_ring_consume(ring, 0);
    /* Whatever the kernel drops for the old tail, it drops at the head that is read next. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    ring->head = perf_ring_head(ring);
    if (was_full(s, ring, r->published) || was_full(s, ring, ring->tail))
        r->full_at = ring->head;
    r->published = ring->tail;
}

void syscalls_report_lost(struct syscall_source *s, struct collector *c, uint64_t count)
{
    s->lost += count;
    EMIT(&c->out, EVENT_LOST,
         .lost = {s->source.request->options.flags & OWNPERF_RECORDING_SYSCALL_STACKS
                      ? "calls came faster than their stacks could be taken: choose fewer with "
                        "--syscalls=LIST, or lower --stack-size"
                      : "a ring filled up before ownperf got a CPU: choose fewer calls with "
                        "--syscalls=LIST, or raise `ulimit -l`",
                  count, LOSS_OF_SYSCALLS});
}

static bool is_traced(const struct syscall_source *s, const struct thread *thread)
{
    return !source_is_own_thread(&s->source, thread) && source_wants_thread(&s->source, thread);
}

/* By where its vDSO lies, since a return comes without the registers that would tell. */
static bool is_32_bit(struct process *process)
{
    process->saw_unknown_code |= !process->code.mappings.count;
    vec_each (m, &process->code.mappings) {
        if (m->start > UINT32_MAX)
            break;
        if (m->origin && m->origin->path[0] == '[')
            return true;
    }
    return false;
}

static void on_enter(struct syscall_source *s, struct collector *c, const struct call_place *place,
                     struct thread *thread, const struct raw_call *raw, struct cursor *in)
{
    struct calls *calls = &s->calls;
    uint64_t arguments[SYSCALL_ARGUMENTS], registers[REGISTER_COUNT];
    if (raw->size < 16 + sizeof arguments)
        return;
    memcpy(arguments, (const char *)raw + sizeof *raw, sizeof arguments);
    bool compat = is_32_bit(thread->process);
    bool is_int80 = !compat && int80_is_entry(&s->int80, *in,
                                              s->attrs[CALL_ENTERS].sample_regs_user, arguments);
    output_failed(&c->out, int80_note_entry(&s->int80, place->tid, raw->number, is_int80));
    uint32_t id = syscall_id(raw->number, compat || is_int80), stack = 0;
    if (!calls->choice.chosen[id] || !is_traced(s, thread))
        return;
    for (size_t i = 0; is_int80 && i < SYSCALL_ARGUMENTS; i++)
        arguments[i] = (uint32_t)arguments[i];

    if (s->source.request->options.flags & OWNPERF_RECORDING_SYSCALL_STACKS) {
        struct capture capture = {thread};
        stack = perf_read_user(in, registers, &capture) ? collector_stack(c, &capture) : 0;
        if (c->unwound.unread_frame_end)
            stack_holes_fill(&s->holes, c, &capture);
    }
    calls_enter(calls, place, id, arguments, stack);
}

static void on_return(struct syscall_source *s, const struct call_place *place,
                      struct thread *thread, const struct raw_call *raw)
{
    struct calls *calls = &s->calls;
    int64_t result = (int64_t)raw->words[0];
    bool in_call = calls_in_call(calls, place);
    bool compat = is_32_bit(thread->process) ||
                  int80_is_return(&s->int80, place->tid, raw->number, !result && !in_call);
    /* A 32-bit program's result may come without its sign. */
    if (compat)
        result = (uint32_t)result > (uint32_t)-4096 ? (int32_t)result : (int64_t)(uint32_t)result;
    if (in_call || is_traced(s, thread))
        calls_return(calls, place, syscall_id(raw->number, compat), result);
}

static void on_tracepoint(struct syscall_source *s, struct collector *c,
                          const struct call_place *place, struct cursor *in)
{
    const struct raw_call *raw = (const void *)in->at;
    cursor_take(in, cursor_read(in, uint32_t));
    struct thread *thread = perf_thread_of(&s->source, c, place->pid, place->tid);
    if (in->overrun || raw->size < 24 || !thread)
        return;
    if (raw->tracepoint == s->calls.tracefs.enter_id)
        on_enter(s, c, place, thread, raw, in);
    else
        on_return(s, place, thread, raw);
}

static void on_kernel_stack(struct syscall_source *s, struct collector *c,
                            const struct call_place *place, uint64_t weight, struct cursor *in)
{
    struct capture capture = {.kernel_count = cursor_read(in, uint64_t)};
    capture.kernel = cursor_take(in, capture.kernel_count * sizeof(uint64_t));
    if (!in->overrun && calls_in_call(&s->calls, place))
        calls_sample(&s->calls, place, collector_kernel_stack(c, &capture), weight);
}

static void on_sample(struct syscall_source *s, struct collector *c, const struct call_place *place,
                      const struct record_id *who, struct cursor *in)
{
    uint64_t event = who->id ? map_get(&s->event_by_id, who->id) - 1 : CALL_ENTERS;
    if (event >= CALL_EVENTS || (target_was_running(&s->source.request->target) &&
                                 perf_is_duplicate(&s->duplicates, c, who, place->cpu, event)))
        return;
    if (event == CALL_ENTERS || event == CALL_RETURNS)
        on_tracepoint(s, c, place, in);
    else
        on_kernel_stack(s, c, place, event == KERNEL_RUNS ? s->attrs[event].sample_period : 0, in);
}

static void on_throttle(struct syscall_source *s, struct collector *c)
{
    if (!s->throttled)
        EMIT(&c->out, EVENT_UNSAMPLED,
             .unsampled = {0, 0,
                           "the kernel paused the sampling of its stacks at times: lower "
                           "--kernel-trace-rate, or raise kernel.perf_event_max_sample_rate"});
    s->throttled = true;
}

/* Its `id` is 0 where the ring lacks them. */
static struct record_id read_id(const struct perf_ring *ring, bool of_sample, struct cursor *in)
{
    size_t size = perf_ring_id_size(ring);
    struct cursor tail = cursor_over(in->end - size, size), *from = of_sample ? in : &tail;
    struct record_id who = {0};
    cursor_copy(from, &who, offsetof(struct record_id, id));
    who.id = ring->lacks_ids ? 0 : cursor_read(from, uint64_t);
    return who;
}

static void dispatch(struct syscall_source *s, struct collector *c, const struct perf_ring *ring,
                     struct cursor in)
{
    struct perf_event_header header = cursor_read(&in, struct perf_event_header);
    struct record_id who = read_id(ring, header.type == PERF_RECORD_SAMPLE, &in);
    struct call_place place = {who.pid, who.tid, who.time, ring->cpu};
    if (header.type == PERF_RECORD_LOST) {
        cursor_take(&in, sizeof(uint64_t));
        syscalls_report_lost(s, c, cursor_read(&in, uint64_t));
    } else if (who.time < s->source.set->begin.time || who.time > s->end) {
        return;
    } else if (header.type == PERF_RECORD_SAMPLE) {
        on_sample(s, c, &place, &who, &in);
    } else if (header.type == PERF_RECORD_SWITCH) {
        calls_switch(&s->calls, &place, header.misc & PERF_RECORD_MISC_SWITCH_OUT);
        if (!perf_engine_writes_switches(s->source.set))
            perf_report_switch(&s->source, c, who.tid, ring->cpu, header.misc);
    } else if (header.type == PERF_RECORD_EXIT) {
        calls_thread_end(&s->calls, &place);
    } else if (header.type == PERF_RECORD_THROTTLE) {
        on_throttle(s, c);
    }
}

/* Anything dropped here came after the record just taken, so this is in time. */
static void look_for_loss(struct syscall_source *s, struct collector *c, struct call_ring *r)
{
    struct perf_ring *ring = r->ring;
    uint64_t until = 0;
    if (ring->tail == ring->head && ring->tail == r->full_at)
        call_ring_refresh(r);
    if (ring->tail == ring->head)
        until = ring->tail == r->full_at ? clock_now() : 0;
    else if (perf_ring_header(ring)->type == PERF_RECORD_LOST)
        until = perf_ring_next_time(ring);
    if (!until || r->gap_handled_at == ring->tail)
        return;
    r->gap_handled_at = ring->tail;
    calls_note_gap(&s->calls, ring->cpu, until);
    SOURCES_NOTIFY(s->source.set, records_lost, c);
}

uint64_t call_ring_take(struct record_queue *queue, struct collector *c)
{
    struct call_ring *r = (struct call_ring *)queue;
    struct syscall_source *s = r->source;
    struct perf_ring *ring = r->ring;
    size_t size = perf_ring_header(ring)->size;
    /* Another CPU wrote it, and the stream is broken up by pages. */
    if (ring->head - ring->tail > size + PREFETCH_BYTES)
        __builtin_prefetch(perf_ring_word(ring, size + PREFETCH_BYTES));
    if (perf_ring_header(ring)->type == PERF_RECORD_LOST)
        look_for_loss(s, c, r);
    dispatch(s, c, ring, cursor_over(perf_ring_record(ring, size, s->rings.scratch), size));
    /* The tail shares a cache line with the head, which the program writes at every call. */
    ring->tail += size;
    if (ring->tail - r->published >= ring->size / 16)
        call_ring_refresh(r);
    look_for_loss(s, c, r);
    return perf_ring_next_time(ring);
}
