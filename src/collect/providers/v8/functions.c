/* From a closure, a shared info or a bytecode array to a function's name, file and first line.
 *
 * What has been read is kept, with the time at which it was last seen to be so. A later sample has
 * it checked again, and that one check serves all the samples that were taken before it. */
#include <ctype.h>
#include <sys/param.h>

#include "base/scope.h"
#include "base/search.h"
#include "collect/providers/v8/v8.h"

enum {
    CLOSURE_SLOTS = 2048,
    NAME_SIZE = 512,
    SOURCE_UNITS_MAX = 128 << 20, /* a longer script gets no lines */
    SOURCE_CHUNK = 8 << 10,
};

/* Indices of words that are the same in all releases. */
enum {
    SCRIPT_SOURCE = 1,
    SCRIPT_NAME = 2,
    SCRIPT_LINE_OFFSET = 3,
    SCRIPT_ID = 8,
    SCRIPT_SOURCE_URL = 14,
    SCRIPT_WORDS,

    SHARED_DATA = 1,
    SHARED_WORDS = 8,
    DEBUG_INFO_SCRIPT = 3,
    INTERPRETER_DATA_BYTECODE = 1,
    BYTECODE_LENGTH = 1,

    SCOPE_FLAGS = 1,
    SCOPE_LOCAL_COUNT = 3,
    SCOPE_FIXED_WORDS = 4,
};

/* A scope info has a part for each of these flags that is set. */
enum {
    SCOPE_HAS_CLASS_VARIABLE = 1 << 10,
    SCOPE_HAS_NAME = 3 << 12,
    SCOPE_HAS_INFERRED_NAME = 1 << 14,
    SCOPE_LISTED_LOCALS_MAX = 74, /* the names of more are in a table of their own */
};

struct v8_closure {
    uint64_t address;
    struct v8_function *function;
    uint64_t checked_at;
    uint64_t since; /* when it was found in the place of another function's closure, or 0 */
};

static const char *keep_text(struct v8_heap *heap, const char *text)
{
    const size_t size = strlen(text) + 1;
    char *copy = v8_allocate(heap, size);
    return copy ? memcpy(copy, text, size) : NULL;
}

static int type_of(struct v8_heap *heap, uint64_t object)
{
    return v8_type_of_map(heap, v8_field(heap, object, 0));
}

/* Scripts. */

/* An ES module is named by its URL. */
static void turn_url_into_path(char *name)
{
    if (strncmp(name, "file:///", 8) != 0)
        return;
    char *out = name;
    for (const char *in = name + 7; *in;) {
        const bool is_escape = *in == '%' && isxdigit((uint8_t)in[1]) && isxdigit((uint8_t)in[2]);
        const long byte = is_escape ? strtol((const char[]){in[1], in[2], '\0'}, NULL, 16) : 0;
        *out++ = (char)(byte ?: *in);
        in += byte ? 3 : 1;
    }
    *out = '\0';
}

static bool read_file_name(struct v8_heap *heap, const uint64_t *script, char name[PATH_MAX])
{
    if (!v8_string_text(heap, script[SCRIPT_NAME], name, PATH_MAX))
        return false;
    if (!*name && !v8_string_text(heap, script[SCRIPT_SOURCE_URL], name, PATH_MAX))
        return false;
    if (!*name)
        strcpy(name, "[eval]");
    turn_url_into_path(name);
    return true;
}

/* V8 works out lines only when it needs them, so we count them in the source. If that cannot be
 * read, the script has none. */
static void find_lines(struct v8_heap *heap, struct v8_script *script)
{
    VEC(uint32_t) starts = {0};
    uint16_t units[SOURCE_CHUNK], previous = 0;
    bool is_read = script->length <= SOURCE_UNITS_MAX;
    for (uint32_t at = 0; is_read && at < script->length; at += SOURCE_CHUNK) {
        const uint32_t count = MIN(SOURCE_CHUNK, script->length - at);
        is_read = v8_string_read(heap, script->source, at, count, units);
        for (uint32_t i = 0; is_read && i < count; previous = units[i++]) {
            const uint16_t unit = units[i];
            if (unit == '\n' && previous == '\r')
                ++*vec_last(&starts);
            else if (unit == '\n' || unit == '\r' || unit == 0x2028 || unit == 0x2029)
                is_read = !output_failed(&heap->collector->out, vec_push(&starts, at + i + 1));
        }
    }

    uint32_t *kept = is_read ? v8_allocate(heap, starts.count * sizeof *kept) : NULL;
    if (kept && starts.count)
        memcpy(kept, starts.at, starts.count * sizeof *kept);
    script->line_starts = kept;
    script->line_start_count = kept ? starts.count : 0;
    vec_free(&starts);
}

static size_t lines_before(const struct v8_script *script, uint32_t position)
{
    return count_leading(i, script->line_start_count, script->line_starts[i] <= position);
}

uint32_t v8_line_of(const struct v8_script *script, uint32_t position)
{
    if (!script->line_starts || position > script->length)
        return 0;
    const int64_t line = (int64_t)lines_before(script, position) + 1 + script->line_offset;
    return MAX(line, 0);
}

static uint32_t column_of(const struct v8_script *script, uint32_t position)
{
    const size_t before = lines_before(script, position);
    return position - (before ? script->line_starts[before - 1] : 0) + 1;
}

/* For a script that is new, or whose strings have moved. `known` may be NULL. */
static struct v8_script *read_script(struct v8_heap *heap, uint64_t address, const uint64_t *words,
                                     struct v8_script *known)
{
    char file[PATH_MAX];
    const int32_t length = v8_string_length(heap, words[SCRIPT_SOURCE]);
    if (length < 0 || !read_file_name(heap, words, file))
        return NULL;
    struct v8_script script = {
        .id = v8_integer(words[SCRIPT_ID]),
        .name = words[SCRIPT_NAME],
        .source = words[SCRIPT_SOURCE],
        .length = length,
        .line_offset = v8_integer(words[SCRIPT_LINE_OFFSET]),
    };
    if (known && known->id == script.id && known->length == script.length &&
        strcmp(known->file, file) == 0) {
        known->name = script.name;
        known->source = script.source;
        return known;
    }

    find_lines(heap, &script);
    if (v8_field(heap, address, sizeof *words * SCRIPT_SOURCE) != script.source ||
        v8_field(heap, address, sizeof *words * SCRIPT_NAME) != script.name)
        return NULL; /* they moved while we read them */
    script.since = collector_now(heap->collector);
    script.is_eval = v8_string_length(heap, script.name) <= 0;
    script.file = keep_text(heap, file);
    struct v8_script *kept = script.file ? v8_allocate(heap, sizeof *kept) : NULL;
    if (!kept)
        return NULL;
    *kept = script;
    v8_remember(heap, &heap->script_by_address, address, kept);
    return kept;
}

/* *is_script says whether there is one, even if it cannot be read. */
static struct v8_script *script_at(struct v8_heap *heap, uint64_t address, bool *is_script)
{
    struct v8_script *script = (struct v8_script *)map_get(&heap->script_by_address, address);
    *is_script = true;
    if (script && script->checked_at >= v8_sample_time(heap))
        return script;

    uint64_t words[SCRIPT_WORDS];
    if (!v8_read_field(heap, address, 0, words, sizeof words))
        return NULL;
    *is_script = v8_type_of_map(heap, words[0]) == heap->layout->script_type;
    if (!*is_script)
        return NULL;
    if (!script || script->id != (uint32_t)v8_integer(words[SCRIPT_ID]) ||
        script->name != words[SCRIPT_NAME] || script->source != words[SCRIPT_SOURCE])
        script = read_script(heap, address, words, script);
    if (script)
        script->checked_at = heap->now;
    return script;
}

/* Functions. */

/* What a function's scope info says. */
struct scope {
    uint64_t name, inferred_name; /* strings, or anything else if it has none */
    uint32_t start, end;          /* in the source */
};

static bool read_scope(struct v8_heap *heap, uint64_t address, struct scope *scope)
{
    const bool has_position_first = heap->layout->release->scope_has_position_first;
    uint64_t words[SCOPE_FIXED_WORDS + 2];
    if (!v8_read_field(heap, address, 0, words, sizeof words) ||
        v8_type_of_map(heap, words[0]) != heap->layout->scope_type)
        return false;
    const uint32_t flags = has_position_first ? words[SCOPE_FLAGS] : words[SCOPE_FLAGS] >> 32;
    const size_t locals = (uint32_t)v8_integer(words[SCOPE_LOCAL_COUNT]);

    size_t at = SCOPE_FIXED_WORDS + (has_position_first ? 2 : 0);
    at += locals > SCOPE_LISTED_LOCALS_MAX ? 1 : locals; /* their names */
    at += locals;                                        /* their properties */
    at += flags & SCOPE_HAS_CLASS_VARIABLE ? 1 : 0;
    *scope = (struct scope){0};
    if (flags & SCOPE_HAS_NAME) {
        scope->name = v8_field(heap, address, sizeof *words * at);
        at += 2;
    }
    if (flags & SCOPE_HAS_INFERRED_NAME)
        scope->inferred_name = v8_field(heap, address, sizeof *words * at++);

    uint64_t *position = words + SCOPE_FIXED_WORDS;
    if (!has_position_first &&
        !v8_read_field(heap, address, sizeof *words * at, position, 2 * sizeof *words))
        return false;
    scope->start = v8_integer(position[0]);
    scope->end = v8_integer(position[1]);
    return true;
}

/* A script's own code has the ID 0. CommonJS wraps that of a file in a function. */
static bool read_name(struct v8_heap *heap, struct v8_function *function, uint64_t scope_address)
{
    char name[NAME_SIZE] = "";
    struct scope scope = {0, 0, 0, function->script->length};
    if (function->id && !read_scope(heap, scope_address, &scope))
        return false;
    if (!v8_string_text(heap, scope.name, name, sizeof name))
        return false;
    if (!*name && !v8_string_text(heap, scope.inferred_name, name, sizeof name))
        return false;
    struct scope again;
    if (function->id && (!read_scope(heap, scope_address, &again) || again.name != scope.name ||
                         again.inferred_name != scope.inferred_name))
        return false; /* they moved while we read them */
    if (!*name) {
        const bool is_whole = scope.start == 0 && scope.end >= function->script->length;
        strcpy(name, is_whole ? "(top level)" : "(anonymous)");
    }
    function->first_line = v8_line_of(function->script, scope.start);
    function->first_column = function->first_line ? column_of(function->script, scope.start) : 0;
    function->name = keep_text(heap, name);
    return function->name;
}

static struct v8_function *add_function(struct v8_heap *heap, struct v8_function found,
                                        const uint64_t *words)
{
    const size_t scope_offset = heap->layout->release->shared_scope;
    const uint64_t scope = words[scope_offset / sizeof *words];
    if (found.script && !read_name(heap, &found, scope))
        return NULL;
    if (v8_field(heap, found.shared, scope_offset) != scope)
        return NULL; /* it moved while we read it */
    struct v8_function *function = v8_allocate(heap, sizeof *function);
    if (!function)
        return NULL;
    *function = found;
    function->any_line.function = function;
    v8_remember(heap, &heap->function_by_shared, function->shared, function);
    return function;
}

/* The shared info points at the bytecode, or at baseline code or a record that does. */
static void find_bytecode(struct v8_heap *heap, struct v8_function *function, uint64_t data)
{
    const struct v8_layout *layout = heap->layout;
    uint64_t bytecode = data;
    if (type_of(heap, bytecode) == layout->code_type)
        bytecode = v8_field(heap, bytecode, layout->release->code_data);
    if (type_of(heap, bytecode) != layout->bytecode_type)
        bytecode = v8_field(heap, bytecode, sizeof data * INTERPRETER_DATA_BYTECODE);
    if (type_of(heap, bytecode) != layout->bytecode_type)
        bytecode = 0;

    function->data = bytecode ? data : 0;
    if (bytecode == function->bytecode)
        return;
    function->bytecode = bytecode;
    function->bytecode_length = v8_field(heap, bytecode, sizeof data * BYTECODE_LENGTH);
    function->bytecode_constants = v8_field(heap, bytecode, layout->release->bytecode_constants);
    function->bytecode_since = collector_now(heap->collector);
    if (!bytecode)
        return;

    const struct v8_function *former =
        (const struct v8_function *)map_get(&heap->function_by_bytecode, bytecode);
    heap->reuses_bytecode |= former && !v8_is_same_function(former, function);
    v8_remember(heap, &heap->function_by_bytecode, bytecode, function);
}

struct v8_function *v8_function_of_shared(struct v8_heap *heap, uint64_t shared)
{
    const struct v8_release *release = heap->layout->release;
    struct v8_function *function = (struct v8_function *)map_get(&heap->function_by_shared, shared);
    if (function && function->checked_at >= v8_sample_time(heap))
        return function;

    uint64_t words[SHARED_WORDS];
    if (!v8_read_field(heap, shared, 0, words, sizeof words))
        return function && v8_is_recent(heap, function, function->checked_at) ? function : NULL;
    if (v8_type_of_map(heap, words[0]) != heap->layout->shared_type)
        return NULL;

    /* Under a debugger, Node 20 puts a record of its own between the two. */
    bool has_script;
    const uint64_t owner = words[release->shared_script / sizeof *words];
    struct v8_function found = {.shared = shared, .script = script_at(heap, owner, &has_script)};
    if (!has_script) {
        const uint64_t script = v8_field(heap, owner, sizeof *words * DEBUG_INFO_SCRIPT);
        if (v8_is_object(script))
            found.script = script_at(heap, script, &has_script);
    }
    if (has_script && !found.script)
        return NULL;
    memcpy(&found.id, (const uint8_t *)words + release->shared_id, sizeof found.id);

    if (!function || function->script != found.script || function->id != found.id)
        function = add_function(heap, found, words);
    if (!function)
        return NULL;
    if (function->script && function->data != words[SHARED_DATA])
        find_bytecode(heap, function, words[SHARED_DATA]);
    function->checked_at = heap->now;
    return function;
}

/* Baseline code may stay where it is while its bytecode moves, so a mismatch is looked into. */
bool v8_function_has_bytecode(struct v8_heap *heap, struct v8_function *function, uint64_t bytecode)
{
    if (!function || !function->bytecode || !v8_is_object(bytecode))
        return false;
    if (function->bytecode != bytecode && function->data != function->bytecode &&
        v8_field(heap, function->data, heap->layout->release->code_data) == bytecode)
        find_bytecode(heap, function, function->data);
    return function->bytecode == bytecode;
}

bool v8_is_same_function(const struct v8_function *a, const struct v8_function *b)
{
    if (a == b || !a || !b)
        return a && a == b;
    return a->script && b->script && a->script->id == b->script->id && a->id == b->id &&
           a->script->length == b->script->length;
}

/* The garbage collector overwrites the first word of a closure that it moves, so its type is not
 * checked. The rest still leads to the function, until the place is used again. */
struct v8_function *v8_function_of_closure(struct v8_heap *heap, uint64_t address)
{
    if (!heap->closures &&
        !(heap->closures = v8_allocate(heap, CLOSURE_SLOTS * sizeof *heap->closures)))
        return NULL;
    const struct map hashing = {.size = CLOSURE_SLOTS};
    struct v8_closure *closure = &heap->closures[map_home(&hashing, address)];
    if (closure->address != address)
        *closure = (struct v8_closure){address};

    uint64_t shared;
    if (closure->checked_at < v8_sample_time(heap) &&
        v8_read_field(heap, address, heap->layout->release->closure_shared, &shared,
                      sizeof shared)) {
        struct v8_function *function = v8_function_of_shared(heap, shared);
        if (closure->function && !v8_is_same_function(function, closure->function))
            closure->since = collector_now(heap->collector);
        closure->function = function;
        closure->checked_at = heap->now;
    }
    const bool holds = closure->since <= v8_sample_time(heap) &&
                       v8_is_recent(heap, closure->function, closure->checked_at);
    return holds ? closure->function : NULL;
}

/* A dead shared info can outlast its bytecode, so that is checked too. */
struct v8_function *v8_function_of_bytecode(struct v8_heap *heap, uint64_t bytecode)
{
    struct v8_function *function =
        (struct v8_function *)map_get(&heap->function_by_bytecode, bytecode);
    if (!function || v8_may_be_replaced(heap, function) ||
        v8_function_of_shared(heap, function->shared) != function ||
        function->bytecode != bytecode || function->bytecode_since > v8_sample_time(heap))
        return NULL;

    uint64_t words[6];
    const size_t constants = heap->layout->release->bytecode_constants / sizeof *words;
    const bool is_same = v8_read_field(heap, bytecode, 0, words, sizeof words) &&
                         v8_type_of_map(heap, words[0]) == heap->layout->bytecode_type &&
                         words[BYTECODE_LENGTH] == function->bytecode_length &&
                         words[constants] == function->bytecode_constants;
    return is_same ? function : NULL;
}
