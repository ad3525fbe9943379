/* Qualifying namesakes.
 *
 * The qualifiers look like this: put(long) or put(..., int) for overloads; step [lex.c], step
 * [a/io.c] or without debug information step [io.c#2] for static functions; type_show [#4a2b10], an
 * offset from _stext, in the kernel; [app.cc:12] for inlined lambdas and closures; and [h883f], the
 * start of the hash, for Rust without debug information. The instances of a generic Rust function
 * share a row where debug information shows that they have one source.
 *
 * Functions that were folded into one have the lines and inlined calls of any one of them. In C, a
 * name that is weak, versioned or begins with _ is taken for a deliberate alias, and left out. */
#include "analysis/namesakes.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "base/scope.h"
#include "symbols/demangle.h"

enum {
    ALIASES_MAX = 256,
    ALIASES_SHOWN_LENGTH = 200, /* no alias is added to a name that is longer */
    PARAMETERS_SHOWN_LENGTH = 48,
    UNIQUE_PART_SHOWN_LENGTH = 5,
    /* Choosing qualifiers compares each namesake with each. More than this get the longest. */
    COMPARED_MAX = 256,
};

/* All strings are interned in `texts`, so equal ones have equal addresses. */
struct names {
    const char *plain, *parameters, *unique_part;
};

/* A function of the module, before it has its final name. */
struct candidate {
    struct names names;
    const char *symbol, *line_file; /* the profile's strings */
    const char *file;               /* where it is defined, or "" */
    uint32_t line, column, lambda;
    bool is_local, only_inlined;
    uint32_t number, function;
};

/* NULL when out of memory, as with all functions here that return a string. */
__attribute__((format(printf, 2, 3))) static const char *format(struct intern *set,
                                                                const char *pattern, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, pattern);
    int length = vasprintf(&text, pattern, arguments);
    va_end(arguments);
    if (length < 0)
        return NULL;
    const char *copy = intern_printable(set, text);
    free(text);
    return copy;
}

/* Frees `text`, which may be NULL. */
static const char *keep(struct namesakes *n, char *text)
{
    const char *copy = text ? intern_printable(&n->texts, text) : NULL;
    free(text);
    return copy;
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Which of the functions that were folded into one piece of code was called cannot be known, so it
 * is named for all: "a | b". The aliases end in "..." if there were too many to record. */
static const char *folded_name(struct namesakes *n, const char *plain, const char *aliases)
{
    const char *all[ALIASES_MAX] = {plain};
    size_t count = 1;
    while (*aliases && strcmp(aliases, "...") != 0 && count < ALIASES_MAX) {
        size_t length = strcspn(aliases, " ");
        scoped_free char *alias = strndup(aliases, length);
        if (!alias || !(all[count++] = keep(n, demangle(alias))))
            return NULL;
        aliases += length + strspn(aliases + length, " ");
    }
    qsort(all, count, sizeof *all, compare_texts);

    const char *name = all[0];
    bool has_more = *aliases;
    for (size_t i = 1; name && i < count; i++) {
        if (all[i] == all[i - 1])
            continue;
        if (name != all[0] && strlen(name) > ALIASES_SHOWN_LENGTH)
            has_more = true;
        else
            name = format(&n->texts, "%s | %s", name, all[i]);
    }
    return name && has_more && name != all[0] ? format(&n->texts, "%s | ...", name) : name;
}

/* Demangling is slow, so each symbol's names are kept. `symbol` is the profile's string. */
static const struct names *names_of(struct namesakes *n, const char *symbol, const char *aliases)
{
    const char *alias_key = intern(&n->texts, aliases);
    if (!alias_key)
        return NULL;
    uint64_t key = map_pair(intern_number(symbol), intern_number(alias_key));
    const struct names *known = (const struct names *)map_get(&n->names_by_symbol, key);
    if (known)
        return known;

    scoped_free struct names *names = malloc(sizeof *names);
    const char *plain = keep(n, demangle(symbol));
    if (!names || !plain)
        return NULL;
    names->plain = *aliases ? folded_name(n, plain, aliases) : plain;
    /* The rest would be true of only one of the folded functions. */
    const char *own = names->plain == plain ? symbol : "";
    names->parameters = keep(n, demangle_parameters(own));
    names->unique_part = keep(n, demangle_unique_part(own));
    if (!names->plain || !names->parameters || !names->unique_part ||
        map_put(&n->names_by_symbol, key, (uintptr_t)names))
        return NULL;
    return take_ptr(names);
}

static bool is_rust(const struct candidate *c)
{
    return *c->names.unique_part == 'h' || !strncmp(c->symbol, "_R", 2);
}

/* Frames with the same key have one function. A local one is known by its place in the source,
 * since its inlined copies may have no symbol. Without debug information there is only the symbol
 * and the file that it was compiled in. */
static const char *key_of(struct namesakes *n, const struct candidate *c,
                          const struct definition *definition)
{
    uint32_t plain = intern_number(c->names.plain);
    if (definition->file && definition->is_local)
        return format(&n->keys, "%x %" PRIx64 " %x %x %s", plain, definition->unit, c->line,
                      c->column, basename(c->file));
    return format(&n->keys, "%x,%x,%x,%s", plain, intern_number(c->names.parameters),
                  intern_number(c->names.unique_part), c->is_local ? c->file : "");
}

/* Overloads can have one place in the source: a macro defines them, or the compiler gives no
 * columns. Whichever is seen first keeps the key of that place. */
static const char *key_among_overloads(struct namesakes *n, const struct candidate *c,
                                       const char *key)
{
    if (!key || intern_number(key) == n->candidates.count)
        return key;
    const char *own = c->names.parameters;
    const char *known = n->candidates.at[intern_number(key)].names.parameters;
    if (!*own || !*known || own == known)
        return key;
    return format(&n->keys, "%s,%x", key, intern_number(own));
}

int namesakes_add(struct namesakes *n, const struct frame_function *s, uint32_t *number)
{
    const struct definition *definition = &s->definition;
    const char *symbol = intern_printable(&n->profile->strings, s->symbol);
    const struct names *names = symbol ? names_of(n, symbol, s->aliases ?: "") : NULL;
    if (!names)
        return fail_memory();

    struct candidate c = {*names,
                          symbol,
                          s->file,
                          .line = definition->line,
                          definition->column,
                          definition->lambda,
                          .only_inlined = true,
                          n->candidates.count};
    /* Rust's symbols are filed under arbitrary parts of a crate. */
    const char *source = s->source && !is_rust(&c) ? s->source : "";
    c.is_local = definition->file ? definition->is_local : *source;
    c.file = intern_printable(&n->texts, definition->file ?: source);
    const char *key = c.file ? key_of(n, &c, definition) : NULL;
    key = key_among_overloads(n, &c, key);
    if (!key)
        return fail_memory();

    *number = intern_number(key);
    int err = *number == n->candidates.count ? vec_push(&n->candidates, c) : 0;
    if (err)
        return err;
    struct candidate *known = &n->candidates.at[*number];
    known->only_inlined &= s->is_inlined;
    if (!*known->names.parameters && *names->parameters) {
        known->names = *names;
        known->symbol = symbol;
    }
    return 0;
}

/* The namesakes of one plain name. */
struct group {
    struct candidate *at;
    size_t count;
};

/* The end of a path: its last `parts` names. */
static const char *path_end(const char *path, int parts)
{
    const char *at = strchr(path, '\0');
    while (at > path && (at[-1] != '/' || --parts))
        at--;
    return at;
}

/* What may be said of where a function is. Each level adds to the one before. */
enum level {
    LEVEL_NONE,
    LEVEL_FILE,
    LEVEL_FOLDER, /* and as many more as it takes, up to: */
    LEVEL_PATH = LEVEL_FOLDER + 6,
    LEVEL_LINE, /* with the file's name alone again */
    LEVEL_COLUMN,
    LEVEL_UNIQUE_PART_START, /* these three stand alone */
    LEVEL_UNIQUE_PART,
    LEVEL_NUMBER,
};

enum {
    PLACE_MAX = 512
};

static void write_place(const struct candidate *c, enum level level, char place[PLACE_MAX])
{
    const char *file = path_end(c->file, level <= LEVEL_PATH ? (int)level : 1);
    *place = '\0';
    if (level == LEVEL_NONE)
        return;
    if (level <= LEVEL_PATH || (level <= LEVEL_COLUMN && !c->line))
        snprintf(place, PLACE_MAX, "%s", file);
    else if (level == LEVEL_LINE)
        snprintf(place, PLACE_MAX, "%.255s:%u", file, c->line);
    else if (level == LEVEL_COLUMN)
        snprintf(place, PLACE_MAX, "%.255s:%u:%u", file, c->line, c->column);
    else if (level == LEVEL_UNIQUE_PART_START)
        snprintf(place, PLACE_MAX, "%.*s", UNIQUE_PART_SHOWN_LENGTH, c->names.unique_part);
    else if (level == LEVEL_UNIQUE_PART)
        snprintf(place, PLACE_MAX, "%s", c->names.unique_part);
    else
        snprintf(place, PLACE_MAX, "%.255s#%u", file, c->number);
}

/* Whether only their places can tell the two apart. */
static bool need_places(const struct candidate *a, const struct candidate *b)
{
    return a != b && (a->names.parameters == b->names.parameters || !*a->names.parameters);
}

static bool is_unique_at(struct group group, const struct candidate *c, enum level level)
{
    char own[PLACE_MAX], other[PLACE_MAX];
    write_place(c, level, own);
    for (size_t i = 0; i < group.count; i++) {
        if (!need_places(c, &group.at[i]))
            continue;
        write_place(&group.at[i], level, other);
        if (!strcmp(own, other))
            return false;
    }
    return true;
}

static void choose_place(struct group group, const struct candidate *c, char place[PLACE_MAX])
{
    enum level level = LEVEL_NONE;
    if (group.count > COMPARED_MAX)
        level = *c->names.unique_part && !c->line ? LEVEL_UNIQUE_PART : LEVEL_NUMBER;
    else
        while (level < LEVEL_NUMBER && !is_unique_at(group, c, level))
            level++;
    write_place(c, level, place);
}

/* The length of the first parameters that the whole group has in common, with the ", " after. */
static size_t shared_parameters(struct group group, const char *own)
{
    size_t common = strlen(own), whole = 0;
    for (size_t i = 0; i < group.count; i++) {
        const char *other = group.at[i].names.parameters;
        size_t same = 0;
        while (same < common && own[same] == other[same])
            same++;
        common = *other ? same : common;
    }
    int depth = 0;
    for (size_t i = 0; i + 1 < common; i++) {
        depth += !!strchr("(<[{", own[i]) - !!strchr(")>]}", own[i]);
        if (depth == 1 && own[i] == ',')
            whole = i + 2;
    }
    return whole;
}

static bool has_overloads(struct group group)
{
    for (size_t i = 1; i < group.count; i++)
        if (group.at[i].names.parameters != group.at[0].names.parameters)
            return true;
    return false;
}

static const char *shown_name(struct namesakes *n, struct group group, const struct candidate *c)
{
    if (group.count == 1)
        return intern(&n->profile->strings, c->names.plain);
    char place[PLACE_MAX];
    choose_place(group, c, place);
    const char *parameters = has_overloads(group) ? c->names.parameters : "";
    bool is_long = strlen(parameters) > PARAMETERS_SHOWN_LENGTH && group.count <= COMPARED_MAX;
    size_t left_out = is_long ? shared_parameters(group, parameters) : 0;
    return format(&n->profile->strings, "%s%s%s%s%s%s", c->names.plain, left_out ? "(..., " : "",
                  parameters + left_out, *place ? " [" : "", place, *place ? "]" : "");
}

/* Lines, hashes and the numbers of files all change when something else is edited. */
static const char *identity_of(struct namesakes *n, const struct candidate *c)
{
    char lambda[16] = "";
    if (c->lambda)
        snprintf(lambda, sizeof lambda, "#%u", c->lambda);
    const char *file = c->is_local && !is_rust(c) ? path_end(c->file, 1) : "";
    int length = (int)strcspn(file, "#");
    return format(&n->profile->strings, "%s%s%s%s%.*s%s", c->names.plain, c->names.parameters,
                  lambda, length ? " [" : "", length, file, length ? "]" : "");
}

static int add_function(struct namesakes *n, struct group group, struct candidate *c)
{
    struct ownperf_profile *p = n->profile;
    struct profile_function function = {
        shown_name(n, group, c),
        c->symbol,
        c->line_file,
        n->module,
        c->only_inlined,
        .plain_name = intern(&p->strings, c->names.plain),
        .identity = identity_of(n, c),
    };
    if (!function.name || !function.plain_name || !function.identity)
        return fail_memory();
    c->function = p->code.functions.count;
    return vec_push(&p->code.functions, function);
}

/* With -g1 or -gline-tables-only an inlined call has nothing but a name. */
static bool has_only_name(const struct candidate *c)
{
    return c->only_inlined && !*c->file && !*c->names.parameters && !*c->names.unique_part;
}

static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    return COMPARE(intern_number(a->names.plain), intern_number(b->names.plain))
               ?: COMPARE(has_only_name(a), has_only_name(b)) ?: COMPARE(a->number, b->number);
}

static int add_group(struct namesakes *n, struct group group)
{
    /* One that has only a name is taken for its one namesake. */
    if (group.count == 2 && has_only_name(&group.at[1])) {
        group.at[1].function = n->profile->code.functions.count;
        group.count = 1;
    }
    int err = 0;
    for (size_t i = 0; !err && i < group.count; i++)
        err = add_function(n, group, &group.at[i]);
    return err;
}

int namesakes_finish(struct namesakes *n, size_t first_line)
{
    struct ownperf_profile *p = n->profile;
    struct candidate *all = n->candidates.at;
    size_t count = n->candidates.count;
    scoped_free uint32_t *function_by_number = calloc(count + 1, sizeof *function_by_number);
    if (!function_by_number)
        return fail_memory();

    vec_sort(&n->candidates, compare_candidates);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && all[end].names.plain == all[first].names.plain)
            end++;
        int err = add_group(n, (struct group){all + first, end - first});
        if (err)
            return err;
    }
    vec_each (c, &n->candidates)
        function_by_number[c->number] = c->function;
    for (size_t i = first_line; i < p->code.lines.count; i++)
        p->code.lines.at[i].function = function_by_number[p->code.lines.at[i].function];
    return 0;
}

void namesakes_free(struct namesakes *n)
{
    for (size_t i = 0; i < n->names_by_symbol.size; i++)
        free((void *)n->names_by_symbol.slots[i].value);
    map_free(&n->names_by_symbol);
    vec_free(&n->candidates);
    intern_free(&n->keys);
    intern_free(&n->texts);
}
