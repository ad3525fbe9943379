/* Reading words, types and strings from V8's heap. Any address may hold anything by now. */
#include <sys/param.h>
#include <unistr.h>

#include "base/scope.h"
#include "collect/providers/v8/v8.h"

enum {
    MAP_TYPE_OFFSET = 12,
    TEXT_UNITS_MAX = 2048,
    STRING_DEPTH_MAX = 32,
};

/* The bits of a string's type. */
enum {
    STRING_TYPES = 0x80, /* all are below this */
    STRING_FORM = 0x07,
    STRING_SEQUENTIAL = 0, /* the characters follow the length */
    STRING_CONS = 1,       /* two strings, joined */
    STRING_EXTERNAL = 2,   /* the characters are outside the heap */
    STRING_SLICED = 3,     /* a part of another */
    STRING_THIN = 5,       /* it stands for another */
    STRING_IS_LATIN1 = 0x08,
    STRING_LACKS_POINTER = 0x10, /* to its external characters */
};

struct string_header {
    uint64_t map;
    uint32_t hash;
    int32_t length;
};

void *v8_allocate(struct v8_heap *heap, size_t size)
{
    struct output *out = &heap->collector->out;
    scoped_free void *block = output_allocated(out, calloc(1, size ?: 1));
    if (!block || output_failed(out, vec_push(&heap->blocks, block)))
        return NULL;
    heap->bytes += size;
    return take_ptr(block);
}

void v8_remember(struct v8_heap *heap, struct map *map, uint64_t key, const void *value)
{
    const size_t before = map->count;
    output_failed(&heap->collector->out, map_put(map, key, (uintptr_t)value));
    heap->bytes += (map->count - before) * 2 * sizeof *map->slots;
}

void v8_heap_clear(struct v8_heap *heap)
{
    map_free(&heap->type_by_map);
    map_free(&heap->script_by_address);
    map_free(&heap->function_by_shared);
    map_free(&heap->function_by_bytecode);
    map_free(&heap->searched_at);
    ranges_clear(&heap->code);
    vec_each (block, &heap->blocks)
        free(*block);
    vec_free(&heap->blocks);
    *heap = (struct v8_heap){heap->collector, heap->layout,   heap->pid,
                             heap->now,       heap->was_read, heap->reuses_bytecode};
}

bool v8_read(struct v8_heap *heap, uint64_t address, void *out, size_t size)
{
    if (!size)
        return true;
    const bool is_read =
        SYSTEM_ASK(heap->collector->system, read_memory, heap->pid, address, out, size) == size;
    heap->was_read |= is_read;
    return is_read;
}

bool v8_read_field(struct v8_heap *heap, uint64_t object, size_t offset, void *out, size_t size)
{
    return v8_is_object(object) && v8_read(heap, object - 1 + offset, out, size);
}

uint64_t v8_field(struct v8_heap *heap, uint64_t object, size_t offset)
{
    uint64_t word;
    return v8_read_field(heap, object, offset, &word, sizeof word) ? word : 0;
}

/* A map describes a kind of object. The map of a map is its own map, which tells them from other
 * objects. Those of the types that we look for are never moved or freed. */
int v8_type_of_map(struct v8_heap *heap, uint64_t map)
{
    const uint64_t known = map_get(&heap->type_by_map, map);
    if (known)
        return (int)known - 1;

    uint64_t words[2];
    if (!v8_read_field(heap, map, 0, words, sizeof words) || !v8_is_object(words[0]) ||
        v8_field(heap, words[0], 0) != words[0])
        return -1;
    uint16_t type;
    memcpy(&type, (const uint8_t *)words + MAP_TYPE_OFFSET, sizeof type);
    v8_remember(heap, &heap->type_by_map, map, (const void *)(uintptr_t)(type + 1));
    return type;
}

/* Returns the object's type, or -1 if there is none at the address.
 *
 * When the garbage collector has copied an object, it puts the address of the copy in place of the
 * map, and corrects the pointers to the object only later. *object is then set to the copy. */
static int read_header(struct v8_heap *heap, uint64_t *object, struct string_header *header)
{
    if (!v8_read_field(heap, *object, 0, header, sizeof *header))
        return -1;
    if (v8_is_object(header->map + 1)) {
        *object = header->map + 1;
        if (!v8_read_field(heap, *object, 0, header, sizeof *header))
            return -1;
    }
    return v8_type_of_map(heap, header->map);
}

static bool is_string(int type, const struct string_header *header)
{
    return type >= 0 && type < STRING_TYPES && header->length >= 0;
}

int32_t v8_string_length(struct v8_heap *heap, uint64_t string)
{
    struct string_header header;
    const int type = read_header(heap, &string, &header);
    return is_string(type, &header) ? header.length : -1;
}

static bool read_characters(struct v8_heap *heap, int type, uint64_t address, uint32_t from,
                            uint32_t count, uint16_t *out)
{
    if (!(type & STRING_IS_LATIN1))
        return v8_read(heap, address + from * sizeof *out, out, count * sizeof *out);
    const uint8_t *bytes = (const uint8_t *)out;
    if (!v8_read(heap, address + from, out, count))
        return false;
    for (uint32_t i = count; i--;)
        out[i] = bytes[i];
    return true;
}

static bool read_part(struct v8_heap *heap, uint64_t string, uint32_t from, uint32_t count,
                      uint16_t *out, int depth)
{
    struct string_header header;
    if (!count)
        return true;
    const int type = depth < STRING_DEPTH_MAX ? read_header(heap, &string, &header) : -1;
    if (!is_string(type, &header) || (uint64_t)from + count > (uint64_t)header.length)
        return false;
    if ((type & STRING_FORM) == STRING_SEQUENTIAL)
        return read_characters(heap, type, string - 1 + sizeof header, from, count, out);

    const uint64_t first = v8_field(heap, string, sizeof header);
    const uint64_t second = v8_field(heap, string, sizeof header + 8);
    switch (type & STRING_FORM) {
    case STRING_EXTERNAL:
        return !(type & STRING_LACKS_POINTER) &&
               read_characters(heap, type, second, from, count, out);
    case STRING_THIN:
        return read_part(heap, first, from, count, out, depth + 1);
    case STRING_SLICED:
        return read_part(heap, first, from + v8_integer(second), count, out, depth + 1);
    case STRING_CONS: {
        const int32_t split = v8_string_length(heap, first);
        if (split < 0)
            return false;
        const uint32_t left = from < (uint32_t)split ? MIN(count, split - from) : 0;
        return read_part(heap, first, from, left, out, depth + 1) &&
               read_part(heap, second, from + left - split, count - left, out + left, depth + 1);
    }
    default:
        return false;
    }
}

bool v8_string_read(struct v8_heap *heap, uint64_t string, uint32_t from, uint32_t count,
                    uint16_t *out)
{
    return read_part(heap, string, from, count, out, 0);
}

bool v8_string_text(struct v8_heap *heap, uint64_t string, char *out, size_t size)
{
    *out = '\0';
    if (!v8_is_object(string))
        return true;
    struct string_header header;
    const int type = read_header(heap, &string, &header);
    if (!is_string(type, &header))
        return type >= STRING_TYPES;

    uint16_t units[TEXT_UNITS_MAX];
    const size_t count = MIN(header.length, TEXT_UNITS_MAX);
    if (!v8_string_read(heap, string, 0, count, units))
        return false;

    size_t used = 0;
    for (size_t i = 0; i < count;) {
        ucs4_t character;
        i += u16_mbtouc(&character, units + i, count - i);
        const int bytes =
            u8_uctomb((uint8_t *)out + used, character ?: 0xfffd, (int)(size - 1 - used));
        if (bytes < 0)
            break;
        used += bytes;
    }
    out[used] = '\0';
    return true;
}
