/* The layout of a recording: docs/recording-format.md. One table of event classes drives the
 * metadata, the encoder and the decoder. */
#pragma once

#include <stddef.h>

#include "base/cursor.h"
#include "events/event.h"

enum {
    FORMAT_VERSION = 2,
    STRING_MAX = 16 << 10, /* longer ones are cut */
    EVENT_MAX = 128 << 10,
    PACKET_MAX = 256 << 10,
    TRACE_PACKET_TARGET = 128 << 10,
    TRACED_HEADER = 6, /* a u16 ID and 32 bits of time */
    STREAM_NAME_MAX = 24,
};

enum stream_class {
    STREAM_EVENTS = 0,
    STREAM_TRACE = 1,
};

#define METADATA_FILE "metadata"
#define EVENTS_FILE "events"
#define TRACE_PREFIX "trace-" /* and a number */
#define TRIMMED_FOLDER "trimmed"
#define KERNEL_FOLDER "kernel" /* for Intel PT */

#define CTF_MAGIC UINT32_C(0xc1fc1fc1)
#define OWNPERF_MAGIC UINT32_C(0x706e776f) /* "ownp" */

struct __attribute__((packed)) packet_header {
    uint32_t magic, stream_id;
    /* To other readers these three are padding, as they would warn of unknown fields. */
    uint32_t ownperf_magic, version;
    uint32_t checksum; /* CRC-32 of all that follows it in the packet */
    uint32_t reserved[3];
    uint32_t content_bits, packet_bits;
    uint64_t begin, end;
    uint64_t discarded; /* the running total of losses */
};

struct __attribute__((packed)) trace_packet {
    struct packet_header header;
    uint32_t pid, tid;
};

uint32_t packet_checksum(const void *packet, size_t size);
bool is_trace_file(const char *name);

/* The values are stored, in an EVENT_LAYOUT. A new one needs a new format version. */
enum field_type {
    FIELD_U8 = 'b',
    FIELD_U32 = 'u',
    FIELD_U64 = 'q',
    FIELD_ADDRESS = 'x',
    FIELD_S64 = 'l',
    FIELD_STRING = 's',
    FIELD_IDS = 'I',
    FIELD_WORDS = 'W',
};
#define FIELD_TYPES "buqxlsIW"

struct field {
    const char *name; /* NULL ends a list */
    enum field_type type;
    size_t offset; /* in struct event */
    bool is_added; /* to a kind that format 1 had without it */
};

struct event_class {
    const char *name;
    struct field fields[12];
};

extern const struct event_class event_classes[EVENT_KINDS];

static inline enum event_kind event_stored_kind(const struct event *event)
{
    if (event->kind == EVENT_SAMPLE && event->sample.uncovered)
        return EVENT_UNCOVERED;
    bool is_labelled = event->kind == EVENT_SAMPLE && event->sample.labels;
    return is_labelled ? EVENT_LABELLED_SAMPLE : event->kind;
}

/* `out` needs room for EVENT_MAX bytes. Returns the number used. */
size_t event_encode(const struct event *event, uint8_t *out);

/* Decode what event_encode() wrote. On entry event->time is that of the previous event. */
bool event_decode(struct cursor *in, struct event *event);

/* The same for an event that has only the first `count` of its kind's `fields`. The others become
 * zero or "". Check in->overrun afterwards. */
void event_decode_fields(struct cursor *in, struct event *event, const struct field *fields,
                         size_t count);

void field_skip(struct cursor *in, enum field_type type);
