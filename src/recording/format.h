/* The files of a recording, their packets, and how an event is encoded in one. The whole format is
 * in docs/recording-format.md. A stream is one file's row of packets. */
#pragma once

#include <stddef.h>

#include "base/cursor.h"
#include "events/schema.h"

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

/* `out` needs room for EVENT_MAX bytes. Returns the number used. */
size_t event_encode(const struct event *event, uint8_t *out);

/* Decode what event_encode() wrote. On entry event->time is that of the previous event. */
bool event_decode(struct cursor *in, struct event *event);

/* The same for an event of this class that has only the first `count` of its fields. The others
 * become zero or "". Check in->overrun afterwards. */
void event_decode_fields(struct cursor *in, struct event *event, const struct event_class *class,
                         size_t count);

void field_skip(struct cursor *in, enum field_type type);
