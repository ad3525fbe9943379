/* There is a line for each function or instruction, and printf() would cost more than decoding. So
 * those lines are put together by hand. The kernel's names need no escapes: see image.h. */
#include "output/pt/print.h"

#include <inttypes.h>
#include <sys/param.h>

#include "base/scope.h"
#include "output/syscall_text.h"

#define OUTSIDE "[outside a call]"

static const char *const states[] = {"whole", "partial", "untraced"};

struct printer {
    struct json_writer *json;
    struct text_buffer *text; /* the writer's */
    const struct decode_plan *plan;
    const struct decoded_call *decoded;
    bool timeline_has_calls;
    uint64_t start, end; /* of the call */
    uint64_t origin;     /* what times count from */
};

struct instruction {
    uint64_t address;
    uint8_t size, kind;
    const struct tree_function *function;
};

struct format {
    void (*head)(struct printer *p);
    void (*functions)(struct printer *p, const struct segment *segment);
    void (*instruction)(struct printer *p, const struct instruction *i);
    void (*gap)(struct printer *p, const char *cause, uint64_t time);
    void (*foot)(struct printer *p);
};

/* From the trace's time to nanoseconds after an origin, within one segment. */
struct time_scale {
    uint64_t tsc, time, rate;
};

static uint64_t time_since(uint64_t time, uint64_t origin)
{
    return time > origin ? time - origin : 0;
}

static struct time_scale time_scale_of(const struct segment *p, uint64_t origin)
{
    uint64_t ticks = p->end_tsc - p->begin_tsc;
    return (struct time_scale){
        p->begin_tsc, time_since(p->begin, origin),
        ticks ? ((unsigned __int128)time_since(p->end, p->begin) << 32) / ticks : 0};
}

static inline uint64_t scale_time(struct time_scale r, uint64_t tsc)
{
    return r.time + (uint64_t)((unsigned __int128)(tsc - r.tsc) * r.rate >> 32);
}

static const char *kind_of(const struct instruction *i)
{
    static const char *const kinds[] = {[ptic_call] = "call",
                                        [ptic_return] = "return",
                                        [ptic_jump] = "jump",
                                        [ptic_cond_jump] = "branch",
                                        [ptic_far_call] = "far-call",
                                        [ptic_far_jump] = "far-jump",
                                        [ptic_far_return] = "far-return"};
    return i->kind < COUNT_OF(kinds) && kinds[i->kind] ? kinds[i->kind] : "";
}

static char *put_code(char *at, const struct printer *p, const struct instruction *i)
{
    const uint8_t *bytes = kernel_image_bytes(&p->plan->kernel, i->address, i->size);
    for (size_t n = 0; bytes && n < i->size; n++)
        at = put_hexadecimal(at, bytes[n], 2);
    return at;
}

static const char *describe(const struct printer *p, char text[SYSCALL_TEXT_MAX])
{
    return p->decoded->call ? syscall_format(p->plan->profile, p->decoded->call, text) : OUTSIDE;
}

static const char *name_of(const struct printer *p)
{
    return p->decoded->call ? syscall_name(p->plan->profile, p->decoded->call) : OUTSIDE;
}

/* Text. */

static void text_head(struct printer *p)
{
    const struct decoded_call *s = p->decoded;
    char call[SYSCALL_TEXT_MAX], *at = text_reserve(p->text);
    uint64_t start = time_since(p->start, p->plan->profile->begin);
    p->origin = s->count ? s->segments->begin : p->start;
    at += sprintf(at, "%" PRIu64 ".%06u s  %.32s %u  %s  ", start / 1000000000,
                  (unsigned)(start / 1000 % 1000000), s->thread->name, s->thread->tid,
                  describe(p, call));
    at = stpcpy(put_literal(put_as_microseconds(at, p->end - p->start), " us  "), states[s->state]);
    if (s->cause)
        at += sprintf(at, " (%.200s)", s->cause);
    if (s->state != CALL_UNTRACED)
        at = put_literal(put_decimal(put_literal(at, ", "), s->instructions), " instructions");
    text_commit(p->text, put_literal(at, "\n"));
}

static void text_functions(struct printer *p, const struct segment *segment)
{
    struct time_scale scale = time_scale_of(segment, p->origin);
    const struct tree_node *node = p->decoded->functions + segment->first;
    for (size_t left = segment->count; left; left--, node++) {
        uint64_t start = scale_time(scale, node->start);
        char *at = put_time_column(text_reserve(p->text), start);
        at = put_time_column(at, scale_time(scale, node->end) - start);
        at = put_decimal_column(at, node->instructions);
        memset(at, ' ', 32);
        if (node->depth > 15)
            memset(at, ' ', 2 + 2 * node->depth);
        at = mempcpy(at + 2 + 2 * node->depth, node->name, node->length);
        if (node->interrupt)
            at = put_literal(at, " [interrupt]");
        text_commit(p->text, put_literal(at, "\n"));
    }
}

static void text_instruction(struct printer *p, const struct instruction *i)
{
    const struct tree_function *f = i->function;
    char *at = put_literal(
        put_hexadecimal(put_literal(text_reserve(p->text), "  "), i->address, 16), "  ");
    char *end = at + 22;
    memset(at, ' ', 32);
    at = put_code(at, p, i);
    at = mempcpy(at < end ? end : at + 2, f->name, f->length);
    at = put_hexadecimal(put_literal(at, "+0x"), i->address - f->start, 1);
    if (*kind_of(i))
        at = stpcpy(put_literal(at, "  "), kind_of(i));
    text_commit(p->text, put_literal(at, "\n"));
}

static void text_gap(struct printer *p, const char *cause, uint64_t time)
{
    (void)time;
    char *at = text_reserve(p->text);
    text_commit(p->text, at + sprintf(at, "  --- gap: %.2000s ---\n", cause));
}

static void text_foot(struct printer *p)
{
    text_commit(p->text, put_literal(text_reserve(p->text), "\n"));
}

/* JSON. */

static void json_head(struct printer *p)
{
    const struct decoded_call *s = p->decoded;
    struct json_writer *j = p->json;
    char call[SYSCALL_TEXT_MAX];
    json_newline(j);
    json_open_object(j, NULL);
    json_put_unsigned(j, "pid", s->thread->pid);
    json_put_unsigned(j, "tid", s->thread->tid);
    json_put_string(j, "thread", s->thread->name);
    json_put_string(j, "name", name_of(p));
    json_put_string(j, "call", describe(p, call));
    json_put_unsigned(j, "start_ns", time_since(p->start, p->origin));
    json_put_unsigned(j, "duration_ns", p->end - p->start);
    json_put_string(j, "state", states[s->state]);
    json_put_string(j, "cause", s->cause);
    json_put_unsigned(j, "instructions", s->instructions);
    json_open_array(j, "trace");
}

static void json_functions(struct printer *p, const struct segment *segment)
{
    struct time_scale scale = time_scale_of(segment, p->origin);
    const struct tree_node *node = p->decoded->functions + segment->first;
    for (size_t left = segment->count; left; left--, node++) {
        uint64_t start = scale_time(scale, node->start);
        char *at = mempcpy(put_literal(json_begin_line(p->json), "{\"function\":\""), node->name,
                           node->length);
        at = put_decimal(put_literal(at, "\",\"depth\":"), node->depth);
        at = put_decimal(put_literal(at, ",\"start_ns\":"), start);
        at =
            put_decimal(put_literal(at, ",\"duration_ns\":"), scale_time(scale, node->end) - start);
        at = put_decimal(put_literal(at, ",\"instructions\":"), node->instructions);
        text_commit(p->text, node->interrupt ? put_literal(at, ",\"interrupt\":true}")
                                             : put_literal(at, "}"));
    }
}

static void json_instruction(struct printer *p, const struct instruction *i)
{
    const struct tree_function *f = i->function;
    char *at =
        put_hexadecimal(put_literal(json_begin_line(p->json), "{\"address\":\"0x"), i->address, 1);
    at = put_code(put_literal(at, "\",\"bytes\":\""), p, i);
    at = mempcpy(put_literal(at, "\",\"function\":\""), f->name, f->length);
    at = put_decimal(put_literal(at, "\",\"offset\":"), i->address - f->start);
    at = stpcpy(put_literal(at, ",\"kind\":\""), *kind_of(i) ? kind_of(i) : "other");
    text_commit(p->text, put_literal(at, "\"}"));
}

static void json_gap(struct printer *p, const char *cause, uint64_t time)
{
    (void)time;
    json_newline(p->json);
    json_open_object(p->json, NULL);
    json_put_string(p->json, "gap", cause);
    json_close(p->json);
}

static void close_two_levels(struct printer *p)
{
    json_close(p->json);
    json_close(p->json);
}

/* The timeline. Its slices must nest, so times are held within the call's. */

static uint64_t clamp_to_call(const struct printer *p, uint64_t elapsed)
{
    uint64_t first = time_since(p->start, p->origin), last = time_since(p->end, p->origin);
    return MIN(MAX(elapsed, first), last);
}

static void open_timeline_event(struct printer *p, uint64_t elapsed)
{
    json_newline(p->json);
    json_open_object(p->json, NULL);
    json_put_unsigned(p->json, "pid", p->decoded->thread->pid);
    json_put_unsigned(p->json, "tid", p->decoded->thread->tid);
    json_put_microseconds(p->json, "ts", elapsed);
}

static void timeline_gap(struct printer *p, const char *cause, uint64_t time)
{
    struct json_writer *j = p->json;
    open_timeline_event(p, clamp_to_call(p, time_since(time, p->origin)));
    json_put_string(j, "ph", "i");
    json_put_string(j, "s", "t");
    json_put_string(j, "cat", "lost");
    json_open_string(j, "name");
    json_add_text(j, "kernel trace ");
    json_add_text(j, states[p->decoded->state]);
    json_close_string(j);
    json_open_object(j, "args");
    json_put_string(j, "cause", cause);
    close_two_levels(p);
}

static void timeline_head(struct printer *p)
{
    const struct decoded_call *s = p->decoded;
    struct json_writer *j = p->json;
    char call[SYSCALL_TEXT_MAX];
    if (!p->timeline_has_calls) {
        open_timeline_event(p, time_since(p->start, p->origin));
        json_put_microseconds(j, "dur", p->end - p->start);
        json_put_string(j, "ph", "X");
        json_put_string(j, "cat", "syscall");
        json_put_string(j, "name", name_of(p));
        json_open_object(j, "args");
        json_put_string(j, "call", describe(p, call));
        json_put_string(j, "state", states[s->state]);
        json_put_unsigned(j, "instructions", s->instructions);
        close_two_levels(p);
    }
    /* Otherwise the segments show their own gaps. */
    if (s->cause && (!s->count || (!s->segments->gap_before && !s->segments->gap_after)))
        timeline_gap(p, s->cause, p->start);
}

static void timeline_functions(struct printer *p, const struct segment *segment)
{
    struct time_scale scale = time_scale_of(segment, p->origin);
    const struct tree_node *node = p->decoded->functions + segment->first;
    for (size_t left = segment->count; left; left--, node++) {
        uint64_t start = clamp_to_call(p, scale_time(scale, node->start));
        uint64_t end = clamp_to_call(p, scale_time(scale, node->end));
        if (start == end)
            continue;
        char *at = put_decimal(put_literal(json_begin_line(p->json), "{\"pid\":"),
                               p->decoded->thread->pid);
        at = put_decimal(put_literal(at, ",\"tid\":"), p->decoded->thread->tid);
        at = put_as_microseconds(put_literal(at, ",\"ts\":"), start);
        at = put_as_microseconds(put_literal(at, ",\"dur\":"), end - start);
        at = mempcpy(put_literal(at, ",\"ph\":\"X\",\"cat\":\"kernel\",\"name\":\""), node->name,
                     node->length);
        at = put_decimal(put_literal(at, "\",\"args\":{\"instructions\":"), node->instructions);
        text_commit(p->text, put_literal(at, "}}"));
    }
}

static const struct format formats[] = {
    [OWNPERF_DECODE_TEXT] = {text_head, text_functions, text_instruction, text_gap, text_foot},
    [OWNPERF_DECODE_JSON] = {json_head, json_functions, json_instruction, json_gap,
                             close_two_levels},
    [OWNPERF_DECODE_TIMELINE] = {timeline_head, timeline_functions, NULL, timeline_gap, NULL},
};

static void print_steps(struct printer *p, const struct format *format,
                        const struct segment *segment)
{
    const struct step *step = p->decoded->steps + segment->first;
    for (size_t left = segment->count; left; left--, step++) {
        const struct block *b = step->block;
        struct instruction i = {.address = b->address, .function = &b->function};
        for (size_t n = 0; n < step->count; n++, i.address += i.size) {
            i.size = b->sizes[n];
            i.kind = n + 1 == b->count ? b->kind : ptic_other;
            format->instruction(p, &i);
        }
    }
}

void pt_print_call(struct json_writer *j, const struct decode_plan *plan,
                   const struct decoded_call *s, bool timeline_has_calls)
{
    const struct format *format = &formats[plan->options.format];
    struct printer p = {j, &j->text, plan, s, timeline_has_calls, .origin = plan->profile->begin};
    p.start = s->call ? s->call->start : s->segments->begin;
    p.end = s->call ? call_end(s->call) : p.start + time_since(s->segments->end, p.start);

    format->head(&p);
    for (size_t i = 0; i < s->count; i++) {
        const struct segment *segment = &s->segments[i];
        if (segment->gap_before && (!i || segment->gap_before != segment[-1].gap_after))
            format->gap(&p, segment->gap_before, segment->begin);
        if (plan->options.view == OWNPERF_DECODE_INSTRUCTIONS)
            print_steps(&p, format, segment);
        else
            format->functions(&p, segment);
        if (segment->gap_after && s->state != CALL_WHOLE)
            format->gap(&p, segment->gap_after, segment->end);
    }
    if (format->foot)
        format->foot(&p);
}
