/* Finding the code that V8 has compiled at an address, and the calls that it inlined there.
 *
 * Machine code lies in an "instruction stream", whose header points at a Code object, which points
 * back. Optimized code's "data", which V8 keeps for undoing the optimization, names its function
 * and those inlined into it. Its table of positions says which of them each instruction came from.
 */
#include <sys/param.h>

#include "base/cursor.h"
#include "base/scope.h"
#include "base/search.h"
#include "collect/providers/v8/v8.h"

enum {
    PAGE_BYTES = 4096,
    CHUNK_BYTES = 256 << 10, /* in which V8 takes memory for its heap */
    STREAM_ALIGNMENT = 16,
    CODE_BYTES_MAX = 1 << 20,
    TABLE_BYTES_MAX = 1 << 20,
    INLINED_MAX = 1024,
    ARRAY_HEADER_BYTES = 16, /* a map and a length */
    PROLOGUE_BYTES_MAX = 128,
    EPILOGUE_BYTES_MAX = 32,
};

/* The words of a Code object. */
enum {
    CODE_STREAM = 4,
    CODE_START = 5,
    CODE_WORDS = 8,
    CODE_KIND_MASK = 15,
};

#define SEARCH_INTERVAL (200 * NS_PER_MS)

/* Inlined calls. */

/* A place in the source, in the code's own function or in an inlined call. */
static uint32_t offset_in_source(uint64_t position)
{
    return (position >> 1 & 0x3fffffff) - 1;
}

static int32_t inlining_of(uint64_t position)
{
    return (int32_t)(position >> 31 & 0xffff) - 1;
}

/* One inlined call, as the code's data lists them. */
struct inlining {
    uint64_t position; /* of the call */
    int32_t literal;   /* the index of its shared info; -1 for the code's own function */
    uint32_t padding;
};

static uint64_t element(struct v8_heap *heap, uint64_t array, size_t index)
{
    return v8_field(heap, array, ARRAY_HEADER_BYTES + index * sizeof(uint64_t));
}

/* A malloc'ed copy of a byte array, or NULL. */
static void *read_bytes(struct v8_heap *heap, uint64_t array, size_t *size)
{
    uint64_t header[2];
    if (!v8_read_field(heap, array, 0, header, sizeof header) ||
        v8_type_of_map(heap, header[0]) < 0)
        return NULL;
    *size = (uint32_t)v8_integer(header[1]);
    if (*size > TABLE_BYTES_MAX)
        return NULL;
    scoped_free void *bytes = output_allocated(&heap->collector->out, malloc(*size + 1));
    if (!bytes || !v8_read_field(heap, array, sizeof header, bytes, *size))
        return NULL;
    return take_ptr(bytes);
}

static struct v8_function *script_function(struct v8_heap *heap, uint64_t shared)
{
    struct v8_function *function = v8_function_of_shared(heap, shared);
    return function && function->script ? function : NULL;
}

/* `callees` has the function of each of the `count` inlined calls that the position may be in. */
static bool make_call(const struct v8_code *code, struct v8_function *const *callees,
                      uint32_t count, uint64_t position, struct v8_call *call)
{
    call->caller = inlining_of(position);
    if (call->caller >= (int32_t)count)
        return false;
    const struct v8_function *function = call->caller < 0 ? code->function : callees[call->caller];
    call->line =
        (struct v8_line){function, v8_line_of(function->script, offset_in_source(position))};
    return true;
}

/* A call is listed after the one that it lies in, so following callers comes to an end. */
static bool read_inlinings(struct v8_heap *heap, struct v8_code *code, struct v8_function **callees)
{
    const struct v8_release *release = heap->layout->release;
    size_t size;
    scoped_free struct inlining *inlinings =
        read_bytes(heap, element(heap, code->data, release->data_inlinings), &size);
    if (!inlinings || size / sizeof *inlinings > INLINED_MAX)
        return false;
    code->inlined_count = size / sizeof *inlinings;
    code->inlined_at = v8_allocate(heap, code->inlined_count * sizeof *code->inlined_at);
    if (!code->inlined_at)
        return false;

    const uint64_t literals = element(heap, code->data, release->data_literals);
    for (uint32_t i = 0; i < code->inlined_count; i++) {
        const uint64_t weak_bit = 2;
        const int32_t index = inlinings[i].literal;
        callees[i] = index < 0 ? code->function
                               : script_function(heap, element(heap, literals, index) & ~weak_bit);
        if (!callees[i] ||
            !make_call(code, callees, i, inlinings[i].position, &code->inlined_at[i]))
            return false;
    }
    return true;
}

/* Seven bits to a byte, lowest first. The top bit says that more follow. */
static uint64_t read_number(struct cursor *in)
{
    uint64_t value = 0;
    uint8_t byte = 0x80;
    for (unsigned shift = 0; byte & 0x80; shift += 7) {
        byte = cursor_read(in, uint8_t);
        value |= shift < 64 ? (uint64_t)(byte & 0x7f) << shift : 0;
    }
    return value;
}

static uint64_t undo_zigzag(uint64_t value)
{
    return value >> 1 ^ -(value & 1);
}

/* Each entry of the table is two differences from the last: of the offset in the code, and of the
 * position. */
static bool read_positions(struct v8_heap *heap, struct v8_code *code, uint64_t table,
                           struct v8_function *const *callees)
{
    size_t size;
    scoped_free uint8_t *bytes = read_bytes(heap, table, &size);
    if (!bytes)
        return false;
    size_t numbers = 0;
    for (size_t i = 0; i < size; i++)
        numbers += bytes[i] < 0x80;
    code->positions = v8_allocate(heap, numbers / 2 * sizeof *code->positions);
    if (!code->positions)
        return false;

    struct cursor in = cursor_over(bytes, size);
    uint64_t offset = 0, position = 0;
    while (code->position_count < numbers / 2) {
        /* The other bits, or the sign, say whether a statement begins there. */
        offset += read_number(&in) >> (heap->layout->release->positions_have_flags ? 2 : 1);
        position += undo_zigzag(read_number(&in));
        struct v8_call *call = &code->positions[code->position_count++];
        call->offset = offset;
        if (offset > code->range.end - code->range.start ||
            !make_call(code, callees, code->inlined_count, position, call))
            return false;
    }
    return true;
}

/* It comes just before the shared info. */
static uint64_t serial_of(struct v8_heap *heap, const struct v8_code *code)
{
    return element(heap, code->data, heap->layout->release->data_shared - 1);
}

static bool read_optimized(struct v8_heap *heap, struct v8_code *code, uint64_t positions)
{
    code->serial = serial_of(heap, code);

    /* From Node 24 on the shared info is wrapped in an object of one field. */
    const uint64_t shared = element(heap, code->data, heap->layout->release->data_shared);
    code->function = script_function(heap, shared);
    if (!code->function)
        code->function = script_function(heap, v8_field(heap, shared, sizeof shared));

    struct v8_function *callees[INLINED_MAX];
    return code->function && read_inlinings(heap, code, callees) &&
           read_positions(heap, code, positions, callees);
}

/* Past the last position lie the slow paths of any of the calls, and exits to the interpreter. */
struct v8_call *v8_call_at(const struct v8_code *code, uint64_t address)
{
    const uint64_t offset = address - code->range.start;
    const size_t before =
        count_leading(i, code->position_count, code->positions[i].offset <= offset);
    return before && before < code->position_count ? &code->positions[before - 1] : NULL;
}

/* Prologues and epilogues on x86-64. */

/* The end of an epilogue that drops a variable number of arguments. It pops the return address into
 * a register, and at last pushes it again and returns. */
struct long_return {
    const uint8_t *pop, *push;
    enum v8_return_place place;
};

/* TurboFan uses R10, and Maglev R9. False if the epilogue has only a plain return. */
static bool find_long_return(const uint8_t *code, size_t size, struct long_return *found)
{
    static const struct {
        uint8_t pop[2], push_and_return[3];
        enum v8_return_place place;
    } forms[] = {
        {{0x41, 0x5a}, {0x41, 0x52, 0xc3}, V8_IN_R10},
        {{0x41, 0x59}, {0x41, 0x51, 0xc3}, V8_IN_R9},
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        const uint8_t *push =
            memmem(code, size, forms[i].push_and_return, sizeof forms[i].push_and_return);
        const uint8_t *pop =
            push ? memmem(code, push - code, forms[i].pop, sizeof forms[i].pop) : NULL;
        if (pop) {
            *found = (struct long_return){pop, push, forms[i].place};
            return true;
        }
    }
    return false;
}

/* Writes the parts of the code in which it has no frame, and returns their number. `out` may be
 * NULL. */
static uint32_t list_frameless(const uint8_t *code, size_t size, struct v8_frameless *out)
{
    static const uint8_t enter[] = {0x55, 0x48, 0x89, 0xe5}; /* push %rbp; mov %rsp, %rbp */
    static const uint8_t leave[] = {0x48, 0x8b, 0xe5, 0x5d}; /* mov %rbp, %rsp; pop %rbp */
    uint32_t count = 0;
#define ADD(start, end, place) \
    (out ? out[count] = (struct v8_frameless){(start)-code, (end)-code, place}, count++ : count++)

    const uint8_t *end = code + size;
    const uint8_t *at = memmem(code, MIN(size, PROLOGUE_BYTES_MAX), enter, sizeof enter);
    if (at) {
        ADD(code, at + 1, V8_AT_SP);
        ADD(at + 1, at + sizeof enter, V8_ABOVE_SP);
    }
    for (at = code; (at = memmem(at, end - at, leave, sizeof leave));) {
        at += sizeof leave;
        struct long_return found;
        if (find_long_return(at, MIN(end - at, EPILOGUE_BYTES_MAX), &found)) {
            ADD(at, found.pop + 1, V8_AT_SP);
            ADD(found.pop + 1, found.push + 1, found.place);
            ADD(found.push + 1, found.push + 3, V8_AT_SP);
        } else {
            ADD(at, at + 1, V8_AT_SP);
        }
    }
#undef ADD
    return count;
}

static bool find_frameless(struct v8_heap *heap, struct v8_code *code)
{
    const size_t size = code->range.end - code->range.start;
    scoped_free uint8_t *bytes = output_allocated(&heap->collector->out, malloc(size));
    if (!bytes || !v8_read(heap, code->range.start, bytes, size))
        return false;
    struct v8_frameless *parts =
        v8_allocate(heap, list_frameless(bytes, size, NULL) * sizeof *parts);
    if (!parts)
        return false;
    code->frameless = parts;
    code->frameless_count = list_frameless(bytes, size, parts);
    return true;
}

enum v8_return_place v8_return_place_at(const struct v8_code *code, uint64_t address)
{
    const uint64_t offset = address - code->range.start;
    for (uint32_t i = 0; i < code->frameless_count; i++)
        if (offset >= code->frameless[i].start && offset < code->frameless[i].end)
            return code->frameless[i].place;
    return V8_IN_FRAME;
}

/* Code objects. */

/* Whether the object is the Code of the stream. If so, fill in what it says by itself. */
static bool read_code_object(struct v8_heap *heap, uint64_t stream, uint64_t object,
                             struct v8_code *code, uint64_t *positions)
{
    const struct v8_layout *layout = heap->layout;
    uint64_t words[CODE_WORDS];
    if (!v8_read_field(heap, object, 0, words, sizeof words) || words[CODE_STREAM] != stream ||
        v8_type_of_map(heap, words[0]) != layout->code_type)
        return false;
    uint32_t flags, size;
    memcpy(&flags, (const uint8_t *)words + layout->release->code_flags, sizeof flags);
    memcpy(&size, (const uint8_t *)words + layout->release->code_size, sizeof size);
    if (!size || size > CODE_BYTES_MAX || words[CODE_START] - stream > PAGE_BYTES)
        return false;

    *code = (struct v8_code){
        .range = {words[CODE_START], words[CODE_START] + size},
        .stream = stream,
        .object = object,
        .data = words[layout->release->code_data / sizeof *words],
    };
    *positions = words[layout->release->code_positions / sizeof *words];
    const int32_t kind = (int32_t)(flags & CODE_KIND_MASK);
    if (kind == layout->release->regexp_kind)
        code->kind = V8_REGEXP;
    else if (kind >= layout->baseline_kind)
        code->kind = kind == layout->baseline_kind ? V8_BASELINE : V8_OPTIMIZED;
    return true;
}

/* The nearest stream that begins at or before the address. */
static bool search_back(struct v8_heap *heap, uint64_t address, struct v8_code *code,
                        uint64_t *positions)
{
    uint64_t words[PAGE_BYTES / sizeof(uint64_t)];
    const uint64_t last_page = address - address % PAGE_BYTES;
    for (uint64_t page = last_page; last_page - page <= CODE_BYTES_MAX; page -= PAGE_BYTES) {
        if (!v8_read(heap, page, words, sizeof words))
            return false;
        for (size_t at = PAGE_BYTES; at;) {
            at -= STREAM_ALIGNMENT;
            const uint64_t *header = words + at / sizeof *words;
            if (page + at <= address && v8_is_object(header[0]) && v8_is_object(header[1]) &&
                read_code_object(heap, page + at + 1, header[1], code, positions))
                return true;
        }
    }
    return false;
}

static bool is_unchanged(struct v8_heap *heap, const struct v8_code *code, uint64_t object)
{
    struct v8_code now;
    uint64_t positions;
    return object == code->object &&
           read_code_object(heap, code->stream, object, &now, &positions) &&
           now.range.end == code->range.end && now.kind == code->kind && now.data == code->data &&
           (code->kind != V8_OPTIMIZED || serial_of(heap, code) == code->serial);
}

static struct v8_code *add_code(struct v8_heap *heap, uint64_t address)
{
    /* WebAssembly's code, or another JIT's, would be searched in vain for each sample. */
    const uint64_t chunk = address / CHUNK_BYTES, searched_at = map_get(&heap->searched_at, chunk);
    if (searched_at && heap->now < searched_at + SEARCH_INTERVAL)
        return NULL;
    struct v8_code found;
    uint64_t positions;
    if (!search_back(heap, address, &found, &positions)) {
        v8_remember(heap, &heap->searched_at, chunk, (const void *)heap->now);
        return NULL;
    }

    if (address < found.range.start || address >= found.range.end)
        return NULL;
    if (found.kind == V8_OPTIMIZED && !read_optimized(heap, &found, positions))
        return NULL;
    const bool makes_own_frame = found.kind == V8_OPTIMIZED || found.kind == V8_REGEXP;
    if (makes_own_frame && !HAS_LINK_REGISTER && !find_frameless(heap, &found))
        return NULL;
    if (!is_unchanged(heap, &found, v8_field(heap, found.stream, sizeof(uint64_t))))
        return NULL;
    found.since = collector_now(heap->collector);
    found.checked_at = heap->now;

    struct v8_code *code = v8_allocate(heap, sizeof *code);
    if (!code)
        return NULL;
    *code = found;
    for (struct range_entry old;
         (old = ranges_find(&heap->code, code->range.start, code->range.end)).value;)
        ranges_remove(&heap->code, old.range.start);
    if (!ranges_add(&heap->code, code->range, (uintptr_t)code))
        output_failed(&heap->collector->out, fail_memory());
    return code;
}

struct v8_code *v8_code_at(struct v8_heap *heap, uint64_t address)
{
    struct v8_code *code = (struct v8_code *)ranges_find(&heap->code, address, address + 1).value;
    if (!code)
        return add_code(heap, address);
    if (code->checked_at >= v8_sample_time(heap))
        return code;

    uint64_t object;
    if (!v8_read_field(heap, code->stream, sizeof object, &object, sizeof object))
        return v8_is_recent(heap, code->function, code->checked_at) ? code : NULL;
    if (is_unchanged(heap, code, object)) {
        code->checked_at = heap->now;
        return code;
    }
    ranges_remove(&heap->code, code->range.start);
    return add_code(heap, address);
}
