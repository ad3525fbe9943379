#include "events/tracepoint.h"

#include "base/error.h"
#include "base/scope.h"

#define IDENTIFIER "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

const struct field_kind field_kinds[TYPE_COUNT] = {
    [OWNPERF_INLINE_S8] = {"s8", 1},       [OWNPERF_INLINE_S16] = {"s16", 2},
    [OWNPERF_INLINE_S32] = {"s32", 4},     [OWNPERF_INLINE_S64] = {"s64", 8},
    [OWNPERF_INLINE_U8] = {"u8", 1},       [OWNPERF_INLINE_U16] = {"u16", 2},
    [OWNPERF_INLINE_U32] = {"u32", 4},     [OWNPERF_INLINE_U64] = {"u64", 8},
    [OWNPERF_INLINE_FLOAT] = {"f32", 4},   [OWNPERF_INLINE_DOUBLE] = {"f64", 8},
    [OWNPERF_INLINE_POINTER] = {"x64", 8}, [OWNPERF_INLINE_STRING] = {"string", 0},
    [OWNPERF_INLINE_BLOB] = {"blob", 0},
};

static bool add_field(struct shape *shape, char *name)
{
    const char *kind = strsep(&name, ":");
    int type = 1;
    while (type < TYPE_COUNT && strcmp(field_kinds[type].name, kind) != 0)
        type++;
    if (type == TYPE_COUNT || shape->field_count == SHAPE_FIELDS_MAX || !name || !*name ||
        name[strspn(name, IDENTIFIER)])
        return false;
    shape->types[shape->field_count] = type;
    shape->names[shape->field_count++] = name;
    shape->size += field_kinds[type].size;
    shape->varies |= !field_kinds[type].size;
    return true;
}

/* Takes the last of the fields that are still counted as the program's. */
static bool ends_with(struct shape *shape, int type)
{
    return shape->own_count && shape->types[--shape->own_count] == type;
}

static bool fits_phase(struct shape *shape)
{
    shape->own_count = shape->field_count;
    if (shape->phase > PHASE_END) {
        int most = shape->phase == PHASE_FLOW_BEGIN ? OWNPERF_TRACE_FIELDS_MAX + 1 : 1;
        int last = shape->phase == PHASE_VALUE ? OWNPERF_INLINE_DOUBLE : OWNPERF_INLINE_U64;
        return shape->phase < PHASES && !shape->counted && !shape->counter_count &&
               shape->own_count && shape->own_count <= most &&
               shape->types[shape->own_count - 1] == last;
    }
    for (int i = 0; i < shape->counter_count; i++)
        if (!shape->counted || !ends_with(shape, OWNPERF_INLINE_U64))
            return false;
    if (shape->counted && !ends_with(shape, OWNPERF_INLINE_U8))
        return false;
    if (shape->phase == PHASE_END)
        return ends_with(shape, OWNPERF_INLINE_U64) && ends_with(shape, OWNPERF_INLINE_U32) &&
               !shape->own_count;
    if (shape->phase == PHASE_BEGIN && (shape->counted || !ends_with(shape, OWNPERF_INLINE_U32)))
        return false;
    return shape->own_count <= OWNPERF_TRACE_FIELDS_MAX;
}

static bool parse(struct shape *shape, char *fields, char *counters)
{
    for (char *item; (item = strsep(&fields, " "));)
        if (*item && !add_field(shape, item))
            return false;
    for (char *item; (item = strsep(&counters, "\n")) && counters;) {
        if (shape->counter_count == OWNPERF_EVENTS_MAX)
            return false;
        shape->counters[shape->counter_count++] = item;
    }
    return fits_phase(shape);
}

int catalog_add(struct catalog *catalog, const struct event *event)
{
    const struct event_tracepoint *t = &event->tracepoint;
    if (t->id != catalog->shapes.count + 1 || t->id > SHAPES_MAX)
        return -EBADMSG;
    scoped_free struct shape *shape =
        malloc(sizeof *shape + strlen(t->name) + strlen(t->fields) + strlen(t->counters) + 3);
    if (!shape || vec_reserve(&catalog->shapes, t->id))
        return fail_memory();

    *shape = (struct shape){t->id, t->phase, .counted = t->counted, .name = shape->text};
    char *fields = stpcpy(shape->text, t->name) + 1, *counters = stpcpy(fields, t->fields) + 1;
    strcpy(counters, t->counters);
    if (!parse(shape, fields, counters))
        return -EBADMSG;
    catalog->shapes.at[catalog->shapes.count++] = take_ptr(shape);
    return 0;
}

void catalog_free(struct catalog *catalog)
{
    vec_each (shape, &catalog->shapes)
        free(*shape);
    vec_free(&catalog->shapes);
}

struct field_value field_read(struct cursor *in, int type)
{
    struct field_value value = {0};
    if (type == OWNPERF_INLINE_STRING) {
        value.data = cursor_string(in);
    } else if (type == OWNPERF_INLINE_BLOB) {
        value.bits = cursor_read(in, uint64_t);
        value.kept = cursor_read(in, uint16_t);
        value.data = cursor_take(in, value.kept);
    } else {
        cursor_copy(in, &value.bits, field_kinds[type].size);
    }
    return value;
}

uint32_t shape_skip(const struct shape *shape, struct cursor *in)
{
    uint32_t empty = 0;
    for (int i = 0; i < shape->field_count; i++)
        if (field_kinds[shape->types[i]].size)
            cursor_take(in, field_kinds[shape->types[i]].size);
        else if (shape->types[i] == OWNPERF_INLINE_BLOB)
            field_read(in, OWNPERF_INLINE_BLOB);
        else if (!*cursor_string(in))
            empty |= 1U << i;
    return empty;
}
