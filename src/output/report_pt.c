/* What a report and a summary say of Intel PT: how much was captured, what was not, and what would
 * help. None of it needs decoding. */
#include <inttypes.h>
#include <ownperf/recording.h>
#include <sys/param.h>

#include "output/pt_decode.h"
#include "output/report.h"
#include "output/summary.h"
#include "sources/pt/budget.h"

struct figures {
    const struct ownperf_profile *profile;
    uint64_t captured, cut, untraced; /* calls */
    uint64_t buffers, bytes, losses, time_lost;
    unsigned least_shift, most_shift, shift_needed;
    const char *loss_cause;
    int error; /* from reading the calls, whose counts are then unknown */
};

static int count_call(void *context, const struct profile_syscall *call)
{
    struct figures *f = context;
    uint64_t end = call->start + call->duration;
    const struct pt_track *track =
        pt_index_track(&f->profile->pt, f->profile->tasks.threads.at[call->thread].tid, end);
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
        shift = MAX(shift, loss->shift_needed);
    return shift;
}

static struct figures add_up(const struct ownperf_profile *p)
{
    struct figures f = {.profile = p};
    vec_each (track, &p->pt.tracks) {
        if (track->untraced)
            continue;
        f.least_shift = f.buffers++ ? MIN(f.least_shift, track->shift) : track->shift;
        f.most_shift = MAX(f.most_shift, track->shift);
        f.shift_needed = MAX(f.shift_needed, shift_needed(track));
        f.bytes += track->bytes;
        f.losses += track->losses.count;
        vec_each (loss, &track->losses) {
            f.time_lost += loss->to - loss->from;
            f.loss_cause = f.loss_cause ?: loss->cause;
        }
    }
    f.error = syscalls_play(p, count_call, &f);
    return f;
}

static void print_losses(const struct figures *f, FILE *out)
{
    fprintf(out,
            SUMMARY_WARNING "Intel PT lost trace %" PRIu64
                            " time%s, for %.3f ms in all, first because %s.",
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
static void print_untraced(const struct pt_index *index, FILE *out)
{
    vec_each (reason, &index->strings.all) {
        size_t count = 0;
        vec_each (track, &index->tracks)
            count += track->untraced == (*reason)->text;
        if (count)
            fprintf(out,
                    SUMMARY_WARNING
                    "Intel PT left %zu thread%s untraced for some or all of the time: %s.\n",
                    count, count == 1 ? "" : "s", (*reason)->text);
    }
}

void summarize_pt(const struct ownperf_profile *p, FILE *out)
{
    if (!p->pt.recorded)
        return;
    struct figures f = add_up(p);
    fprintf(out, "Intel PT: %" PRIu64 " KiB of trace from %" PRIu64 " thread%s", f.bytes >> 10,
            f.buffers, f.buffers == 1 ? "" : "s");
    if (f.buffers)
        fprintf(out, f.least_shift == f.most_shift ? ", with shift %u" : ", with shifts %u to %u",
                f.least_shift, f.most_shift);
    if (!f.error)
        fprintf(out,
                ". Calls: %" PRIu64 " captured, %" PRIu64 " cut by a loss, %" PRIu64 " untraced",
                f.captured, f.cut, f.untraced);
    fprintf(out, ". %s\n",
            pt_decode_check() ? "Decoding takes a build with libipt."
                              : "`ownperf decode` shows each, marked whole or partial.");
    if (f.losses)
        print_losses(&f, out);
    print_untraced(&p->pt, out);
}

static void put_track(const struct ownperf_profile *p, struct table *t,
                      const struct pt_track *track)
{
    table_begin_row(t, NULL);
    table_number(t, track->pid, "pid");
    table_number(t, track->tid, "tid");
    table_string(t, track->untraced, "untraced");
    table_number(t, track->shift, "shift", .is_unknown = !track->shift);
    table_number(t, shift_needed(track), "shift_needed", .is_unknown = !shift_needed(track));
    table_number(t, track->bytes, "bytes");
    table_begin(t, "losses", NULL);
    vec_each (loss, &track->losses) {
        table_begin_row(t, NULL);
        table_string(t, loss->cause, "cause");
        json_put_signed(t->json, "start_ns", (int64_t)(loss->from - p->begin));
        table_number(t, loss->to - loss->from, "duration_ns");
        table_end_row(t);
    }
    table_end(t);
    table_end_row(t);
}

int report_pt(const struct report *r, struct table *t)
{
    const struct ownperf_profile *p = r->profile;
    if (!p->pt.recorded)
        return 0;
    struct figures f = add_up(p);
    if (f.error)
        return f.error;
    table_begin_group(t, "intel_pt");
    table_number(t, p->pt.facts.pt.memory_bytes, "memory_bytes");
    table_number(t, f.bytes, "bytes");
    table_number(t, f.shift_needed, "shift_needed", .is_unknown = !f.shift_needed);
    table_number(t, f.captured, "calls_captured");
    table_number(t, f.cut, "calls_cut");
    table_number(t, f.untraced, "calls_untraced");
    table_begin(t, "threads", NULL);
    vec_each (track, &p->pt.tracks)
        put_track(p, t, track);
    table_end(t);
    table_end_group(t);
    return 0;
}
