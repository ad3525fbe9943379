#include "output/pt/print.h"

#include <inttypes.h>

#include "base/scope.h"
#include "output/syscall_text.h"

#define OUTSIDE "[outside a call]"

static const char *const states[] = {"whole", "partial", "untraced"};

struct printer {
    struct text *text;
    const struct decode_plan *plan;
    const struct walk *walk;
    const struct shown *shown;
    uint64_t start, end; /* of the call */
    uint64_t origin;     /* what times count from */
    bool first;          /* in a JSON list */
};

struct instruction {
    uint64_t address;
    uint8_t size, kind;
    const struct tree_function *function;
};

struct format {
    void (*head)(struct printer *p);
    void (*functions)(struct printer *p, const struct piece *piece);
    void (*instruction)(struct printer *p, const struct instruction *i);
    void (*gap)(struct printer *p, const char *cause, uint64_t time);
    const char *foot;
};

/* From the trace's time to nanoseconds after an origin, within one piece. */
struct ruler {
    uint64_t tsc, time, rate;
};

static uint64_t after(uint64_t time, uint64_t origin)
{
    return time > origin ? time - origin : 0;
}

static struct ruler ruler_of(const struct piece *p, uint64_t origin)
{
    uint64_t ticks = p->end_tsc - p->begin_tsc;
    return (struct ruler){p->begin_tsc, after(p->begin, origin),
                          ticks ? ((unsigned __int128)after(p->end, p->begin) << 32) / ticks : 0};
}

static inline uint64_t measure(struct ruler r, uint64_t tsc)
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
        at = put_hex(at, bytes[n], 2);
    return at;
}

static const char *describe(const struct printer *p, char text[SYSCALL_TEXT_MAX])
{
    return p->shown->call ? syscall_format(p->plan->profile, p->shown->call, text) : OUTSIDE;
}

static const char *name_of(const struct printer *p)
{
    return p->shown->call ? syscall_name(p->plan->profile, p->shown->call) : OUTSIDE;
}

/* Text. */

static void text_head(struct printer *p)
{
    const struct shown *s = p->shown;
    char call[SYSCALL_TEXT_MAX], *at = text_line(p->text);
    uint64_t start = after(p->start, p->plan->profile->begin);
    p->origin = s->count ? s->pieces->begin : p->start;
    at += sprintf(at, "%" PRIu64 ".%06u s  %.32s %u  %s  ", start / 1000000000,
                  (unsigned)(start / 1000 % 1000000), s->subject->name, s->subject->tid,
                  describe(p, call));
    at = stpcpy(put(put_microseconds(at, p->end - p->start), " us  "), states[s->state]);
    if (s->cause)
        at += sprintf(at, " (%.200s)", s->cause);
    if (s->state != STATE_UNTRACED)
        at = put(put_number(put(at, ", "), s->instructions), " instructions");
    text_keep(p->text, put(at, "\n"));
}

static void text_functions(struct printer *p, const struct piece *piece)
{
    struct ruler ruler = ruler_of(piece, p->origin);
    const struct tree_node *node = p->walk->tree.nodes.at + piece->first;
    for (size_t left = piece->count; left; left--, node++) {
        uint64_t start = measure(ruler, node->start);
        char *at = put_microseconds_column(text_line(p->text), start);
        at = put_microseconds_column(at, measure(ruler, node->end) - start);
        at = put_number_column(at, node->instructions);
        memset(at, ' ', 32);
        if (node->depth > 15)
            memset(at, ' ', 2 + 2 * node->depth);
        at = mempcpy(at + 2 + 2 * node->depth, node->name, node->length);
        if (node->interrupt)
            at = put(at, " [interrupt]");
        text_keep(p->text, put(at, "\n"));
    }
}

static void text_instruction(struct printer *p, const struct instruction *i)
{
    const struct tree_function *f = i->function;
    char *at = put(put_hex(put(text_line(p->text), "  "), i->address, 16), "  ");
    char *end = at + 22;
    memset(at, ' ', 32);
    at = put_code(at, p, i);
    at = mempcpy(at < end ? end : at + 2, f->name, f->length);
    at = put_hex(put(at, "+0x"), i->address - f->start, 1);
    if (*kind_of(i))
        at = stpcpy(put(at, "  "), kind_of(i));
    text_keep(p->text, put(at, "\n"));
}

static void text_gap(struct printer *p, const char *cause, uint64_t time)
{
    (void)time;
    text_add(p->text, "  --- gap: %s ---\n", cause);
}

/* JSON. */

static char *json_item(struct printer *p)
{
    char *at = text_line(p->text);
    *at = ',';
    at += !p->first;
    p->first = false;
    return put(at, "\n{");
}

static void json_head(struct printer *p)
{
    const struct shown *s = p->shown;
    char call[SYSCALL_TEXT_MAX];
    text_add(p->text, ",\n{\"pid\":%u,\"tid\":%u,\"thread\":", s->subject->pid, s->subject->tid);
    text_add_quoted(p->text, s->subject->name);
    text_add(p->text,
             ",\"name\":\"%s\",\"call\":\"%s\",\"start_ns\":%" PRIu64 ",\"duration_ns\":%" PRIu64
             ",\"state\":\"%s\",\"cause\":",
             name_of(p), describe(p, call), after(p->start, p->origin), p->end - p->start,
             states[s->state]);
    if (s->cause)
        text_add_quoted(p->text, s->cause);
    text_add(p->text, "%s,\"instructions\":%" PRIu64 ",\"trace\":[", s->cause ? "" : "null",
             s->instructions);
}

static void json_functions(struct printer *p, const struct piece *piece)
{
    struct ruler ruler = ruler_of(piece, p->origin);
    const struct tree_node *node = p->walk->tree.nodes.at + piece->first;
    for (size_t left = piece->count; left; left--, node++) {
        uint64_t start = measure(ruler, node->start);
        char *at = mempcpy(put(json_item(p), "\"function\":\""), node->name, node->length);
        at = put_number(put(at, "\",\"depth\":"), node->depth);
        at = put_number(put(at, ",\"start_ns\":"), start);
        at = put_number(put(at, ",\"duration_ns\":"), measure(ruler, node->end) - start);
        at = put_number(put(at, ",\"instructions\":"), node->instructions);
        text_keep(p->text, node->interrupt ? put(at, ",\"interrupt\":true}") : put(at, "}"));
    }
}

static void json_instruction(struct printer *p, const struct instruction *i)
{
    const struct tree_function *f = i->function;
    char *at = put_hex(put(json_item(p), "\"address\":\"0x"), i->address, 1);
    at = put_code(put(at, "\",\"bytes\":\""), p, i);
    at = mempcpy(put(at, "\",\"function\":\""), f->name, f->length);
    at = put_number(put(at, "\",\"offset\":"), i->address - f->start);
    at = stpcpy(put(at, ",\"kind\":\""), *kind_of(i) ? kind_of(i) : "other");
    text_keep(p->text, put(at, "\"}"));
}

static void json_gap(struct printer *p, const char *cause, uint64_t time)
{
    (void)time;
    text_keep(p->text, put(json_item(p), "\"gap\":"));
    text_add_quoted(p->text, cause);
    text_keep(p->text, put(text_line(p->text), "}"));
}

/* The timeline. Its slices must nest, so times are held within the call's. */

static uint64_t within(const struct printer *p, uint64_t elapsed)
{
    uint64_t first = after(p->start, p->origin), last = after(p->end, p->origin);
    return elapsed < first ? first : elapsed > last ? last : elapsed;
}

static char *timeline_event(struct printer *p, uint64_t elapsed)
{
    char *at = put_number(put(text_line(p->text), ",\n{\"pid\":"), p->shown->subject->pid);
    at = put_number(put(at, ",\"tid\":"), p->shown->subject->tid);
    return put_microseconds(put(at, ",\"ts\":"), elapsed);
}

static void timeline_gap(struct printer *p, const char *cause, uint64_t time)
{
    char *at = timeline_event(p, within(p, after(time, p->origin)));
    at = put(at, ",\"ph\":\"i\",\"s\":\"t\",\"cat\":\"lost\",\"name\":\"kernel trace ");
    text_keep(p->text, put(stpcpy(at, states[p->shown->state]), "\",\"args\":{\"cause\":"));
    text_add_quoted(p->text, cause);
    text_add(p->text, "}}");
}

static void timeline_head(struct printer *p)
{
    const struct shown *s = p->shown;
    char call[SYSCALL_TEXT_MAX];
    if (!p->plan->calls_are_shown) {
        char *at = timeline_event(p, after(p->start, p->origin));
        text_keep(p->text, put_microseconds(put(at, ",\"dur\":"), p->end - p->start));
        text_add(p->text,
                 ",\"ph\":\"X\",\"cat\":\"syscall\",\"name\":\"%s\",\"args\":{\"call\":\"%s\","
                 "\"state\":\"%s\",\"instructions\":%" PRIu64 "}}",
                 name_of(p), describe(p, call), states[s->state], s->instructions);
    }
    /* Otherwise the pieces show their own gaps. */
    if (s->cause && (!s->count || (!s->pieces->lead && !s->pieces->cut)))
        timeline_gap(p, s->cause, p->start);
}

static void timeline_functions(struct printer *p, const struct piece *piece)
{
    struct ruler ruler = ruler_of(piece, p->origin);
    const struct tree_node *node = p->walk->tree.nodes.at + piece->first;
    for (size_t left = piece->count; left; left--, node++) {
        uint64_t start = within(p, measure(ruler, node->start));
        uint64_t end = within(p, measure(ruler, node->end));
        if (start == end)
            continue;
        char *at = put_microseconds(put(timeline_event(p, start), ",\"dur\":"), end - start);
        at = mempcpy(put(at, ",\"ph\":\"X\",\"cat\":\"kernel\",\"name\":\""), node->name,
                     node->length);
        at = put_number(put(at, "\",\"args\":{\"instructions\":"), node->instructions);
        text_keep(p->text, put(at, "}}"));
    }
}

static const struct format formats[] = {
    [OWNPERF_DECODE_TEXT] = {text_head, text_functions, text_instruction, text_gap, "\n"},
    [OWNPERF_DECODE_JSON] = {json_head, json_functions, json_instruction, json_gap, "]}"},
    [OWNPERF_DECODE_TIMELINE] = {timeline_head, timeline_functions, NULL, timeline_gap, ""},
};

static void print_steps(struct printer *p, const struct format *format, const struct piece *piece)
{
    const struct step *step = p->walk->steps.at + piece->first;
    for (size_t left = piece->count; left; left--, step++) {
        const struct block *b = step->block;
        struct instruction i = {.address = b->address, .function = &b->function};
        for (size_t n = 0; n < step->count; n++, i.address += i.size) {
            i.size = b->sizes[n];
            i.kind = n + 1 == b->count ? b->kind : ptic_other;
            format->instruction(p, &i);
        }
    }
}

void print_shown(struct text *text, const struct decode_plan *plan, const struct walk *walk,
                 const struct shown *s)
{
    const struct format *format = &formats[plan->options.format];
    struct printer p = {text, plan, walk, s, .origin = plan->profile->begin, .first = true};
    p.start = s->call ? s->call->start : s->pieces->begin;
    p.end = s->call ? call_end(s->call) : p.start + after(s->pieces->end, p.start);

    format->head(&p);
    for (size_t i = 0; i < s->count; i++) {
        const struct piece *piece = &s->pieces[i];
        if (piece->lead && (!i || piece->lead != piece[-1].cut))
            format->gap(&p, piece->lead, piece->begin);
        if (walk->by_instruction)
            print_steps(&p, format, piece);
        else
            format->functions(&p, piece);
        if (piece->cut && s->state != STATE_WHOLE)
            format->gap(&p, piece->cut, piece->end);
    }
    text_keep(text, stpcpy(text_line(text), format->foot));
}
