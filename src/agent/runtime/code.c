/* The JIT code and the interpreted functions that the process has. */
#include <inttypes.h>
#include <search.h>
#include <string.h>

#include "agent/runtime/runtime.h"
#include "base/error.h"
#include "base/options.h"
#include "base/scope.h"
#include "os/clock.h"

#define ADDRESS_LIMIT (UINT64_C(1) << 56)

/* Where a function's record lies in the present generation. It is kept nowhere else, since fresh
 * memory is most of what a code event costs. */
union place {
    struct {
        uint32_t offset, size : 31, moved : 1;
    };
    uint64_t value;
};

static struct ranges code; /* each value is a union place */
static void *functions;    /* a tree of records, by name and file */
static uint32_t function_count;

static int check_range(struct range range)
{
    if (range.start && range.start < range.end && range.end <= ADDRESS_LIMIT &&
        range.end - range.start <= UINT32_MAX)
        return 0;
    return fail(EINVAL, "code cannot take %" PRIu64 " bytes at 0x%" PRIx64, range.end - range.start,
                range.start);
}

static int check_count(const void *table, size_t count, size_t size, const char *what)
{
    if (count > OWNPERF_CODE_TABLE_MAX || count > size)
        return fail(EINVAL, "%zu %s are too many: the most is one a byte, and %d", count, what,
                    OWNPERF_CODE_TABLE_MAX);
    return count && !table ? fail(EINVAL, "the %s are counted, but NULL", what) : 0;
}

static int check_tables(const struct ownperf_code_options *o, size_t size)
{
    int err = check_count(o->lines, o->line_count, size, "lines");
    if (!err)
        err = check_count(o->steps, o->step_count, size, "steps");
    for (size_t i = 0; !err && i < o->line_count; i++)
        if (o->lines[i].offset >= size || (i && o->lines[i].offset < o->lines[i - 1].offset))
            return fail(EINVAL, "the offsets of lines must rise, and lie within the code");
    for (size_t i = 0; !err && i < o->step_count; i++) {
        uint32_t bytes = o->steps[i].frame_size;
        if (o->steps[i].offset >= size || (i && o->steps[i].offset < o->steps[i - 1].offset))
            return fail(EINVAL, "the offsets of steps must rise, and lie within the code");
        if (bytes != OWNPERF_CODE_FRAME_POINTER && (bytes > OWNPERF_CODE_FRAME_MAX || bytes % 8))
            return fail(EINVAL, "a frame's size must be a multiple of 8 up to %d, not %u",
                        OWNPERF_CODE_FRAME_MAX, bytes);
    }
    return err;
}

/* A record's two strings. */
struct names {
    const char *name, *file;
    size_t name_length, file_length;
};

static int measure(struct names *names, const char *name, const char *file)
{
    if (!name || !*name)
        return fail(EINVAL, "a function needs a name");
    *names = (struct names){name, file ?: "", strnlen(name, OWNPERF_CODE_NAME_MAX),
                            file ? strnlen(file, OWNPERF_CODE_NAME_MAX) : 0};
    return 0;
}

static uint32_t size_with(const struct names *names, size_t fixed)
{
    return record_size(fixed + names->name_length + names->file_length + 2);
}

static void put_names(char *at, const struct names *names)
{
    at = stpcpy(mempcpy(at, names->name, names->name_length), "") + 1;
    stpcpy(mempcpy(at, names->file, names->file_length), "");
}

/* Returns the bytes that a snapshot saves. */
static int64_t drop(struct range_entry entry)
{
    ranges_remove(&code, entry.range.start);
    return (union place){.value = entry.value}.size;
}

static int64_t drop_all_in(struct range range)
{
    int64_t bytes = 0;
    for (struct range_entry old; (old = ranges_find(&code, range.start, range.end)).value;)
        bytes += drop(old);
    return bytes;
}

static int journal_removal(struct range range, int64_t saved)
{
    struct remove_record change = {{sizeof change, JOURNAL_REMOVE, clock_now()}, range};
    return journal_add(&change.header, -saved);
}

static int write_code(struct range range, const struct names *names,
                      const struct ownperf_code_options *o)
{
    size_t lines = o->line_count * sizeof *o->lines, steps = o->step_count * sizeof *o->steps;
    uint32_t size = size_with(names, sizeof(struct code_record) + lines + steps), offset;
    struct record *header;
    int err = journal_reserve(size, &header, &offset);
    if (err)
        return err;
    int64_t saved = drop_all_in(range);
    if (!ranges_add(&code, range, (union place){{offset, size}}.value))
        return journal_removal(range, saved) ?: fail_memory();

    struct code_record *record = (struct code_record *)header;
    *record = (struct code_record){
        {size, JOURNAL_CODE, clock_now()}, range, o->line_count, o->step_count};
    char *at = (char *)(record + 1);
    at = lines ? mempcpy(at, o->lines, lines) : at;
    put_names(steps ? mempcpy(at, o->steps, steps) : at, names);
    return journal_commit(size, size - saved);
}

int ownperf_code_add(const void *start, size_t size, const char *name,
                     const struct ownperf_code_options *options)
{
    struct range range = {(uintptr_t)start, (uintptr_t)start + size};
    struct ownperf_code_options o = {0};
    struct names names;
    int err = check_range(range);
    if (err)
        return err;
    if (options)
        err = options_copy(&o, sizeof o, options);
    if (options && !err)
        err = check_tables(&o, size);
    if (!err)
        err = measure(&names, name, o.file);

    RUNTIME_LOCKED();
    if (!err && !(err = write_code(range, &names, &o)))
        return 0;
    /* What was there must not give its name to this code. */
    int64_t saved = drop_all_in(range);
    return (saved ? journal_removal(range, saved) : 0) ?: err;
}

static int find(const void *start, struct range_entry *found)
{
    *found = ranges_find(&code, (uintptr_t)start, (uintptr_t)start + 1);
    if (found->value && found->range.start == (uintptr_t)start)
        return 0;
    return fail(ENOENT, "no code that was added begins at %p", start);
}

int ownperf_code_move(const void *start, const void *new_start)
{
    RUNTIME_LOCKED();
    struct range_entry old;
    int err = find(start, &old);
    if (err)
        return err;
    struct range from = old.range;
    struct range to = {(uintptr_t)new_start, (uintptr_t)new_start + from.end - from.start};
    int64_t size = drop(old);
    if ((err = check_range(to)))
        return journal_removal(from, size) ?: err;

    union place place = {.value = old.value};
    int64_t saved = drop_all_in(to);
    place.moved = true;
    if (!ranges_add(&code, to, place.value)) {
        err = journal_removal(from, size + saved);
        if (!err)
            err = journal_removal(to, 0);
        return err ?: fail_memory();
    }
    struct move_record change = {{sizeof change, JOURNAL_MOVE, clock_now()}, from.start, to.start};
    return journal_add(&change.header, -saved);
}

int ownperf_code_remove(const void *start)
{
    RUNTIME_LOCKED();
    struct range_entry old;
    return find(start, &old) ?: journal_removal(old.range, drop(old));
}

static int compare_functions(const void *left, const void *right)
{
    const struct function_record *a = left, *b = right;
    size_t file_at = strlen(a->text) + 1;
    return strcmp(a->text, b->text) ?: strcmp(a->text + file_at, b->text + file_at);
}

int ownperf_function_add(const char *name, const char *file, uint32_t *function)
{
    struct names names;
    *function = 0;
    int err = measure(&names, name, file);
    if (err)
        return err;
    uint32_t size = size_with(&names, offsetof(struct function_record, text));
    scoped_free struct function_record *made = calloc(1, size);
    if (!made)
        return fail_memory();
    made->header = (struct record){size, JOURNAL_FUNCTION};
    put_names(made->text, &names);

    RUNTIME_LOCKED();
    struct function_record **found = tsearch(made, &functions, compare_functions);
    if (!found)
        return fail_memory();
    if (*found == made) {
        take_ptr(made)->number = ++function_count;
        err = journal_add(&(*found)->header, size);
    }
    *function = (*found)->number;
    return err;
}

struct snapshot {
    const uint8_t *previous;
    uint64_t time;
};

/* We do not keep the time at which code was moved, so its new address counts only from now on. */
static uint64_t keep_code(struct range_entry entry, void *context)
{
    const struct snapshot *snapshot = context;
    union place place = {.value = entry.value};
    struct code_record *copy =
        journal_keep(snapshot->previous + place.offset, place.size, &place.offset);
    copy->range = entry.range;
    if (place.moved)
        copy->header.time = snapshot->time;
    place.moved = false;
    return place.value;
}

static void keep_function(const void *node, VISIT when, int depth)
{
    const struct record *record = *(const struct record *const *)node;
    (void)depth;
    if (when == postorder || when == leaf)
        journal_keep(record, record->size, NULL);
}

void code_snapshot(const uint8_t *previous)
{
    ranges_visit(&code, keep_code, &(struct snapshot){previous, clock_now()});
    twalk(functions, keep_function);
}

static uint64_t add_size(struct range_entry entry, void *sum)
{
    *(uint64_t *)sum += (union place){.value = entry.value}.size;
    return entry.value;
}

uint64_t code_forget(void)
{
    uint64_t bytes = 0;
    ranges_visit(&code, add_size, &bytes);
    ranges_clear(&code);
    return bytes;
}
