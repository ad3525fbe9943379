#include "recording/format.h"

#include <libdeflate.h>

/* For a string that is really empty, babeltrace2 2.0 shows the field's previous value. */
#define EMPTY_STRING "(none)"

static const uint8_t integer_size[] = {
    [FIELD_U8] = 1, [FIELD_U32] = 4, [FIELD_U64] = 8, [FIELD_ADDRESS] = 8, [FIELD_S64] = 8};

uint32_t packet_checksum(const void *packet, size_t size)
{
    size_t skip = offsetof(struct packet_header, reserved);
    return libdeflate_crc32(0, (const char *)packet + skip, size - skip);
}

bool is_trace_file(const char *name)
{
    size_t prefix = strlen(TRACE_PREFIX), length = strlen(name);
    return length > prefix && length < STREAM_NAME_MAX && !strncmp(name, TRACE_PREFIX, prefix) &&
           strspn(name + prefix, "0123456789") == length - prefix;
}

size_t event_encode(const struct event *event, uint8_t *out)
{
    uint8_t *at = out;
    uint32_t low_time = (uint32_t)event->time;
    *at++ = event_stored_kind(event);
    at = mempcpy(at, &low_time, sizeof low_time);

    for (const struct field *f = event_classes[*out].fields; f->type; f++) {
        const void *value = (const char *)event + f->offset;
        if (f->type == FIELD_STRING) {
            const char *text = *(const char *const *)value;
            text = text && *text ? text : EMPTY_STRING;
            at = mempcpy(at, text, strnlen(text, STRING_MAX));
            *at++ = '\0';
        } else if (f->type == FIELD_IDS) {
            const struct id_list *list = value;
            at = mempcpy(at, &list->count, sizeof list->count);
            if (list->count)
                at = mempcpy(at, list->ids, list->count * sizeof(uint32_t));
        } else if (f->type == FIELD_WORDS) {
            const struct word_list *list = value;
            *at++ = list->count;
            if (list->count)
                at = mempcpy(at, list->words, list->count * sizeof(uint64_t));
        } else {
            at = mempcpy(at, value, integer_size[f->type]);
        }
    }
    return at - out;
}

static inline void read_field(struct cursor *in, enum field_type type, void *value)
{
    if (type == FIELD_STRING) {
        const char *text = cursor_string(in);
        *(const char **)value = strcmp(text, EMPTY_STRING) ? text : "";
    } else if (type == FIELD_IDS) {
        struct id_list *list = value;
        list->count = cursor_read(in, uint16_t);
        list->ids = cursor_take(in, list->count * sizeof(uint32_t));
    } else if (type == FIELD_WORDS) {
        struct word_list *list = value;
        list->count = cursor_read(in, uint8_t);
        list->words = cursor_take(in, list->count * sizeof(uint64_t));
    } else {
        cursor_copy(in, value, integer_size[type]);
    }
}

void field_skip(struct cursor *in, enum field_type type)
{
    union {
        const char *text;
        struct id_list ids;
        struct word_list words;
        uint64_t number;
    } unused;
    read_field(in, type, &unused);
}

void event_decode_fields(struct cursor *in, struct event *event, const struct event_class *class,
                         size_t count)
{
    uint64_t previous = event->time;
    *event = class->blank;
    cursor_read(in, uint8_t); /* the kind under which it is stored */
    event->time = previous + (uint32_t)(cursor_read(in, uint32_t) - (uint32_t)previous);
    for (size_t i = 0; class->fields[i].type; i++) {
        void *value = (char *)event + class->fields[i].offset;
        if (i < count)
            read_field(in, class->fields[i].type, value);
        else if (class->fields[i].type == FIELD_STRING)
            *(const char **)value = "";
    }
}

bool event_decode(struct cursor *in, struct event *event)
{
    uint8_t kind = cursor_left(in) ? *in->at : 0;
    if (kind >= EVENT_KINDS || !event_classes[kind].name)
        return false;
    event_decode_fields(in, event, &event_classes[kind], SIZE_MAX);
    return !in->overrun;
}
