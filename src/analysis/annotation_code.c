/* The second half of an annotation: the instructions of each body that has the function's code,
 * under the source lines that they come from. */
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "analysis/annotation.h"
#include "analysis/short_name.h"
#include "base/scope.h"
#include "base/search.h"
#include "symbols/demangle.h"

enum {
    /* All count instructions. */
    CONTEXT = 3,
    LOOP_MAX = 48,   /* a loop up to this long is shown whole if any of it is hot */
    ARROW_MAX = 150, /* a longer jump gets only a mark */
    ARROW_HEAD = ARROW_WIDTH - 1,
};

/* What is known of an instruction beyond its text. */
struct marks {
    uint64_t weight;
    size_t loop_end; /* not 0 if a hot loop begins here */
    bool is_target;
    uint32_t row, part; /* the rows for itself and its part; 0 if it is folded */
    /* The rows for its source line, and for the line in a call that is inlined there; or 0. */
    uint32_t outer, inner;
    uint32_t outer_level; /* the depth of inlining at the first of those */
};

/* One body, with its sites in order of address. */
struct listing {
    struct annotation *a;
    const struct annotation_site *sites, *sites_end;
    struct body body;
    struct marks *marks;
};

static void listing_free(struct listing *l)
{
    body_free(&l->body);
    free(l->marks);
}

static size_t instruction_of(const struct listing *l, const struct annotation_site *site)
{
    return body_find(&l->body, machine_code_address(&l->a->code, site->frame));
}

/* The instruction of this body that the one at `index` jumps to, or else their count. */
static size_t jump_target(const struct listing *l, size_t index)
{
    const struct disassembled *in = &l->body.instructions.at[index];
    return in->has_target && !in->is_call ? body_find(&l->body, in->target)
                                          : l->body.instructions.count;
}

static bool is_hot(const struct listing *l, size_t index)
{
    return l->marks[index].weight >= l->a->least;
}

/* Parts are ranges of instructions. */
static void find_parts(struct listing *l, struct parts *parts)
{
    size_t count = l->body.instructions.count;
    for (const struct annotation_site *site = l->sites; site < l->sites_end; site++)
        l->marks[instruction_of(l, site)].weight += site->weight;
    for (size_t i = 0, after_hot = 0; i < count; i++) {
        size_t target = jump_target(l, i);
        after_hot = is_hot(l, i) ? i + 1 : after_hot;
        l->marks[target].is_target = true;
        /* A plain jump back is more often the way out of a branch that was put aside. */
        if (target < after_hot && i - target < LOOP_MAX && !l->body.instructions.at[i].ends_flow)
            l->marks[target].loop_end = i + 1;
    }

    /* Each stretch begins where it is found, so a hot instruction is looked for ahead. */
    for (size_t i = 0; i < count; i++) {
        struct part stretch = {i, l->marks[i].loop_end};
        for (size_t hot = i; hot <= i + CONTEXT && hot < count; hot++)
            if (is_hot(l, hot))
                stretch.end = MAX(stretch.end, MIN(hot + CONTEXT + 1, count));
        if (stretch.end)
            annotation_add_stretch(l->a, parts, stretch);
    }
    vec_each (part, &parts->all)
        for (size_t i = part->first; i < part->end; i++)
            part->weight += l->marks[i].weight;
    parts_sort(parts);
}

/* A JIT's lines are known only at its sites. Returns how many places there are. */
static int find_places(struct listing *l, size_t index, struct source_place *places)
{
    struct annotation *a = l->a;
    uint64_t address = l->body.instructions.at[index].address;
    if (a->code.module->kind != MODULE_RUNTIME) {
        int count = lines_find(&a->code.files.lines, address, places);
        return annotation_check(a, fail_reading(MIN(count, 0), a->code.module->name)) ? count : 0;
    }
    const struct annotation_site *site =
        l->sites +
        count_leading(i, (size_t)(l->sites_end - l->sites), l->sites[i].frame->address < address);
    if (site == l->sites_end || instruction_of(l, site) != index || !site->frame->line)
        return 0;
    *places = (struct source_place){.file = site->frame->file, .line = (int)site->frame->line};
    return 1;
}

/* The name of an inlined function, without template arguments. */
static void name_inlined(struct annotation *a, const struct source_place *place,
                         char name[SHORT_NAME_MAX])
{
    char room[SHORT_NAME_MAX];
    scoped_free char *plain = demangle(place->function);
    annotation_check(a, plain ? 0 : fail_memory());
    snprintf(name, SHORT_NAME_MAX, "%s", plain ? bare_name(plain, room) : "");
}

/* The depth of inlining at which the annotated function is, or 0 if it is the body's own. */
static int own_level(struct listing *l, const struct source_place *places, int count)
{
    char name[SHORT_NAME_MAX], room[SHORT_NAME_MAX];
    if (annotation_has_line(l->a, l->sites->frame->first_line))
        return 0;
    for (int level = 1; level < count; level++) {
        name_inlined(l->a, &places[level], name);
        if (!strcmp(name, bare_name(l->a->name, room)))
            return level;
    }
    return 0;
}

/* The row for a source line: `above` if that is the same, or else a new one. `call` says what was
 * inlined to get there, and may be "". */
static uint32_t place_row(struct annotation *a, const struct source_place *place, const char *call,
                          uint32_t above)
{
    const char *path = source_place_path(place, &a->texts);
    if (!path) {
        annotation_check(a, fail_memory());
        return 0;
    }
    char room[SOURCE_LINE_MAX + 4], where[NAME_MAX + 16] = "(no line)";
    const char *text = "";
    if (*path && place->line) {
        snprintf(where, sizeof where, "%.255s:%d", basename(path), place->line);
        text = source_file_line(annotation_source(a, path), place->line, room);
        text += strspn(text, " ");
    }
    uint32_t row = annotation_add_row(a, ROW_PLACE, "%s%s%s%s%s", *call ? "  " : "", where, call,
                                      *text ? "  " : "", text);
    if (!row || !above || a->rows.at[row].text != a->rows.at[above].text)
        return row;
    a->rows.count--;
    return above;
}

/* `before` is the previous instruction's, and all zeros for the first of a part. Of a chain of
 * inlined calls only the ends are shown, since in C++ and Rust it is often a dozen long. */
static void add_places(struct listing *l, size_t index, struct marks before)
{
    struct annotation *a = l->a;
    struct marks *marks = &l->marks[index];
    struct source_place places[INLINE_DEPTH_MAX];
    int count = find_places(l, index, places);
    if (!count || (count == 1 && !places->file))
        return;
    int level = own_level(l, places, count), calls = count - 1 - level;
    marks->outer_level = level;
    /* After inlined code, the caller's line is named again. */
    marks->outer = place_row(a, &places[level], "", before.inner && !calls ? 0 : before.outer);
    if (!calls)
        return;

    char first[SHORT_NAME_MAX], last[SHORT_NAME_MAX] = "", call[2 * SHORT_NAME_MAX + 32];
    const char *between = calls > 2 ? " > ... > " : " > ";
    name_inlined(a, &places[level + 1], first);
    if (calls > 1)
        name_inlined(a, &places[count - 1], last);
    snprintf(call, sizeof call, " (inlined %s%s%s)", first, *last ? between : "", last);
    marks->inner =
        place_row(a, &places[count - 1], call, marks->outer == before.outer ? before.inner : 0);
}

static uint32_t add_instruction(struct listing *l, size_t index)
{
    struct annotation *a = l->a;
    const struct disassembled *in = &l->body.instructions.at[index];
    char target[SHORT_NAME_MAX + 64] = "";
    if (jump_target(l, index) < l->body.instructions.count)
        snprintf(target, sizeof target, "%" PRIx64, in->target);
    else if (in->has_target || in->slot)
        annotation_check(a, machine_code_name_target(&a->code, in, target, sizeof target));
    if (in->has_target && !*target)
        snprintf(target, sizeof target, "%s0x%" PRIx64, (int64_t)in->target < 0 ? "-" : "",
                 (int64_t)in->target < 0 ? -in->target : in->target);
    uint32_t row = annotation_add_row(a, ROW_INSTRUCTION, "%s%s%s", in->text,
                                      in->slot && *target ? "  ; " : "", target);
    snprintf(a->rows.at[row].label, sizeof a->rows.at->label, "%" PRIx64, in->address);
    return row;
}

/* Draw in the free lane that is nearest the instructions. False if there is none. */
static bool draw_arrow(struct annotation_row *from, struct annotation_row *to)
{
    struct annotation_row *top = MIN(from, to), *bottom = MAX(from, to);
    int lane = ARROW_LANES - 1;
    for (struct annotation_row *row = top; row <= bottom; row++)
        while (lane >= 0 && (int)strspn(row->arrows, " ") <= lane)
            lane--;
    if (lane < 0)
        return false;
    for (struct annotation_row *row = top; row <= bottom; row++)
        row->arrows[lane] = '|';
    top->arrows[lane] = '/';
    bottom->arrows[lane] = '\\';
    for (int column = lane + 1; column < ARROW_WIDTH; column++) {
        if (from->arrows[column] == ' ')
            from->arrows[column] = '-';
        if (to->arrows[column] == ' ')
            to->arrows[column] = '-';
    }
    return true;
}

/* Short jumps go first, and so get the inner lanes. One that has no arrow is marked ^ or v. */
static void draw_arrows(struct listing *l, struct part part)
{
    struct annotation_row *rows = l->a->rows.at;
    scoped(parts_free) struct parts jumps = {
        0}; /* from `first` to `end`; the shortest weigh most */
    for (size_t row = l->marks[part.first].part + 1; row < l->a->rows.count; row++)
        memset(rows[row].arrows, ' ', ARROW_WIDTH);
    for (size_t i = part.first; i < part.end; i++) {
        size_t target = jump_target(l, i);
        struct part jump = {i, target, SIZE_MAX - (MAX(i, target) - MIN(i, target))};
        if (l->marks[i].is_target)
            rows[l->marks[i].row].arrows[ARROW_HEAD] = '>';
        if (target < l->body.instructions.count)
            annotation_check(l->a, vec_push(&jumps.all, jump));
    }
    parts_sort(&jumps);
    vec_each (jump, &jumps.all) {
        struct annotation_row *from = &rows[l->marks[jump->first].row];
        bool fits = jump->end >= part.first && jump->end < part.end && jump->end != jump->first &&
                    SIZE_MAX - jump->weight <= ARROW_MAX;
        if (!fits || !draw_arrow(from, &rows[l->marks[jump->end].row]))
            from->arrows[ARROW_HEAD] = jump->end > jump->first ? 'v' : '^';
    }
}

static void add_part(struct listing *l, struct part part)
{
    const struct disassembled *all = l->body.instructions.at;
    uint32_t heading = annotation_add_row(l->a, ROW_PART, "from %" PRIx64 " to %" PRIx64,
                                          all[part.first].address, all[part.end - 1].address);
    for (size_t i = part.first; !l->a->error && i < part.end; i++) {
        l->marks[i].part = heading;
        add_places(l, i, i == part.first ? (struct marks){0} : l->marks[i - 1]);
        l->marks[i].row = add_instruction(l, i);
    }
    if (!l->a->error)
        draw_arrows(l, part);
}

static uint32_t innermost_line(const struct annotation_site *site)
{
    return site->frame->first_line + site->frame->line_count - 1;
}

static void credit_sites(struct listing *l, size_t folded_count)
{
    struct annotation *a = l->a;
    uint32_t folded = 0;
    if (folded_count)
        folded = annotation_add_row(a, ROW_FOLDED, "in %zu other instruction%s", folded_count,
                                    folded_count == 1 ? "" : "s");
    for (const struct annotation_site *site = l->sites; site < l->sites_end; site++) {
        const struct marks *marks = &l->marks[instruction_of(l, site)];
        uint32_t line = innermost_line(site);
        uint32_t rows[] = {marks->row ?: folded, marks->part, marks->inner};
        for (size_t i = 0; i < COUNT_OF(rows); i++)
            if (rows[i])
                annotation_credit(a, line, rows[i]);
        if (marks->outer)
            annotation_credit(a, MIN(site->frame->first_line + marks->outer_level, line),
                              marks->outer);
    }
}

static void add_heading(struct listing *l)
{
    struct annotation *a = l->a;
    const struct profile_code *code = &a->profile->code;
    const struct profile_module *module = a->code.module;
    uint32_t line = l->sites->frame->first_line;
    char room[SHORT_NAME_MAX];
    annotation_add_row(a, ROW_HEADING, "Instructions %s %s (%s)",
                       annotation_has_line(a, line) ? "of" : "inlined in",
                       short_name(code->functions.at[code->lines.at[line].function].name, room),
                       module->name);
    if (a->code.modified > a->profile->origin.unix_time && a->code.file == &a->code.files.program)
        annotation_note(a, "%s was written after the recording began, but has the same build ID.",
                        module->name);
}

/* Returns false if it has instructions, but none is hot. */
static bool add_body(struct annotation *a, const struct annotation_site *first,
                     const struct annotation_site *end)
{
    scoped(listing_free) struct listing l = {a, first, end};
    scoped(parts_free) struct parts parts = {0};
    if (!annotation_open_module(a, first->symbol->module))
        return true;
    const struct profile_module *module = a->code.module;
    if (module->kind == MODULE_RUNTIME && !first->symbol->machine_code) {
        if (!strcmp(module->path, "[jit]"))
            annotation_note(a, "No instructions. A JIT's are recorded only from a jitdump, as "
                               "`node --perf-prof` writes, and up to 64 KiB a function.");
        return true;
    }
    uint64_t last = machine_code_address(&a->code, end[-1].frame);
    if (!annotation_check(a, machine_code_decode(&a->code, first->symbol, last, &l.body)))
        return true;
    size_t count = l.body.instructions.count;
    if (!count) {
        annotation_note(a, "No instructions%s%s. %s.", *module->name ? " of " : "", module->name,
                        a->code.obstacle ?: "Its file has no code at the sampled addresses");
        return true;
    }

    /* The last of the marks is for the addresses that no instruction has. */
    if (!(l.marks = calloc(count + 1, sizeof *l.marks)))
        return !annotation_check(a, fail_memory());
    find_parts(&l, &parts);
    if (!parts.all.count)
        return false;
    add_heading(&l);
    vec_each (part, &parts.all) {
        add_part(&l, *part);
        count -= part->end - part->first;
    }
    credit_sites(&l, count);
    if (l.marks[l.body.instructions.count].weight)
        annotation_note(a, "Some samples of %s lie outside the instructions shown.", module->name);
    return true;
}

/* A file's function may be recorded many times over. Each of a JIT's is other code. */
static int compare_bodies(const struct annotation_site *a, const struct annotation_site *b,
                          const struct profile_code *code)
{
    if (a->symbol->module != b->symbol->module)
        return COMPARE(a->symbol->module, b->symbol->module);
    switch (code->modules.at[a->symbol->module].kind) {
    case MODULE_RUNTIME:
        return COMPARE(a->symbol->machine_code ? intern_number(a->symbol->machine_code) + 1 : 0,
                       b->symbol->machine_code ? intern_number(b->symbol->machine_code) + 1 : 0);
    case MODULE_UNREAD: /* where each address was recorded as a function of its own */
        return COMPARE(code->lines.at[a->frame->first_line].function,
                       code->lines.at[b->frame->first_line].function);
    default:
        return COMPARE(a->symbol->start, b->symbol->start);
    }
}

static int compare_sites(const void *left, const void *right, void *code)
{
    const struct annotation_site *a = left, *b = right;
    return compare_bodies(a, b, code) ?: COMPARE(a->frame->address, b->frame->address);
}

void annotation_add_code(struct annotation *a)
{
    const struct profile_code *code = &a->profile->code;
    struct annotation_site *sites = a->sites.at;
    scoped(parts_free) struct parts bodies = {0}; /* ranges of sites */
    if (a->sites.count)
        qsort_r(sites, a->sites.count, sizeof *sites, compare_sites, (void *)code);
    for (size_t i = 0; i < a->sites.count;) {
        struct part body = {i};
        for (; i < a->sites.count && !compare_bodies(&sites[body.first], &sites[i], code); i++)
            body.weight += sites[i].weight;
        body.end = i;
        annotation_check(a, vec_push(&bodies.all, body));
    }
    parts_sort(&bodies);

    /* Only the folded bodies keep their sites. */
    size_t first_row = a->rows.count, folded_count = 0;
    vec_each (body, &bodies.all) {
        if (body->weight >= a->least && add_body(a, sites + body->first, sites + body->end))
            body->end = body->first;
        else
            folded_count++;
    }
    if (!folded_count || a->rows.count == first_row)
        return;
    uint32_t folded = annotation_add_row(a, ROW_FOLDED, "in %zu other cop%s of its code",
                                         folded_count, folded_count == 1 ? "y" : "ies");
    vec_each (body, &bodies.all)
        for (size_t i = body->first; i < body->end; i++)
            annotation_credit(a, innermost_line(&sites[i]), folded);
}
