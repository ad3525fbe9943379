/* The life of a profile's handle: loading or starting it, stopping it, and freeing it. */
#include <inttypes.h>

#include "base/options.h"
#include "base/scope.h"
#include "session/live/live_profile.h"
#include "session/live/own_recordings.h"

enum {
    KNOWN_FLAGS = OWNPERF_PROFILE_DEBUG_INFO | OWNPERF_PROFILE_WALL | OWNPERF_PROFILE_HEAP,
    LOG_MAX = 256 << 20,
};

#define PERIOD_MIN (10 * NS_PER_MS)

/* The public pointer is to the result, which is all that the functions that read a profile see. */
struct profile_handle {
    struct ownperf_profile result;
    struct live_profile *live; /* NULL unless it is being taken */
};

static struct profile_handle *handle_of(struct ownperf_profile *profile)
{
    return (struct profile_handle *)profile;
}

int profile_new(struct ownperf_profile **profile)
{
    struct profile_handle *handle = calloc(1, sizeof *handle);
    *profile = handle ? &handle->result : NULL;
    return handle ? profile_init(*profile) : fail_memory();
}

int ownperf_profile_load(const char *directory, const struct ownperf_load_options *options,
                         struct ownperf_profile **profile)
{
    struct ownperf_load_options o;
    struct ownperf_profile *p = NULL;
    int err = options_copy(&o, sizeof o, options);
    err = err ?: profile_new(&p);
    err = err ?: reader_open(directory, &p->reader);
    err = err ?: profile_fill(p, directory, &o);
    if (err)
        ownperf_profile_free(take_ptr(p));
    *profile = p;
    return err;
}

static int keep_event(struct consumer *self, const struct event *e)
{
    struct live_profile *live = (struct live_profile *)self;
    if (e->kind != EVENT_END && live->log.bytes.count > LOG_MAX) {
        live->overflow += e->kind == EVENT_SAMPLE || e->kind == EVENT_ALLOCATION;
        return 0;
    }
    int err = 0;
    if (live->log.bytes.count > LOG_MAX && !live->subscriber.skips_heap) {
        /* Releases have been left out, so no block is known to be live. */
        struct event new_epoch = {EVENT_HEAP, e->time, .heap = {0, live->options.heap_interval}};
        err = event_log_add(&live->log, &new_epoch);
    }
    if (!err && live->overflow) {
        struct event lost = {
            EVENT_LOST, e->time,
            .lost = {"the profile had reached 256 MiB: use continuous mode", live->overflow}};
        live->overflow = 0;
        err = event_log_add(&live->log, &lost);
    }
    return err ?: event_log_add(&live->log, e);
}

int live_profile_add_up(const struct live_profile *live, struct event_log *log,
                        struct ownperf_profile *p)
{
    struct ownperf_load_options options = {sizeof options};
    if (!(live->options.flags & OWNPERF_PROFILE_DEBUG_INFO))
        options.flags = OWNPERF_LOAD_NO_DEBUG_INFO;
    int err = reader_adopt(log, &p->reader);
    if (!err && live->title)
        err = profile_keep_text(p, &p->origin.title, live->title);
    err = err ?: profile_fill(p, "the profile", &options);
    p->unusable = err ? "it could not be finished when it was stopped" : NULL;
    return err;
}

static int check_options(const struct ownperf_profile_options *o)
{
    if (options_check_flags(o->flags, KNOWN_FLAGS))
        return -EINVAL;
    if (o->rate < 0 || o->rate > OWNPERF_RATE_MAX)
        return fail(EINVAL, "the rate must be from 1 to %d Hz, not %d", OWNPERF_RATE_MAX, o->rate);
    if (!o->period != !o->deliver)
        return fail(EINVAL, "continuous mode needs both `period` and `deliver`");
    if (o->history && !o->period)
        return fail(EINVAL, "a history needs continuous mode: set `period` and `deliver`");
    if (o->period && o->period < PERIOD_MIN)
        return fail(EINVAL, "the period is in nanoseconds, and must be 10 ms or more, not %" PRIu64,
                    o->period);
    if (o->heap_interval && !(o->flags & OWNPERF_PROFILE_HEAP))
        return fail(EINVAL, "`heap_interval` is for the heap, so set OWNPERF_PROFILE_HEAP too");
    if (o->recording && (o->engine || o->event || o->stack_bytes || o->heap_interval))
        return fail(EINVAL, "a profile that is taken from a recording has that recording's engine, "
                            "event, stack size and heap interval: leave them unset");
    return 0;
}

static int join_recording(void *argument)
{
    struct live_profile *live = argument;
    return recorder_join(live->options.recording, &live->subscriber);
}

static int leave_recording(void *argument)
{
    struct live_profile *live = argument;
    recorder_leave(live->options.recording, &live->subscriber);
    return 0;
}

static int join_given(struct live_profile *live)
{
    struct ownperf_recording *r = live->options.recording;
    int32_t rate = r->request.options.rate;
    if (r->recorder != live->pid)
        return fail(ECHILD, "the recording belongs to the process that started it, %d",
                    r->recorder);
    if (!rate)
        return fail(EINVAL, "the recording does not sample. Give it a rate.");
    if (live->options.rate > rate)
        return fail(EINVAL, "the recording samples at %d Hz, so its profiles can have no more",
                    rate);
    live->subscriber.cpu_only = !(live->options.flags & OWNPERF_PROFILE_WALL);
    if (!live->subscriber.cpu_only && !(r->request.options.flags & OWNPERF_RECORDING_WALL))
        return fail(
            EINVAL,
            "the recording does not sample waits. Start it with OWNPERF_RECORDING_WALL (--wall).");
    if (!live->subscriber.skips_heap && !(r->request.options.flags & OWNPERF_RECORDING_HEAP))
        return fail(
            EINVAL,
            "the recording does not sample the heap. Start it with OWNPERF_RECORDING_HEAP.");

    live->subscriber.rate = live->options.rate;
    int err = recorder_call(r, join_recording, live);
    if (!err) {
        r->users++;
        live->recording = r;
    }
    return err;
}

static int join_own(struct live_profile *live)
{
    const struct ownperf_profile_options *o = &live->options;
    struct ownperf_recording_options wanted = {sizeof wanted, .engine = o->engine,
                                               .rate = o->rate ?: DEFAULT_RATE, .event = o->event,
                                               .stack_bytes = o->stack_bytes};
    wanted.flags = o->flags & OWNPERF_PROFILE_WALL ? OWNPERF_RECORDING_WALL : 0;
    wanted.flags |= o->flags & OWNPERF_PROFILE_HEAP ? OWNPERF_RECORDING_HEAP : 0;
    wanted.heap_interval = o->heap_interval;
    live->subscriber.rate = wanted.rate;
    return own_recordings_join(&wanted, &live->subscriber, &live->recording);
}

static void leave(struct live_profile *live)
{
    struct ownperf_recording *r = take_ptr(live->recording);
    if (r && !live->options.recording) {
        own_recordings_leave(r, &live->subscriber);
    } else if (r) {
        recorder_call(r, leave_recording, live);
        recorder_release(r);
    }
}

/* In a forked child it may have been in the middle of a change, and is left as it is. */
static void free_live(struct live_profile *live)
{
    if (live->pid != getpid())
        return;
    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    periods_stop(live);
    leave(live);
    event_log_free(&live->log);
    history_free(&live->history);
    free(live->title);
    free(live);
    pthread_setcancelstate(cancellation, NULL);
}

static int begin(struct ownperf_profile *p, const char *title,
                 const struct ownperf_profile_options *options)
{
    struct live_profile *live = handle_of(p)->live = calloc(1, sizeof *live);
    if (!live)
        return fail_memory();
    p->unusable = "it is still being taken. Call ownperf_profile_stop() first.";
    live->consumer.accept = keep_event;
    live->pid = getpid();
    live->subscriber.consumer = &live->consumer;
    live->subscriber.samples_only = true;
    if (title && *title && !(live->title = strdup(title)))
        return fail_memory();
    int err = options_copy(&live->options, sizeof live->options, options);
    err = err ?: check_options(&live->options);
    live->subscriber.skips_heap = !(live->options.flags & OWNPERF_PROFILE_HEAP);
    live->history = (struct history){live->options.history, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!err)
        err = live->options.recording ? join_given(live) : join_own(live);
    return err || !live->options.period ? err : periods_start(live);
}

int ownperf_profile_start(const char *title, const struct ownperf_profile_options *options,
                          struct ownperf_profile **profile)
{
    int cancellation;
    struct ownperf_profile *p = NULL;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    int err = profile_new(&p);
    err = err ?: begin(p, title, options);
    if (err)
        ownperf_profile_free(take_ptr(p));
    *profile = p;
    pthread_setcancelstate(cancellation, NULL);
    return err;
}

int ownperf_profile_save_history(struct ownperf_profile *p, const char *directory)
{
    struct live_profile *live = handle_of(p)->live;
    if (!live || !live->history.length)
        return fail(EINVAL, "only a running profile that was started with `history` has one");
    if (live->pid != getpid())
        return fail(ECHILD, "the profile belongs to process %d, which started it", live->pid);
    if (!directory)
        return fail(EINVAL, "name a directory for the recording");

    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    int err = history_save(&live->history, directory);
    pthread_setcancelstate(cancellation, NULL);
    return err;
}

static int end(struct ownperf_profile *p, struct live_profile *live)
{
    struct output early = {0};
    output_failed(&early, periods_stop(live));
    leave(live);
    if (live->subscriber.out.error)
        output_failed(&early,
                      fail(-live->subscriber.out.error, "%s", live->subscriber.out.message));
    int err = live_profile_add_up(live, &live->log, p);
    return early.error ? fail(-early.error, "the profile ended early: %s", early.message) : err;
}

int ownperf_profile_stop(struct ownperf_profile *p)
{
    struct live_profile *live = p ? handle_of(p)->live : NULL;
    if (!live)
        return 0;
    if (live->pid != getpid())
        return fail(ECHILD,
                    "the profile belongs to process %d, which started it. Free it, and "
                    "start another.",
                    live->pid);
    if (periods_is_caller(live))
        return fail(EDEADLK, "a profile cannot be stopped by its own `deliver`");

    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    handle_of(p)->live = NULL;
    int err = end(p, live);
    free_live(live);
    pthread_setcancelstate(cancellation, NULL);
    return err;
}

void ownperf_profile_free(struct ownperf_profile *p)
{
    if (!p)
        return;
    if (handle_of(p)->live)
        free_live(handle_of(p)->live);
    profile_release(p);
    free(handle_of(p));
}
