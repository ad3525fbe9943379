#include "collect/generated_code.h"

#include <elf.h>
#include <sys/param.h>

#include "base/scope.h"
#include "base/search.h"

enum {
    SITES_MAX = 64 << 10,
    MACHINE_CODE_MAX = 64 << 10, /* bytes; a longer function's are not recorded */
};

/* An address that has been given a frame. */
struct generated_site {
    uint64_t address;
    struct site site;
    bool is_named;
    uint64_t first, last; /* when it was sampled */
    struct generated_site *next;
};

/* The values of both sets are pointers to what the table owns. */
static void *find(const struct ranges *set, struct range range)
{
    return (void *)ranges_find(set, range.start, range.end).value;
}

static bool insert_owned(struct generated_table *g, struct ranges *set, struct range range,
                         void *owned)
{
    if (ranges_add(set, range, (uintptr_t)owned))
        return true;
    free(owned);
    output_failed(g->frames->out, fail_memory());
    return false;
}

static uint64_t release(struct range_entry entry, void *context)
{
    (void)context;
    free((void *)entry.value);
    return 0;
}

static void clear(struct ranges *set)
{
    ranges_visit(set, release, NULL);
    ranges_clear(set);
}

static void forget_sites(struct generated_table *g)
{
    clear(&g->sites);
    g->site_count = 0;
}

static void drop_stale_sites(struct generated_table *g)
{
    if (g->forgotten != g->frames->forgotten || g->site_count >= SITES_MAX)
        forget_sites(g);
    g->forgotten = g->frames->forgotten;
}

/* The value of the last entry at or before the offset, in either of a code's tables. */
static uint32_t look_up(const void *table, uint32_t count, uint64_t offset)
{
    const uint32_t(*entries)[2] = table;
    size_t low = count_leading(i, count, entries[i][0] <= offset);
    return low ? entries[low - 1][1] : 0;
}

static struct rule rule_at(const struct generated_code *code, uint64_t offset)
{
    uint32_t size = look_up(code->steps, code->step_count, offset);
    if (!code->step_count || size > OWNPERF_CODE_FRAME_MAX)
        return (struct rule){.kind = RULE_NONE};
    if (!HAS_LINK_REGISTER)
        return (struct rule){size + 8, size, 0, RULE_SP};
    return size ? (struct rule){size, size - 8, 0, RULE_SP} : (struct rule){.kind = RULE_LINK};
}

/* Bytes that cannot be read, as when the JIT has not written them yet, are done without. */
static void emit_machine_code(struct frames *f, const struct generated_code *code)
{
    uint64_t size = code->range.end - code->range.start, count = (size + 3) / 4;
    if (!code->bytes_offset || size > MACHINE_CODE_MAX)
        return;
    scoped_free uint32_t *words = output_allocated(f->out, calloc(count, sizeof *words));
    if (words && pread(code->bytes_fd, words, size, (off_t)code->bytes_offset) == (ssize_t)size)
        EMIT(f->out, EVENT_MACHINE_CODE,
             .machine_code = {
                 code->function, HAS_LINK_REGISTER ? EM_AARCH64 : EM_X86_64, size, {count, words}});
}

static uint32_t function_of(struct frames *f, struct generated_code *code)
{
    if (code->function > f->forgotten)
        return code->function;
    if (!f->jit_module)
        f->jit_module = frames_define_module(f, MODULE_RUNTIME, "[jit]", "");
    code->function = frames_define_function(f, f->jit_module, 0, code->name);
    emit_machine_code(f, code);
    return code->function;
}

static void emit_name(struct frames *f, const struct generated_site *s, struct generated_code *code)
{
    uint32_t offset = s->address - code->range.start;
    uint32_t line = look_up(code->lines, code->line_count, offset);
    uint32_t function = function_of(f, code);
    EMIT(f->out, EVENT_FRAME_SOURCE,
         .frame_source = {s->site.frame, function, line, code->file, offset});
}

static void keep_site(struct generated_table *g, struct generated_site *s)
{
    g->site_count += insert_owned(g, &g->sites, (struct range){s->address, s->address + 1}, s);
}

/* From `time` on the range has held `code`, or nothing if that is NULL. A frame that was first used
 * after then takes its name. One that was used both before and after can have none. */
static void update_sites(struct generated_table *g, struct range range, uint64_t time,
                         struct generated_code *code)
{
    struct frames *f = g->frames;
    struct generated_site *kept = NULL, *s;
    drop_stale_sites(g);
    while ((s = find(&g->sites, range))) {
        ranges_remove(&g->sites, s->address);
        g->site_count--;
        if (code && time <= s->first) {
            emit_name(f, s, code);
            s->is_named = true;
            s->next = kept;
            kept = s;
            continue;
        }
        if (s->is_named && time <= s->last)
            EMIT(f->out, EVENT_FRAME_SOURCE,
                 .frame_source = {s->site.frame, f->unnamed_function, 0, ""});
        free(s);
    }
    while ((s = kept)) {
        kept = s->next;
        keep_site(g, s);
    }
}

/* Remove old code, but leave the sites within `newer` to the code that takes its place. */
static void evict(struct generated_table *g, struct generated_code *old, struct range newer,
                  uint64_t time)
{
    update_sites(g, (struct range){old->range.start, MIN(old->range.end, newer.start)}, time, NULL);
    update_sites(g, (struct range){MAX(old->range.start, newer.end), old->range.end}, time, NULL);
    ranges_remove(&g->code, old->range.start);
    free(old);
}

struct range generated_remove(struct generated_table *g, struct range range, uint64_t time)
{
    struct range all = {UINT64_MAX, 0};
    for (struct generated_code *old; (old = find(&g->code, range));) {
        all = (struct range){MIN(all.start, old->range.start), MAX(all.end, old->range.end)};
        evict(g, old, (struct range){0}, time);
    }
    return all;
}

void generated_prune(struct generated_table *g, uint32_t version, uint64_t time)
{
    struct range left = {0, UINT64_MAX};
    for (struct generated_code *code; left.end && (code = find(&g->code, left));) {
        left.end = code->range.start;
        if (code->version != version)
            evict(g, code, (struct range){0}, time);
    }
}

/* The table becomes the owner of `code`. */
static void install(struct generated_table *g, struct generated_code *code)
{
    for (struct generated_code *old; (old = find(&g->code, code->range));)
        evict(g, old, code->range, code->since);
    if (code->range.start >= code->range.end)
        free(code);
    else if (insert_owned(g, &g->code, code->range, code))
        update_sites(g, code->range, code->since, code);
}

void generated_add(struct generated_table *g, const struct generated_code *code)
{
    size_t lines = code->line_count * sizeof *code->lines;
    size_t steps = code->step_count * sizeof *code->steps;
    size_t name = strnlen(code->name, OWNPERF_CODE_NAME_MAX),
           file = strnlen(code->file, OWNPERF_CODE_NAME_MAX);
    struct generated_code *copy =
        output_allocated(g->frames->out, calloc(1, sizeof *copy + lines + steps + name + file + 2));
    if (!copy)
        return;
    *copy = *code;
    char *at = (char *)(copy + 1);
    copy->lines = lines ? memcpy(at, code->lines, lines) : NULL;
    copy->steps = steps ? memcpy(at + lines, code->steps, steps) : NULL;
    copy->name = memcpy(at + lines + steps, code->name, name);
    copy->file = memcpy(at + lines + steps + name + 1, code->file, file);
    install(g, copy);
}

void generated_move(struct generated_table *g, uint64_t start, uint64_t new_start, uint64_t time)
{
    struct generated_code *code = generated_code_at(g, start);
    if (!code || code->range.start != start)
        return;
    update_sites(g, code->range, time, NULL);
    ranges_remove(&g->code, start);
    code->range = (struct range){new_start, new_start + code->range.end - start};
    code->since = time;
    install(g, code);
}

void generated_clear(struct generated_table *g)
{
    clear(&g->code);
    forget_sites(g);
}

struct generated_code *generated_code_at(const struct generated_table *g, uint64_t address)
{
    return find(&g->code, (struct range){address, address + 1});
}

static struct generated_site *add_site(struct generated_table *g, uint64_t address,
                                       struct generated_code *code)
{
    struct frames *f = g->frames;
    struct generated_site *s = output_allocated(f->out, malloc(sizeof *s));
    if (!s)
        return NULL;
    uint64_t offset = code ? address - code->range.start : 0;
    uint32_t frame =
        frames_define_frame(f, code ? function_of(f, code) : f->unnamed_function, offset);
    *s = (struct generated_site){
        address,
        {frame, code ? rule_at(code, offset) : (struct rule){.kind = RULE_NONE}},
        code != NULL,
        f->out->time};
    if (code && *code->file)
        emit_name(f, s, code);
    keep_site(g, s);
    return f->out->error ? NULL : s;
}

bool generated_site(struct generated_table *g, uint64_t address, bool even_if_unnamed,
                    struct site *site)
{
    struct frames *f = g->frames;
    if (address == UINT64_MAX)
        return false;
    drop_stale_sites(g);
    struct generated_site *s = find(&g->sites, (struct range){address, address + 1});
    if (!s) {
        struct generated_code *code = generated_code_at(g, address);
        if (code && code->since > f->out->time) {
            *site = (struct site){f->markers[MARKER_ANONYMOUS], {.kind = RULE_NONE}};
            return even_if_unnamed;
        }
        if ((!code && !even_if_unnamed) || !(s = add_site(g, address, code)))
            return false;
    }
    s->last = f->out->time;
    *site = s->site;
    return true;
}
