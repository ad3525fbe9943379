#include "sources/perf_data/record.h"

/* Older headers lack these. */
enum {
    FORMAT_LOST = 1 << 4,
    BRANCH_HW_INDEX = 1 << 17,
    BRANCH_COUNTERS = 1 << 19,
};

/* The fields that may end a record other than a sample. */
#define TRAILER_FIELDS                                                             \
    (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | \
     PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER)

static struct cursor take_items(struct cursor *in, uint64_t count, size_t item_size)
{
    size_t size = count > cursor_left(in) / item_size ? SIZE_MAX : count * item_size;
    const void *bytes = cursor_take(in, size);
    return bytes ? cursor_over(bytes, size) : *in;
}

/* A word of 8 bytes for each bit that is set. */
static struct cursor take_words(struct cursor *in, uint64_t bits)
{
    return take_items(in, __builtin_popcountll(bits), sizeof(uint64_t));
}

static uint64_t take_word_if(struct cursor *in, uint64_t is_present)
{
    return is_present ? cursor_read(in, uint64_t) : 0;
}

/* The last so many words of a record. */
static struct cursor last_words(struct cursor in, uint64_t bits)
{
    cursor_take(&in, cursor_left(&in) - __builtin_popcountll(bits) * sizeof(uint64_t));
    return in;
}

static struct perf_data_event *event_with_id(const struct perf_data *file, uint64_t id)
{
    uint64_t place = map_get(&file->event_by_id, id);
    return place ? &file->events.at[place - 1] : NULL;
}

/* perf sees to it that all events have their IDs at the same place. */
static struct perf_data_event *event_of(const struct perf_data *file, bool is_sample,
                                        struct cursor in)
{
    struct perf_data_event *first = file->events.at;
    uint64_t type = first->attr.sample_type;
    if (file->events.count == 1 || !(type & (PERF_SAMPLE_ID | PERF_SAMPLE_IDENTIFIER)))
        return first;
    if (!is_sample && type & PERF_SAMPLE_IDENTIFIER)
        in = last_words(in, PERF_SAMPLE_IDENTIFIER);
    else if (!is_sample)
        in = last_words(in, type & (PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU));
    else if (!(type & PERF_SAMPLE_IDENTIFIER))
        take_words(&in,
                   type & (PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR));
    uint64_t id = cursor_read(&in, uint64_t);
    return event_with_id(file, id) ?: (is_sample && id ? NULL : first);
}

static uint64_t times_in(uint64_t format)
{
    return format & (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING);
}

/* A group has its times once, before its counters. A lone counter has them after its total. */
static struct cursor take_counters(struct cursor *in, uint64_t format)
{
    uint64_t count = 1, fields = format & (PERF_FORMAT_ID | FORMAT_LOST);
    if (format & PERF_FORMAT_GROUP) {
        count = cursor_read(in, uint64_t);
        take_words(in, times_in(format));
    } else {
        fields |= times_in(format);
    }
    return take_items(in, count, (1 + __builtin_popcountll(fields)) * sizeof(uint64_t));
}

bool perf_data_next_counter(const struct perf_data *file, struct perf_data_record *record,
                            struct perf_data_counter *counter)
{
    struct cursor *in = &record->sample.counters;
    uint64_t format = record->event->attr.read_format;
    if (!cursor_left(in))
        return false;
    counter->total = cursor_read(in, uint64_t);
    take_words(in, format & PERF_FORMAT_GROUP ? 0 : times_in(format));
    counter->id = take_word_if(in, format & PERF_FORMAT_ID);
    take_words(in, format & FORMAT_LOST);
    counter->event = format & PERF_FORMAT_ID ? event_with_id(file, counter->id) : record->event;
    return true;
}

static void skip_branches(struct cursor *in, uint64_t branch_type)
{
    uint64_t count = cursor_read(in, uint64_t);
    take_words(in, branch_type & BRANCH_HW_INDEX);
    take_items(in, count, (branch_type & BRANCH_COUNTERS ? 4 : 3) * sizeof(uint64_t));
}

/* The room for the copy has a fixed size, and is followed by how much of it was filled. */
static struct cursor take_stack(struct cursor *in)
{
    uint64_t room = cursor_read(in, uint64_t);
    struct cursor copy = take_items(in, room, 1);
    struct cursor filled = take_items(&copy, take_word_if(in, room), 1);
    in->overrun |= copy.overrun;
    return filled;
}

static void take_task(struct cursor *in, struct perf_data_record *r)
{
    r->pid = cursor_read(in, uint32_t);
    r->tid = cursor_read(in, uint32_t);
}

/* The fields after the stack are of no use here. */
static void parse_sample(struct cursor *in, struct perf_data_record *r)
{
    const struct perf_event_attr *attr = &r->event->attr;
    const uint64_t type = attr->sample_type;
    take_words(in, type & PERF_SAMPLE_IDENTIFIER);
    r->sample.ip = take_word_if(in, type & PERF_SAMPLE_IP);
    r->pid = r->tid = UINT32_MAX;
    if (type & PERF_SAMPLE_TID)
        take_task(in, r);
    r->time = take_word_if(in, type & PERF_SAMPLE_TIME);
    take_words(
        in, type & (PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU));
    r->sample.period = type & PERF_SAMPLE_PERIOD ? cursor_read(in, uint64_t) : attr->sample_period;

    if (type & PERF_SAMPLE_READ)
        r->sample.counters = take_counters(in, attr->read_format);
    if (type & PERF_SAMPLE_CALLCHAIN)
        r->sample.chain = take_items(in, cursor_read(in, uint64_t), sizeof(uint64_t));
    if (type & PERF_SAMPLE_RAW)
        cursor_take(in, cursor_read(in, uint32_t));
    if (type & PERF_SAMPLE_BRANCH_STACK)
        skip_branches(in, attr->branch_sample_type);
    r->sample.abi = take_word_if(in, type & PERF_SAMPLE_REGS_USER);
    if (r->sample.abi)
        r->sample.registers = take_words(in, attr->sample_regs_user);
    if (type & PERF_SAMPLE_STACK_USER)
        r->sample.stack = take_stack(in);
}

static void parse_mapping(struct cursor *in, struct perf_data_record *r)
{
    struct perf_data_mapping *m = &r->mapping;
    take_task(in, r);
    m->start = cursor_read(in, uint64_t);
    m->length = cursor_read(in, uint64_t);
    m->offset = cursor_read(in, uint64_t);
    if (r->type == PERF_RECORD_MMAP2) {
        if (r->misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
            m->build_id_size = (uint8_t)cursor_read(in, uint32_t);
            m->build_id = cursor_take(in, BUILD_ID_BYTES);
        } else {
            cursor_take(in, sizeof(uint64_t)); /* the device */
            m->inode = cursor_read(in, uint64_t);
            m->generation = cursor_read(in, uint64_t);
        }
        cursor_take(in, sizeof(uint64_t)); /* the protection and the flags */
    }
    r->name = cursor_string(in);
    r->type = PERF_RECORD_MMAP;
}

static void parse_other(struct cursor *in, struct perf_data_record *r)
{
    uint64_t fields = r->event->attr.sample_id_all ? r->event->attr.sample_type : 0;
    struct cursor trailer = last_words(*in, fields & TRAILER_FIELDS);
    take_words(&trailer, fields & PERF_SAMPLE_TID);
    r->time = take_word_if(&trailer, fields & PERF_SAMPLE_TIME);

    switch (r->type) {
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        parse_mapping(in, r);
        break;
    case PERF_RECORD_COMM:
        take_task(in, r);
        r->name = cursor_string(in);
        break;
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        r->pid = cursor_read(in, uint32_t);
        r->parent_pid = cursor_read(in, uint32_t);
        r->tid = cursor_read(in, uint32_t);
        r->parent_tid = cursor_read(in, uint32_t);
        break;
    case PERF_RECORD_LOST:
    case PERF_RECORD_LOST_SAMPLES:
        take_word_if(in, r->type == PERF_RECORD_LOST); /* an ID */
        r->lost = cursor_read(in, uint64_t);
        break;
    case PERF_RECORD_THROTTLE:
        break;
    default:
        /* perf makes some of the others up with a trailer of the wrong size. */
        r->time = 0;
        break;
    }
}

int perf_data_parse(const struct perf_data *file, struct perf_event_header header,
                    struct cursor body, struct perf_data_record *record)
{
    if (!file->events.count)
        return perf_data_damaged("a record comes before the description of any event");
    bool is_sample = header.type == PERF_RECORD_SAMPLE;
    *record = (struct perf_data_record){header.type, header.misc,
                                        header.misc & PERF_RECORD_MISC_CPUMODE_MASK,
                                        event_of(file, is_sample, body)};
    if (!is_sample)
        parse_other(&body, record);
    else if (record->event)
        parse_sample(&body, record);
    /* perf gives this time to some records that it makes up. */
    if (record->time == UINT64_MAX)
        record->time = 0;
    return body.overrun ? perf_data_damaged("a record is shorter than its fields") : 0;
}
