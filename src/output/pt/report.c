#include "output/pt/report.h"

#include <inttypes.h>
#include <ownperf/recording.h>

#include "output/json.h"
#include "output/pt/decode.h"
#include "recording/pt_files.h"
#include "sources/pt/budget.h"

struct figures {
    const struct ownperf_profile *profile;
    uint64_t captured, cut, untraced; /* calls */
    uint64_t buffers, bytes, losses, time_lost;
    unsigned least_shift, most_shift, shift_needed;
    const char *loss_cause;
    bool failed;
};

static int count_call(void *context, const struct profile_syscall *call)
{
    struct figures *f = context;
    uint64_t end = call->start + call->duration;
    const struct pt_track *track =
        pt_index_track(&f->profile->pt, f->profile->threads.at[call->thread].tid, end);
    if (pt_track_untraced(track, call->start))
        f->untraced++;
    else if (pt_track_loss(track, call->start, end))
        f->cut++;
    else
        f->captured++;
    return 0;
}

static unsigned shift_needed(const struct pt_track *track)
{
    unsigned shift = 0;
    vec_each (loss, &track->losses)
        shift = loss->shift_needed > shift ? loss->shift_needed : shift;
    return shift;
}

static struct figures add_up(const struct ownperf_profile *p)
{
    struct figures f = {.profile = p};
    vec_each (track, &p->pt.tracks) {
        if (track->untraced)
            continue;
        f.least_shift = !f.buffers++ || track->shift < f.least_shift ? track->shift : f.least_shift;
        f.most_shift = track->shift > f.most_shift ? track->shift : f.most_shift;
        f.shift_needed =
            shift_needed(track) > f.shift_needed ? shift_needed(track) : f.shift_needed;
        f.bytes += track->bytes;
        f.losses += track->losses.count;
        vec_each (loss, &track->losses) {
            f.time_lost += loss->to - loss->from;
            f.loss_cause = f.loss_cause ?: loss->cause;
        }
    }
    f.failed = syscalls_play(p, count_call, &f);
    return f;
}

static void say_losses(const struct figures *f, FILE *out)
{
    fprintf(out, "Intel PT lost trace %" PRIu64 " time%s, for %.3f ms in all, first because %s.",
            f->losses, f->losses == 1 ? "" : "s", (double)f->time_lost / 1e6, f->loss_cause);
    if (f->shift_needed > OWNPERF_KERNEL_TRACE_SHIFT_MAX)
        fprintf(out,
                " At the rate seen, not even --kernel-trace-buffer-size-shift %d would have "
                "sufficed.",
                OWNPERF_KERNEL_TRACE_SHIFT_MAX);
    else if (f->shift_needed)
        fprintf(out,
                " At the rate seen, --kernel-trace-buffer-size-shift %u would have sufficed, with "
                "%" PRIu64 " KiB of --kernel-trace-memory for each thread.",
                f->shift_needed, pt_buffer_cost(f->shift_needed) >> 10);
    fputc('\n', out);
}

/* Reasons are interned and few. */
static void say_untraced(const struct pt_index *index, FILE *out)
{
    vec_each (reason, &index->strings.all) {
        size_t count = 0;
        vec_each (track, &index->tracks)
            count += track->untraced == (*reason)->text;
        if (count)
            fprintf(out, "Intel PT left %zu thread%s untraced for some or all of the time: %s.\n",
                    count, count == 1 ? "" : "s", (*reason)->text);
    }
}

void pt_report_say(const struct ownperf_profile *p, FILE *out)
{
    if (!p->pt.recorded)
        return;
    struct figures f = add_up(p);
    fprintf(out, "Intel PT: %" PRIu64 " KiB of trace from %" PRIu64 " thread%s", f.bytes >> 10,
            f.buffers, f.buffers == 1 ? "" : "s");
    if (f.buffers)
        fprintf(out, f.least_shift == f.most_shift ? ", with shift %u" : ", with shifts %u to %u",
                f.least_shift, f.most_shift);
    if (!f.failed)
        fprintf(out,
                ". Calls: %" PRIu64 " captured, %" PRIu64 " cut by a loss, %" PRIu64 " untraced",
                f.captured, f.cut, f.untraced);
    fprintf(out, ". %s\n",
            pt_decode_check() ? "Decoding takes a build with libipt."
                              : "`ownperf decode` shows each, marked whole or partial.");
    if (f.losses)
        say_losses(&f, out);
    say_untraced(&p->pt, out);
}

static json_t *shift_or_null(unsigned shift)
{
    return shift ? json_integer(shift) : json_null();
}

static json_t *track_json(const struct ownperf_profile *p, const struct pt_track *t)
{
    json_t *losses = json_array();
    vec_each (loss, &t->losses)
        losses = json_appended(losses, json_pack("{ss sI sI}", "cause", loss->cause, "start_ns",
                                                 (json_int_t)(loss->from - p->begin), "duration_ns",
                                                 (json_int_t)(loss->to - loss->from)));
    return json_pack("{sI sI ss? so so sI so}", "pid", (json_int_t)t->pid, "tid",
                     (json_int_t)t->tid, "untraced", t->untraced, "shift", shift_or_null(t->shift),
                     "shift_needed", shift_or_null(shift_needed(t)), "bytes", (json_int_t)t->bytes,
                     "losses", losses);
}

json_t *pt_report_json(const struct ownperf_profile *p)
{
    if (!p->pt.recorded)
        return json_object();
    struct figures f = add_up(p);
    json_t *threads = f.failed ? NULL : json_array();
    vec_each (track, &p->pt.tracks)
        threads = json_appended(threads, track_json(p, track));
    return json_pack("{s{sI sI so sI sI sI so}}", "intel_pt", "memory_bytes",
                     (json_int_t)p->pt.facts.pt.memory_bytes, "bytes", (json_int_t)f.bytes,
                     "shift_needed", shift_or_null(f.shift_needed), "calls_captured",
                     (json_int_t)f.captured, "calls_cut", (json_int_t)f.cut, "calls_untraced",
                     (json_int_t)f.untraced, "threads", threads);
}
