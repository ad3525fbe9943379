#include "output/summary.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/memory_stream.h"
#include "os/clock.h"
#include "output/table.h"

enum {
    UNSAMPLED_SHOWN = 12, /* sentences */
    IDS_SHOWN = 8,        /* in one of them */
    WARNINGS_SHOWN = 5,
};

double summary_rate(const struct ownperf_profile *p)
{
    return p->totals.cpu_time ? (double)p->totals.all.samples / in_seconds(p->totals.cpu_time) : 0;
}

uint64_t summary_uncovered(const struct ownperf_profile *p)
{
    return p->totals.cpu_time > p->totals.all.weight ? p->totals.cpu_time - p->totals.all.weight
                                                     : 0;
}

bool summary_mostly_waited(const struct ownperf_profile *p)
{
    return !p->origin.target && p->end - p->begin > 100 * NS_PER_MS &&
           p->totals.cpu_time < (p->end - p->begin) / 2;
}

const char *summary_title(const struct ownperf_profile *p)
{
    return p->origin.title ?: summary_command(p);
}

const char *summary_command(const struct ownperf_profile *p)
{
    const struct profile_process *first = &p->tasks.processes.at[p->tasks.processes.count > 1];
    return p->origin.target ?: (*first->command ? first->command : first->name);
}

/* An imported recording has no CPU clocks. */
static bool is_imported(const struct ownperf_profile *p)
{
    return strcmp(p->sampler.engine, ENGINE_OF_IMPORTS) == 0;
}

static void print_rate(const struct ownperf_profile *p, FILE *out)
{
    if (!p->sampler.rate) {
        fprintf(out, "Sampling was off. %.2f s of CPU time in %.2f s.\n",
                in_seconds(p->totals.cpu_time), in_seconds(p->end - p->begin));
        return;
    }
    if (is_imported(p)) {
        fprintf(out, "%" PRIu64 " samples of %s in %.2f s, imported from perf.\n",
                p->totals.all.samples, p->sampler.trigger, in_seconds(p->end - p->begin));
        return;
    }
    fprintf(out,
            "%" PRIu64 " samples of %s over %.2f s of CPU time in %.2f s: ", p->totals.all.samples,
            p->sampler.trigger, in_seconds(p->totals.cpu_time), in_seconds(p->end - p->begin));
    fprintf(out, "%.0f Hz achieved, %u requested (%s engine).\n", summary_rate(p), p->sampler.rate,
            p->sampler.engine);
}

static void print_shortfall(const struct ownperf_profile *p, bool shows_zeros, FILE *out)
{
    const struct profile_totals *totals = &p->totals;
    double uncovered = percent_of(summary_uncovered(p), totals->cpu_time);
    bool any = false;
    if (!p->sampler.rate)
        return;
    if (shows_zeros || totals->lost) {
        fprintf(out, "%" PRIu64 " lost", totals->lost);
        any = true;
    }
    if (shows_zeros || totals->truncated) {
        fprintf(out, "%s%" PRIu64 " truncated (%.1f %%)", any ? ", " : "", totals->truncated,
                percent_of(totals->truncated, totals->all.samples + p->waits.samples));
        any = true;
    }
    if (totals->inferred) {
        fprintf(out, "%s%" PRIu64 " with callers inferred from code that has no unwind rules",
                any ? ", " : "", totals->inferred);
        any = true;
    }
    /* Less than 5 ms would be printed as zero. */
    if (p->sampler.is_clock && !is_imported(p) &&
        (shows_zeros || summary_uncovered(p) >= 5 * NS_PER_MS)) {
        fprintf(out, "%s sample covers %.2f s of the CPU time (%.1f %%)", any ? "; no" : "No",
                in_seconds(summary_uncovered(p)), uncovered);
        any = true;
    }
    fputs(any ? ".\n" : "", out);
}

static void print_idle_time(const struct ownperf_profile *p, FILE *out)
{
    uint64_t idle = p->totals.idle_time;
    if (p->totals.has_idle_time)
        fprintf(
            out,
            "The CPUs were idle for %.2f s, %.1f %% of their time. Percentages are of the rest.\n",
            in_seconds(idle), percent_of(idle, idle + p->totals.cpu_time));
}

static bool has_further_measures(const struct ownperf_profile *p)
{
    vec_each (measure, &p->measures.all)
        if (measure->id >= MEASURE_FIRST_FREE)
            return true;
    return false;
}

/* A recording with only the sampler's measure and waits needs no such lines, unless the user named
 * a measure. */
static void print_measures(const struct ownperf_profile *p, FILE *out)
{
    char text[CELL_TEXT_MAX];
    bool has_further = has_further_measures(p);
    if (has_further || p->filter.names_measure)
        fprintf(out, "The measure shown is %s: %s in %" PRIu64 " samples%s.\n", p->measure->name,
                format_amount(p->measure->kind, (double)p->kept.weight, false, text),
                p->kept.samples, p->filter.is_active ? " that the filters keep" : "");

    size_t others = 0;
    vec_each (measure, &p->measures.all)
        if (has_further && measure != p->measure)
            fprintf(out, "%s%s (%s)", others++ ? ", " : "--measure shows another: ", measure->name,
                    format_amount(measure->kind, (double)measure->all.weight, false, text));
    fputs(others ? ".\n" : "", out);
}

/* A cause is given only where the recording shows it. */
static void print_why_uncovered(const struct ownperf_profile *p, FILE *out)
{
    uint64_t uncovered = summary_uncovered(p);
    if (!p->sampler.rate || !p->sampler.is_clock || percent_of(uncovered, p->totals.cpu_time) < 5 ||
        uncovered < 10 * NS_PER_MS)
        return;

    uint64_t system = p->totals.uncovered.system;
    if (p->totals.uncovered.weight) {
        if (system > p->totals.uncovered.weight / 20)
            fprintf(out,
                    "%.2f s of it is the row " SYSTEM_TIME_NAME ", which this user may not sample "
                    "in this program: see `ownperf doctor`.\n",
                    in_seconds(system));
        if (p->totals.uncovered.weight - system > p->totals.uncovered.weight / 20)
            fprintf(out,
                    "%.2f s of it is the row " NOT_SAMPLED_NAME
                    ". `report --threads` shows whose it is.\n",
                    in_seconds(p->totals.uncovered.weight - system));
        return;
    }
    fprintf(out,
            SUMMARY_WARNING "Percentages leave out the %.2f s of CPU time that no sample covers.",
            in_seconds(uncovered));
    if (!p->sampler.samples_system_time && p->totals.system_time > uncovered / 2)
        fprintf(out, " The program had %.2f s of system time, which this user could not sample.",
                in_seconds(p->totals.system_time));
    fputc('\n', out);
}

static const char *unsampled_name(const struct ownperf_profile *p,
                                  const struct profile_unsampled *u)
{
    return p->tasks.processes.at[u->process].name;
}

/* Whether one sentence can cover both. */
static bool are_alike(const struct ownperf_profile *p, const struct profile_unsampled *a,
                      const struct profile_unsampled *b)
{
    return a->reason == b->reason && unsampled_name(p, a) == unsampled_name(p, b) &&
           !a->tid == !b->tid;
}

static void print_alike(const struct ownperf_profile *p, const struct profile_unsampled *first,
                        FILE *out)
{
    if (!first->process) {
        fprintf(out, SUMMARY_WARNING "Incomplete: %s.\n", first->reason);
        return;
    }
    fprintf(out, SUMMARY_WARNING "Not sampled: %s (%s", unsampled_name(p, first),
            first->tid ? "thread" : "process");
    size_t count = 0;
    vec_each (u, &p->caveats.unsampled)
        if (are_alike(p, u, first) && count++ < IDS_SHOWN)
            fprintf(out, "%s %u", count > 1 ? "," : "",
                    u->tid ?: p->tasks.processes.at[u->process].pid);
    if (count > IDS_SHOWN)
        fprintf(out, " and %zu more, which `report --json` lists", count - IDS_SHOWN);
    fprintf(out, "): %s.\n", first->reason);
}

static void print_unsampled(const struct ownperf_profile *p, FILE *out)
{
    const struct profile_unsampled *printed[UNSAMPLED_SHOWN];
    size_t count = 0;
    vec_each (u, &p->caveats.unsampled) {
        size_t i = 0;
        while (i < count && !are_alike(p, printed[i], u))
            i++;
        if (i == UNSAMPLED_SHOWN) {
            fputs(SUMMARY_WARNING "Not sampled: more programs, which `report --json` lists.\n",
                  out);
            return;
        }
        if (i == count)
            print_alike(p, printed[count++] = u, out);
    }
}

/* A daemon leaves its work to a child. */
static void print_still_running(const struct ownperf_profile *p, FILE *out)
{
    const struct profile_process *first = &p->tasks.processes.at[p->tasks.processes.count > 1],
                                 *last = NULL;
    size_t count = 0;
    for (const struct profile_process *x = first; x <= vec_last(&p->tasks.processes); x++) {
        if (!x->end && x->pid == first->pid)
            return;
        count += !x->end;
        last = x->end ? last : x;
    }
    if (last && p->origin.ended && !p->origin.target)
        fprintf(out,
                "The recording ended with the command, while %zu of its processes ran on. To "
                "follow one, such as %s: ownperf record -p %u\n",
                count, last->name, last->pid);
}

static void print_warnings(const struct ownperf_profile *p, FILE *out)
{
    for (size_t i = 0; i < p->caveats.warnings.count && i < WARNINGS_SHOWN; i++)
        fprintf(out, SUMMARY_WARNING "%s\n", p->caveats.warnings.at[i].text);
    if (p->caveats.warnings.count > WARNINGS_SHOWN)
        fprintf(out, SUMMARY_WARNING "`report --json` lists %zu more warnings.\n",
                p->caveats.warnings.count - WARNINGS_SHOWN);
    vec_each (loss, &p->caveats.losses)
        fprintf(out, SUMMARY_WARNING "%" PRIu64 " lost because %s.\n", loss->count, loss->cause);
    if (percent_of(p->totals.truncated, p->totals.all.samples + p->waits.samples) >= 5)
        fprintf(
            out,
            SUMMARY_WARNING
            "A stack is truncated where it is deeper than the %u KiB copied, or where code without "
            "unwind rules leaves its caller in doubt. Frame pointers help with both.\n",
            (p->sampler.stack_bytes + 512) >> 10);
    if (p->sampler.rate && !p->waits.is_sampled && summary_mostly_waited(p))
        fprintf(out,
                "The program mostly waited, asleep or for a free CPU: it ran for %.0f %% of the "
                "time, and samples show only that part. --wall shows the rest.\n",
                percent_of(p->totals.cpu_time, p->end - p->begin));
    if (!p->origin.ended)
        fputs(SUMMARY_WARNING
              "The recording was cut off or is still being written, so its end is missing.\n",
              out);
    if (p->filter.has_focus &&
        (p->traces.patterns || p->syscalls.patterns || has_further_measures(p)))
        fputs("--focus chooses among samples. Spans, system calls, and the totals of locks and of "
              "the heap stay whole.\n",
              out);
    if (p->filter.is_active && (p->sampler.rate || p->measure->all.samples))
        fprintf(out,
                "Those figures are for the whole recording. The filters keep %" PRIu64
                " samples (%.1f %%).\n",
                p->kept.samples, percent_of(p->kept.weight, p->measure->all.weight));
}

static void print_throttling(const struct ownperf_profile *p, FILE *out)
{
    vec_each (cgroup, &p->throttling.cgroups)
        if (cgroup->throttled)
            fprintf(out,
                    SUMMARY_WARNING
                    "Throttled: cgroup %s used up its limit of %.3g CPUs in %" PRIu64 " of %" PRIu64
                    " periods, and was held back for %.2f s. That time is no CPU time, but it "
                    "delays the program.\n",
                    cgroup->name, (double)cgroup->quota / (double)cgroup->period, cgroup->throttled,
                    cgroup->periods, in_seconds(cgroup->time));
}

static void print_subject(const struct ownperf_profile *p, FILE *out)
{
    if (p->origin.title)
        fprintf(out, "Profile \"%s\" of %s\n", p->origin.title, summary_command(p));
    if (p->origin.is_one_piece)
        fprintf(out,
                "This is piece %u of a longer recording. All figures, losses too, are for this "
                "piece alone; name its parent directory for the whole.\n",
                p->origin.first_piece);
    else if (p->origin.first_piece < p->origin.last_piece)
        fprintf(out, "This is pieces %u to %u together.\n", p->origin.first_piece,
                p->origin.last_piece);
    if (p->origin.missing)
        fprintf(out,
                SUMMARY_WARNING
                "The recording is not whole, and the figures lack what is missing: %s.\n",
                p->origin.missing);
    summarize_heap(p, out);
    if (p->why_empty)
        fprintf(out, SUMMARY_WARNING "There are no samples to show: %s.\n", p->why_empty);
}

static void print_caveats(const struct ownperf_profile *p, FILE *out)
{
    print_unsampled(p, out);
    print_still_running(p, out);
    print_warnings(p, out);
    print_throttling(p, out);
    summarize_traces(p, out);
    summarize_syscalls(p, out);
    summarize_pt(p, out);
}

static void print_findings(const void *profile, FILE *out)
{
    print_subject(profile, out);
    print_idle_time(profile, out);
    print_measures(profile, out);
    summarize_waits(profile, out);
}

static void print_accounting(const void *profile, FILE *out)
{
    const struct ownperf_profile *p = profile;
    print_rate(p, out);
    print_shortfall(p, false, out);
    print_why_uncovered(p, out);
    if (p->waits.missed || p->waits.inferred)
        summarize_ticks(p, out);
    print_caveats(p, out);
}

static void print_summary(const void *profile, FILE *out)
{
    print_subject(profile, out);
    print_rate(profile, out);
    print_shortfall(profile, true, out);
    print_why_uncovered(profile, out);
    print_idle_time(profile, out);
    print_measures(profile, out);
    summarize_waits(profile, out);
    summarize_ticks(profile, out);
    print_caveats(profile, out);
}

char *print_to_string(void (*print)(const void *subject, FILE *out), const void *subject)
{
    char *text = NULL;
    size_t size;
    FILE *out = memory_stream_open(&text, &size);
    if (!out)
        return NULL;
    print(subject, out);
    if (fclose(out) == 0)
        return text;
    free(text);
    return NULL;
}

char *summary_marked_text(const struct ownperf_profile *p)
{
    return print_to_string(print_summary, p);
}

char *summary_marked_findings(const struct ownperf_profile *p)
{
    return print_to_string(print_findings, p);
}

char *summary_marked_accounting(const struct ownperf_profile *p)
{
    return print_to_string(print_accounting, p);
}

char *summary_text(const struct ownperf_profile *p)
{
    char *text = summary_marked_text(p), *to = text;
    if (!text)
        return NULL;
    bool starts_line = true;
    for (const char *from = text; *from; starts_line = *from++ == '\n')
        if (!starts_line || *from != SUMMARY_WARNING[0])
            *to++ = *from;
    *to = '\0';
    return text;
}
