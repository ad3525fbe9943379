#include "recording/format.h"

#include <libdeflate.h>

/* For a string that is really empty, babeltrace2 2.0 shows the field's previous value. */
#define EMPTY_STRING "(none)"

/* clang-format off */
// NOLINTNEXTLINE(bugprone-macro-parentheses): these are member names
#define FIELD(class, name, type) {#name, FIELD_##type, offsetof(struct event, class.name)}
/* For a field that format 1 did not have, of a kind that it had. Fields go only at the end. */
// NOLINTNEXTLINE(bugprone-macro-parentheses): these are member names
#define ADDED(class, name, type) {#name, FIELD_##type, offsetof(struct event, class.name), true}
#define SAMPLE_FIELDS FIELD(sample, tid, U32), FIELD(sample, stack, U32), FIELD(sample, weight, U64)

const struct event_class event_classes[EVENT_KINDS] = {
    [EVENT_BEGIN] = {"begin", {
        FIELD(begin, engine, STRING), FIELD(begin, trigger, STRING), FIELD(begin, unit, STRING),
        FIELD(begin, rate, U32), FIELD(begin, period, U64), FIELD(begin, stack_bytes, U32),
        FIELD(begin, samples_system_time, U8), FIELD(begin, unix_time, U64)}},
    [EVENT_END] = {"end", {{0}}},
    [EVENT_LOST] = {"lost", {FIELD(lost, cause, STRING), FIELD(lost, count, U64)}},
    [EVENT_UNSAMPLED] = {"unsampled", {
        FIELD(unsampled, pid, U32), FIELD(unsampled, tid, U32), FIELD(unsampled, reason, STRING)}},
    [EVENT_CPU_TIME] = {"cpu_time", {
        FIELD(cpu_time, pid, U32), FIELD(cpu_time, total, U64), FIELD(cpu_time, system, U64)}},
    [EVENT_FORK] = {"fork", {FIELD(fork, pid, U32), FIELD(fork, parent, U32)}},
    [EVENT_EXEC] = {"exec", {FIELD(exec, pid, U32), FIELD(exec, name, STRING)}},
    [EVENT_COMMAND] = {"command", {FIELD(command, pid, U32), FIELD(command, line, STRING)}},
    [EVENT_EXIT] = {"exit", {FIELD(exit, pid, U32)}},
    [EVENT_THREAD] = {"thread", {
        FIELD(thread, pid, U32), FIELD(thread, tid, U32), FIELD(thread, name, STRING)}},
    [EVENT_SWITCH] = {"switch", {
        FIELD(run_state, tid, U32), FIELD(run_state, cpu, U32), FIELD(run_state, state, U8)}},
    [EVENT_WAIT] = {"wait", {
        FIELD(wait, tid, U32), FIELD(wait, stack, U32), FIELD(wait, weight, U64),
        FIELD(wait, inferred, U8), FIELD(wait, labels, STRING), ADDED(wait, duration, U64),
        ADDED(wait, ended_ago, U64)}},
    [EVENT_WALL] = {"wall", {FIELD(wall, rate, U32)}},
    [EVENT_TICKS] = {"ticks", {FIELD(ticks, taken, U64), FIELD(ticks, missed, U64)}},
    [EVENT_MODULE] = {"module", {
        FIELD(module, id, U32), FIELD(module, kind, U8), FIELD(module, path, STRING),
        FIELD(module, build_id, STRING)}},
    [EVENT_FUNCTION] = {"function", {
        FIELD(function, id, U32), FIELD(function, module, U32), FIELD(function, start, ADDRESS),
        FIELD(function, name, STRING), ADDED(function, source, STRING),
        ADDED(function, aliases, STRING)}},
    [EVENT_FRAME] = {"frame", {
        FIELD(frame, id, U32), FIELD(frame, function, U32), FIELD(frame, address, ADDRESS)}},
    [EVENT_STACK] = {"stack", {
        FIELD(stack, id, U32), FIELD(stack, parent, U32), FIELD(stack, frames, IDS)}},
    [EVENT_SAMPLE] = {"sample", {SAMPLE_FIELDS, ADDED(sample, inferred, U8)}},
    [EVENT_LABELLED_SAMPLE] = {"labelled_sample", {
        SAMPLE_FIELDS, FIELD(sample, labels, STRING), ADDED(sample, inferred, U8)}},
    [EVENT_UNCOVERED] = {"uncovered", {SAMPLE_FIELDS}},
    [EVENT_FRAME_SOURCE] = {"frame_source", {
        FIELD(frame_source, frame, U32), FIELD(frame_source, function, U32),
        FIELD(frame_source, line, U32), FIELD(frame_source, file, STRING)}},
    [EVENT_DETAIL_LOST] = {"detail_lost", {FIELD(lost, cause, STRING), FIELD(lost, count, U64)}},
    [EVENT_SYSCALLS] = {"syscalls", {
        FIELD(syscalls, patterns, STRING), FIELD(syscalls, min_duration, U64),
        FIELD(syscalls, stacks, U8), FIELD(syscalls, kernel_trace, STRING),
        FIELD(syscalls, kernel_period, U64)}},
    [EVENT_SYSCALL_NAME] = {"syscall_name", {
        FIELD(syscall_name, id, U32), FIELD(syscall_name, name, STRING),
        FIELD(syscall_name, parameters, STRING)}},
    [EVENT_SYSCALL] = {"syscall", {
        FIELD(syscall, tid, U32), FIELD(syscall, name, U32), FIELD(syscall, flags, U8),
        FIELD(syscall, result, S64), FIELD(syscall, duration, U64), FIELD(syscall, off_cpu, U64),
        FIELD(syscall, stack, U32), FIELD(syscall, arguments, WORDS)}},
    [EVENT_KERNEL_SAMPLE] = {"kernel_sample", {
        FIELD(kernel_sample, offset, U64), FIELD(kernel_sample, stack, U32),
        FIELD(kernel_sample, weight, U64), FIELD(kernel_sample, waiting, U8)}},
    [EVENT_SYSCALLS_LOST] = {"syscalls_lost", {FIELD(lost, cause, STRING), FIELD(lost, count, U64)}},
    [EVENT_PT] = {"pt", {
        FIELD(pt, family, U32), FIELD(pt, model, U8), FIELD(pt, stepping, U8),
        FIELD(pt, mtc_period, U8), FIELD(pt, nominal_ratio, U8), FIELD(pt, tsc_numerator, U32),
        FIELD(pt, tsc_denominator, U32), FIELD(pt, memory_bytes, U64)}},
    [EVENT_PT_CLOCK] = {"pt_clock", {FIELD(pt_clock, tsc, U64), FIELD(pt_clock, time, U64)}},
    [EVENT_PT_CODE] = {"pt_code", {
        FIELD(pt_code, kind, U8), FIELD(pt_code, address, ADDRESS), FIELD(pt_code, offset, U64),
        FIELD(pt_code, size, U64), FIELD(pt_code, checksum, U32)}},
    [EVENT_PT_BUFFER] = {"pt_buffer", {
        FIELD(pt_buffer, id, U32), FIELD(pt_buffer, pid, U32), FIELD(pt_buffer, tid, U32),
        FIELD(pt_buffer, shift, U8), FIELD(pt_buffer, since, U64)}},
    [EVENT_PT_DATA] = {"pt_data", {
        FIELD(pt_data, buffer, U32), FIELD(pt_data, size, U32), FIELD(pt_data, checksum, U32)}},
    [EVENT_PT_LOST] = {"pt_lost", {
        FIELD(pt_lost, buffer, U32), FIELD(pt_lost, cause, STRING), FIELD(pt_lost, from, U64),
        FIELD(pt_lost, to, U64), FIELD(pt_lost, shift_needed, U8)}},
    [EVENT_PT_UNTRACED] = {"pt_untraced", {
        FIELD(pt_untraced, pid, U32), FIELD(pt_untraced, tid, U32),
        FIELD(pt_untraced, reason, STRING)}},
    [EVENT_CPU_PRESSURE] = {"cpu_pressure", {FIELD(cpu_pressure, waited, U64)}},
    [EVENT_TRACING] = {"tracing", {
        FIELD(tracing, patterns, STRING), FIELD(tracing, flight_recorder, U8),
        FIELD(tracing, buffer_bytes, U64), FIELD(tracing, memory_bytes, U64)}},
    [EVENT_SITE] = {"site", {
        FIELD(site, name, STRING), FIELD(site, file, STRING), FIELD(site, line, U32),
        FIELD(site, is_span, U8)}},
    [EVENT_TRACEPOINT] = {"tracepoint", {
        FIELD(tracepoint, id, U32), FIELD(tracepoint, name, STRING), FIELD(tracepoint, phase, U8),
        FIELD(tracepoint, counted, U8), FIELD(tracepoint, fields, STRING),
        FIELD(tracepoint, counters, STRING)}},
    [EVENT_TRACED_THREAD] = {"traced_thread", {
        FIELD(thread, pid, U32), FIELD(thread, tid, U32), FIELD(thread, name, STRING)}},
    [EVENT_TRACE_LOST] = {"trace_lost", {
        FIELD(trace_lost, pid, U32), FIELD(trace_lost, tid, U32), FIELD(trace_lost, cause, STRING),
        FIELD(trace_lost, count, U64), FIELD(trace_lost, overwritten, U8)}},
    [EVENT_SNAPSHOT] = {"snapshot", {{0}}},
    [EVENT_THROTTLING] = {"throttling", {
        FIELD(throttling, cgroup, STRING), FIELD(throttling, quota, U64),
        FIELD(throttling, period, U64), FIELD(throttling, periods, U64),
        FIELD(throttling, throttled, U64), FIELD(throttling, time, U64)}},
    [EVENT_PIECE] = {"piece", {FIELD(piece, number, U32), ADDED(piece, first, U32)}},
    [EVENT_LAYOUT] = {"layout", {FIELD(layout, kind, U8), FIELD(layout, types, STRING)}},
    [EVENT_FILE] = {"file", {FIELD(file, name, STRING), FIELD(file, size, U64)}},
    [EVENT_CONTINUED] = {"continued", {{0}}},
    [EVENT_STATUS] = {"status", {FIELD(status, code, U8)}},
    [EVENT_WARNING] = {"warning", {
        FIELD(warning, pid, U32), FIELD(warning, tid, U32), FIELD(warning, topic, STRING),
        FIELD(warning, text, STRING)}},
};
/* clang-format on */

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

    for (const struct field *f = event_classes[*out].fields; f->name; f++) {
        const void *value = (const char *)event + f->offset;
        if (f->type == FIELD_STRING) {
            const char *text = *(const char *const *)value;
            text = text && *text ? text : EMPTY_STRING;
            at = mempcpy(at, text, strnlen(text, STRING_MAX));
            *at++ = '\0';
        } else if (f->type == FIELD_IDS) {
            const struct id_list *list = value;
            at = mempcpy(at, &list->count, sizeof list->count);
            at = mempcpy(at, list->ids, list->count * sizeof(uint32_t));
        } else if (f->type == FIELD_WORDS) {
            const struct word_list *list = value;
            *at++ = list->count;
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

void event_decode_fields(struct cursor *in, struct event *event, const struct field *fields,
                         size_t count)
{
    static const uint8_t zeros[sizeof(uint64_t)];
    event->kind = cursor_read(in, uint8_t);
    event->time += (uint32_t)(cursor_read(in, uint32_t) - (uint32_t)event->time);
    event->sample = (__typeof__(event->sample)){0};
    for (size_t i = 0; fields[i].name; i++) {
        struct cursor absent = cursor_over(zeros, sizeof zeros);
        read_field(i < count ? in : &absent, fields[i].type, (char *)event + fields[i].offset);
    }
    if (event->kind == EVENT_UNCOVERED)
        event->sample.uncovered = true;
    if (event->kind == EVENT_LABELLED_SAMPLE || event->kind == EVENT_UNCOVERED)
        event->kind = EVENT_SAMPLE;
    /* In format 1 a wait has only its weight. */
    if (event->kind == EVENT_WAIT && !event->wait.duration)
        event->wait.duration = event->wait.weight;
}

bool event_decode(struct cursor *in, struct event *event)
{
    uint8_t kind = cursor_left(in) ? *in->at : 0;
    if (kind >= EVENT_KINDS || !event_classes[kind].name)
        return false;
    event_decode_fields(in, event, event_classes[kind].fields, SIZE_MAX);
    return !in->overrun;
}
