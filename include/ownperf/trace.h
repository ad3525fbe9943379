/* Tracepoints and spans. In libownperf-core; <ownperf/recording.h> records them.
 *
 *     OWNPERF_TRACE("net.rx", port, bytes);
 *     OWNPERF_TRACE("net.tx", OWNPERF_NAMED(room, end - at), ownperf_blob(header, 14));
 *     OWNPERF_SPAN("parse", path);
 *
 * The name is a string literal. Each further argument is a field: an integer, a float, a pointer,
 * a string or a blob, named after its own text. No argument is evaluated while the tracepoint is
 * off. Define OWNPERF_NO_TRACE to compile all of them out.
 *
 * Signals: the macros are safe unless they say otherwise, those with counters once the thread has
 * prepared the handle. */
#ifndef OWNPERF_TRACE_H
#define OWNPERF_TRACE_H

#include <ownperf/counters.h>
#include <ownperf/runtime.h>

enum {
    OWNPERF_TRACE_NAME_MAX = 255,
    OWNPERF_TRACE_FIELDS_MAX = 16,
    OWNPERF_TRACE_BYTES_MAX = 1024 /* of a string or a blob; a longer one is cut and marked */
};

/* Beside OWNPERF_SCALED and OWNPERF_GAP in an event's `counter_flags`: they could not be read. */
enum {
    OWNPERF_UNREAD = 0x80
};

/* OWNPERF_TRACE(name, fields...): an event. */
#define OWNPERF_TRACE(...) OWNPERF_POINT_(#__VA_ARGS__, __VA_ARGS__)

/* OWNPERF_TRACE_COUNTERS(name, counters, fields...): one with the thread's totals as well. */
#define OWNPERF_TRACE_COUNTERS(name, ...) OWNPERF_COUNTED_POINT_(#__VA_ARGS__, name, __VA_ARGS__)

/* OWNPERF_SPAN(name, fields...): an event now, and one at the end of the enclosing scope. */
#define OWNPERF_SPAN(...) OWNPERF_SPAN_(OWNPERF_UNIQUE_, #__VA_ARGS__, __VA_ARGS__)

/* OWNPERF_SPAN_COUNTERS(name, counters, fields...): a span whose end tells how far the thread's
 * counters moved. The handle must stay open until then. */
#define OWNPERF_SPAN_COUNTERS(name, ...) \
    OWNPERF_COUNTED_SPAN_(OWNPERF_UNIQUE_, #__VA_ARGS__, name, __VA_ARGS__)

/* A span that is named after the enclosing function. */
#define OWNPERF_FUNCTION_SPAN() OWNPERF_FUNCTION_SPAN_(OWNPERF_UNIQUE_)

/* The present value of a number, such as a queue's depth. Timelines draw a track for each name. */
#define OWNPERF_VALUE(name, value) OWNPERF_VALUE_(name, value)

/* A span that may pass from thread to thread of a process, such as a request. Its name and its `id`
 * tell it from all others that are open. The ID is an integer or a pointer, and becomes the field
 * "id". OWNPERF_SPAN_BEGIN(name, id, fields...) begins it on the calling thread. */
#define OWNPERF_SPAN_BEGIN(name, ...) OWNPERF_SPAN_BEGIN_(#__VA_ARGS__, name, __VA_ARGS__)

/* The calling thread hands the span over, and it is queued until a thread takes it over.
 *
 * `labels` is NULL, or a struct ownperf_labels that goes with the work. The first macro copies the
 * thread's labels to it. The second gives them to the calling thread in place of its own, which
 * come back when it hands that span over or ends it.
 *
 * Labels follow whether or not anything is traced. So these two, and OWNPERF_SPAN_END, always
 * evaluate their arguments. Signals: these three are not safe. */
#define OWNPERF_HAND_OVER(name, id, labels) OWNPERF_HAND_OVER_(name, id, labels)
#define OWNPERF_TAKE_OVER(name, id, labels) OWNPERF_TAKE_OVER_(name, id, labels)

#define OWNPERF_SPAN_END(name, id) OWNPERF_SPAN_END_(name, id)

/* Labels on their way to another thread. It may be copied, and needs no setting up or freeing. */
struct ownperf_labels {
    uint32_t length;
    char text[OWNPERF_LABEL_BYTES_MAX];
};

/* A field with a name of your choice. */
#define OWNPERF_NAMED(name, value) ((void)"OWNPERF_NAMED(" #name, (value))

struct ownperf_bytes {
    const void *data;
    size_t size;
};

/* A field of raw bytes, named after `data`. */
OWNPERF_INLINE struct ownperf_bytes ownperf_blob(const void *data, size_t size)
{
    struct ownperf_bytes bytes = {data, size};
    return bytes;
}

/* Switch tracepoints on or off, now and in libraries and recordings to come. The latest call that
 * matches a name overrides earlier ones and the recording's own choice. Nothing is on while
 * nothing records.
 *
 * `patterns` is a list with commas, in any letter case, of globs and /regular expressions/. A
 * leading ! takes names back out: "net.*, /^disk\.(read|write)$/, !net.poll".
 * Returns how many tracepoints match now, or a negative errno value. */
OWNPERF_API int ownperf_trace_enable(const char *patterns);
OWNPERF_API int ownperf_trace_disable(const char *patterns);

struct ownperf_tracepoint {
    size_t size;
    const char *name, *file;
    uint32_t line;
    bool is_span, has_counters, is_on;
};

/* Visit each tracepoint that is loaded. */
OWNPERF_API int ownperf_trace_visit(int (*visit)(void *context, const struct ownperf_tracepoint *),
                                    void *context);

/* Map the calling thread's buffer now, as its first event otherwise does. From then until the
 * recording ends its events make no system call and take no page fault. Does nothing while nothing
 * records. */
OWNPERF_API int ownperf_trace_prepare(void);

/* Have all that the buffers hold written to the recording. It returns at once, makes no system
 * call and sets no message: -ENOENT means that nothing records. Signals: safe. */
OWNPERF_API int ownperf_trace_snapshot(void);

#include <ownperf/trace_inline.h>
#include <ownperf/trace_macros.h>

#endif
