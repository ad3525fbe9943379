#include "output/summary.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/memory_stream.h"
#include "output/pt/report.h"
#include "output/report_syscalls.h"
#include "output/report_throttling.h"
#include "output/report_traces.h"
#include "output/report_waits.h"

enum {
    UNSAMPLED_SHOWN = 12,
    WARNINGS_SHOWN = 5,
};

static double seconds(uint64_t nanoseconds)
{
    return (double)nanoseconds / 1e9;
}

static double percent(uint64_t part, uint64_t whole)
{
    return whole ? 100.0 * (double)part / (double)whole : 0;
}

double summary_rate(const struct ownperf_profile *p)
{
    return p->cpu_time ? (double)p->all.samples / seconds(p->cpu_time) : 0;
}

uint64_t summary_uncovered(const struct ownperf_profile *p)
{
    return p->cpu_time > p->all.weight ? p->cpu_time - p->all.weight : 0;
}

bool summary_mostly_waited(const struct ownperf_profile *p)
{
    return p->end - p->begin > 100000000 && p->cpu_time < (p->end - p->begin) / 2;
}

const char *summary_title(const struct ownperf_profile *p)
{
    return p->title ?: summary_command(p);
}

const char *summary_command(const struct ownperf_profile *p)
{
    const struct profile_process *first = &p->processes.at[p->processes.count > 1];
    return *first->command ? first->command : first->name;
}

static void say_rate(const struct ownperf_profile *p, FILE *out)
{
    if (!p->rate) {
        fprintf(out, "Sampling was off. %.2f s of CPU time in %.2f s.\n", seconds(p->cpu_time),
                seconds(p->end - p->begin));
        return;
    }
    fprintf(out, "%" PRIu64 " samples of %s over %.2f s of CPU time in %.2f s: ", p->all.samples,
            p->trigger, seconds(p->cpu_time), seconds(p->end - p->begin));
    fprintf(out, "%.0f Hz achieved, %u requested (%s engine).\n", summary_rate(p), p->rate,
            p->engine);
    fprintf(out, "%" PRIu64 " lost, %" PRIu64 " truncated (%.1f %%)", p->lost, p->truncated,
            percent(p->truncated, p->all.samples + p->waits.samples));
    if (p->inferred)
        fprintf(out, ", %" PRIu64 " with callers inferred from code that has no unwind rules",
                p->inferred);
    if (p->is_time)
        fprintf(out, "; no sample covers %.2f s of the CPU time (%.1f %%)",
                seconds(summary_uncovered(p)), percent(summary_uncovered(p), p->cpu_time));
    fputs(".\n", out);
}

/* A cause is given only where the recording shows it. */
static void say_why_uncovered(const struct ownperf_profile *p, FILE *out)
{
    uint64_t uncovered = summary_uncovered(p);
    if (!p->rate || !p->is_time || percent(uncovered, p->cpu_time) < 5 || uncovered < 10000000)
        return;

    uint64_t system = p->uncovered.system;
    if (p->uncovered.weight) {
        if (system > p->uncovered.weight / 20)
            fprintf(out,
                    "%.2f s of it is the row " SYSTEM_TIME_NAME ", which this user may not sample "
                    "in this program: see `ownperf doctor`.\n",
                    seconds(system));
        if (p->uncovered.weight - system > p->uncovered.weight / 20)
            fprintf(out,
                    "%.2f s of it is the row " NOT_SAMPLED_NAME
                    ". `report --threads` shows whose it is.\n",
                    seconds(p->uncovered.weight - system));
        return;
    }
    fputs("Percentages leave that time out.", out);
    if (!p->samples_system_time && p->system_time > uncovered / 2)
        fprintf(out, " The program had %.2f s of system time, which this user could not sample.",
                seconds(p->system_time));
    fputc('\n', out);
}

static const char *unsampled_name(const struct ownperf_profile *p,
                                  const struct profile_unsampled *u)
{
    return p->processes.at[u->process].name;
}

static bool same_story(const struct ownperf_profile *p, const struct profile_unsampled *a,
                       const struct profile_unsampled *b)
{
    return a->reason == b->reason && unsampled_name(p, a) == unsampled_name(p, b) &&
           !a->tid == !b->tid;
}

static void say_story(const struct ownperf_profile *p, const struct profile_unsampled *first,
                      FILE *out)
{
    if (!first->process) {
        fprintf(out, "Incomplete: %s.\n", first->reason);
        return;
    }
    fprintf(out, "Not sampled: %s (%s", unsampled_name(p, first),
            first->tid ? "thread" : "process");
    size_t count = 0;
    vec_each (u, &p->unsampled)
        if (same_story(p, u, first) && count++ < 8)
            fprintf(out, "%s %u", count > 1 ? "," : "", u->tid ?: p->processes.at[u->process].pid);
    if (count > 8)
        fprintf(out, " and %zu more, which `report --json` lists", count - 8);
    fprintf(out, "): %s.\n", first->reason);
}

static void say_unsampled(const struct ownperf_profile *p, FILE *out)
{
    const struct profile_unsampled *told[UNSAMPLED_SHOWN];
    size_t count = 0;
    vec_each (u, &p->unsampled) {
        size_t i = 0;
        while (i < count && !same_story(p, told[i], u))
            i++;
        if (i == UNSAMPLED_SHOWN) {
            fputs("Not sampled: more programs, which `report --json` lists.\n", out);
            return;
        }
        if (i == count)
            say_story(p, told[count++] = u, out);
    }
}

/* A daemon leaves its work to a child. */
static void say_survivors(const struct ownperf_profile *p, FILE *out)
{
    const struct profile_process *first = &p->processes.at[p->processes.count > 1], *last = NULL;
    size_t count = 0;
    for (const struct profile_process *x = first; x <= vec_last(&p->processes); x++) {
        if (!x->end && x->pid == first->pid)
            return;
        count += !x->end;
        last = x->end ? last : x;
    }
    if (last && p->ended)
        fprintf(out,
                "The recording ended with the command, while %zu of its processes ran on. To "
                "follow one, such as %s: ownperf record -p %u\n",
                count, last->name, last->pid);
}

static void say_warnings(const struct ownperf_profile *p, FILE *out)
{
    for (size_t i = 0; i < p->warnings.count && i < WARNINGS_SHOWN; i++)
        fprintf(out, "%s\n", p->warnings.at[i].text);
    if (p->warnings.count > WARNINGS_SHOWN)
        fprintf(out, "`report --json` lists %zu more warnings.\n",
                p->warnings.count - WARNINGS_SHOWN);
    vec_each (loss, &p->losses)
        fprintf(out, "%" PRIu64 " lost because %s.\n", loss->count, loss->cause);
    if (percent(p->truncated, p->all.samples + p->waits.samples) >= 5)
        fprintf(
            out,
            "A stack is truncated where it is deeper than the %u KiB copied, or where code without "
            "unwind rules leaves its caller in doubt. Frame pointers help with both.\n",
            (p->stack_bytes + 512) >> 10);
    if (p->rate && !p->waits.rate && summary_mostly_waited(p))
        fprintf(out,
                "The program mostly waited, asleep or for a free CPU: it ran for %.0f %% of the "
                "time, and samples show only that part. --wall shows the rest.\n",
                percent(p->cpu_time, p->end - p->begin));
    if (!p->ended)
        fputs("The recording was cut off or is still being written, so its end is missing.\n", out);
    if (p->filtered && p->rate)
        fprintf(out,
                "Those figures are for the whole recording. The filters keep %" PRIu64
                " samples (%.1f %%).\n",
                p->kept.samples,
                percent(p->kept.weight, p->all.weight + p->uncovered.weight + p->waits.weight));
}

char *summary_text(const struct ownperf_profile *p)
{
    char *text = NULL;
    size_t size;
    FILE *out = memory_stream_open(&text, &size);
    if (!out)
        return NULL;
    if (p->title)
        fprintf(out, "Profile \"%s\" of %s\n", p->title, summary_command(p));
    if (p->is_one_piece)
        fprintf(out,
                "This is piece %u of a longer recording. All figures, losses too, are for this "
                "piece alone; name its parent directory for the whole.\n",
                p->first_piece);
    else if (p->first_piece < p->last_piece)
        fprintf(out, "This is pieces %u to %u together.\n", p->first_piece, p->last_piece);
    if (p->missing)
        fprintf(out, "The recording is not whole, and the figures lack what is missing: %s.\n",
                p->missing);
    say_rate(p, out);
    say_why_uncovered(p, out);
    report_say_waits(p, out);
    say_unsampled(p, out);
    say_survivors(p, out);
    say_warnings(p, out);
    report_say_throttling(p, out);
    report_say_traces(p, out);
    report_say_syscalls(p, out);
    pt_report_say(p, out);
    if (fclose(out) == 0)
        return text;
    free(text);
    return NULL;
}
