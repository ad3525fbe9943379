#include "output/metrics/metrics.h"

#include <sys/param.h>

#include "analysis/throttling.h"
#include "base/error.h"
#include "base/memory_stream.h"
#include "base/scope.h"
#include "os/clock.h"
#include "output/metrics/counts.h"
#include "output/metrics/exposition.h"
#include "output/metrics/spans.h"
#include "output/metrics/units.h"

/* The label of each kind of loss. A gap in Intel PT is no number of records, and has none. */
static const struct {
    enum loss_kind kind;
    const char *name;
} loss_names[] = {{LOSS_OF_SAMPLES, "samples"},
                  {LOSS_OF_TRACED, "traced_events"},
                  {LOSS_BY_OVERWRITING, "overwritten"},
                  {LOSS_OF_SYSCALLS, "syscalls"},
                  {LOSS_OF_DETAILS, "details"}};

struct metrics {
    struct consumer consumer, *next;
    struct trace_watcher watcher;

    /* Held briefly, since the collector waits for it. */
    pthread_mutex_t lock;
    char *engine, *trigger, *program; /* escaped */
    uint32_t rate, pid;
    bool samples_cpu_time;
    uint64_t samples, weight, cpu_time, unsampled, lost[LOSS_KIND_COUNT];
    clockid_t collector_clock; /* 0: none */
    uint64_t collector_time;
    struct spans spans;
    char *traced_elsewhere; /* another process's text, which replaces that of `spans`; or NULL */
    struct throttled_cgroups throttling;
    struct units units;

    pthread_mutex_t stat_lock;
    struct ownperf_stat *stat;
};

static int keep_text(char **field, const char *bytes)
{
    char *escaped = exposition_escape(bytes);
    if (!escaped)
        return fail_memory();
    free(*field);
    *field = escaped;
    return 0;
}

static int add_event(struct metrics *m, const struct event *e)
{
    switch (e->kind) {
    case EVENT_BEGIN:
        m->rate = e->begin.rate;
        m->samples_cpu_time = !strcmp(e->begin.unit, UNIT_NANOSECONDS);
        return keep_text(&m->engine, e->begin.engine) ?: keep_text(&m->trigger, e->begin.trigger);
    case EVENT_TARGET:
        m->pid = UINT32_MAX; /* no one process names it */
        return keep_text(&m->program, e->target.name);
    case EVENT_EXEC:
        m->pid = m->pid ?: e->exec.pid;
        return e->exec.pid == m->pid ? keep_text(&m->program, e->exec.name) : 0;
    case EVENT_SAMPLE:
        if (e->sample.measure != MEASURE_SAMPLED || e->sample.uncovered)
            return 0;
        m->samples++;
        m->weight += e->sample.weight;
        return m->samples_cpu_time ? units_add(&m->units, e) : 0;
    case EVENT_CPU_TIME:
        m->cpu_time = MAX(m->cpu_time, e->cpu_time.pid ? 0 : e->cpu_time.total);
        return 0;
    case EVENT_LOST:
        if (e->lost.what < LOSS_KIND_COUNT)
            m->lost[e->lost.what] += e->lost.count;
        return 0;
    case EVENT_UNSAMPLED:
        m->unsampled++;
        return 0;
    case EVENT_THROTTLING:
        return throttled_add(&m->throttling, e);
    default:
        return 0;
    }
}

static int accept_event(struct consumer *self, const struct event *event)
{
    struct metrics *m = (struct metrics *)self;
    pthread_mutex_lock(&m->lock);
    int err = add_event(m, event);
    pthread_mutex_unlock(&m->lock);
    return err || !m->next ? err : m->next->accept(m->next, event);
}

static int flush(struct consumer *self)
{
    const struct metrics *m = (struct metrics *)self;
    return m->next ? m->next->flush(m->next) : 0;
}

static int accept_packet(struct trace_watcher *self, const struct stream *packet,
                         const struct catalog *catalog)
{
    struct metrics *m = (struct metrics *)((char *)self - offsetof(struct metrics, watcher));
    pthread_mutex_lock(&m->lock);
    int err = stream_play_traced(packet, catalog, &m->spans.consumer);
    pthread_mutex_unlock(&m->lock);
    return err;
}

int metrics_open_with(struct ownperf_stat *stat, struct metrics **metrics)
{
    struct metrics *m = *metrics = malloc(sizeof *m);
    if (!m) {
        ownperf_stat_close(stat);
        return fail_memory();
    }
    *m = (struct metrics){.consumer = {accept_event, flush},
                          .watcher.accept = accept_packet,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .stat_lock = PTHREAD_MUTEX_INITIALIZER,
                          .stat = stat};
    spans_begin(&m->spans);
    return 0;
}

void metrics_free(struct metrics *m)
{
    if (!m)
        return;
    ownperf_stat_close(m->stat);
    spans_free(&m->spans);
    throttled_free(&m->throttling);
    units_free(&m->units);
    free(m->traced_elsewhere);
    free(m->engine);
    free(m->trigger);
    free(m->program);
    free(m);
}

struct consumer *metrics_listen(struct metrics *m, struct writer *writer, struct consumer *next)
{
    m->next = next;
    if (writer)
        writer_watch(writer, &m->watcher);
    return &m->consumer;
}

void metrics_take_traced(struct metrics *m, char *text, uint64_t dropped, uint64_t overwritten)
{
    pthread_mutex_lock(&m->lock);
    free(m->traced_elsewhere);
    m->traced_elsewhere = text;
    m->lost[LOSS_OF_TRACED] = dropped;
    m->lost[LOSS_BY_OVERWRITING] = overwritten;
    pthread_mutex_unlock(&m->lock);
}

void metrics_time_thread(struct metrics *m, pthread_t thread)
{
    pthread_getcpuclockid(thread, &m->collector_clock);
}

static int read_counters(struct metrics *m, struct counts *counts)
{
    int err = ownperf_stat_update(m->stat);
    for (size_t i = 0; !err && i < ownperf_stat_count(m->stat); i++) {
        struct ownperf_event_info info = {.size = sizeof info};
        struct ownperf_stat_value value = {.size = sizeof value};
        err = ownperf_stat_describe(m->stat, i, &info);
        err = err ?: ownperf_stat_get(m->stat, i, &value);
        err = err ?: counts_add(counts, NULL, NULL, &info, value.total, value.flags);
    }
    return err;
}

static void write_state(const struct metrics *m, bool collecting, FILE *out)
{
    exposition_family(out, "info", "gauge", "What is measured, and how.");
    exposition_count(out, "info", 1, "program=\"%s\",engine=\"%s\",event=\"%s\",version=\"%s\"",
                     m->program ?: "", m->engine ?: "", m->trigger ?: "", ownperf_version());
    exposition_lone_count(out, "collecting", "gauge",
                          "0 once collection has ended or failed, when its totals stand still.",
                          collecting);
    exposition_lone_count(out, "sample_rate_hertz", "gauge",
                          "Samples requested for each second of CPU time.", m->rate);
    exposition_lone_seconds(out, "program_cpu_seconds_total",
                            "CPU time of the program and its children.", m->cpu_time);
    if (m->samples_cpu_time)
        exposition_lone_seconds(out, "sampled_cpu_seconds_total",
                                "The part of the program's CPU time that samples stand for.",
                                m->weight);
    exposition_lone_count(out, "samples_total", "counter", "Stacks captured.", m->samples);
}

static void write_losses_and_cost(const struct metrics *m, FILE *out)
{
    exposition_family(out, "lost_total", "counter", "Records that were dropped.");
    for (size_t i = 0; i < COUNT_OF(loss_names); i++)
        exposition_count(out, "lost_total", m->lost[loss_names[i].kind], "kind=\"%s\"",
                         loss_names[i].name);
    exposition_lone_count(out, "unsampled_total", "counter",
                          "Threads, processes and other parts that sampling leaves out.",
                          m->unsampled);
    exposition_lone_seconds(out, "collector_cpu_seconds_total",
                            "CPU time of the thread that collects.", m->collector_time);
}

static int write_throttling(const struct throttled_cgroups *all, FILE *out)
{
    static const struct {
        const char *name, *type, *help;
        size_t offset;
        bool is_time;
    } figures[] = {
        {"cgroup_cpu_quota_seconds", "gauge", "CPU time that a cgroup may use in a period.",
         offsetof(struct throttled_cgroup, quota), true},
        {"cgroup_cpu_period_seconds", "gauge", "The length of that period.",
         offsetof(struct throttled_cgroup, period), true},
        {"cgroup_cpu_periods_total", "counter", "Periods in which the cgroup ran.",
         offsetof(struct throttled_cgroup, periods), false},
        {"cgroup_cpu_throttled_periods_total", "counter", "Periods in which it used up its quota.",
         offsetof(struct throttled_cgroup, throttled), false},
        {"cgroup_cpu_throttled_seconds_total", "counter",
         "Time for which it was held back, summed over the CPUs.",
         offsetof(struct throttled_cgroup, time), true},
    };
    for (size_t i = 0; all->cgroups.count && i < COUNT_OF(figures); i++) {
        exposition_family(out, figures[i].name, figures[i].type, figures[i].help);
        vec_each (cgroup, &all->cgroups) {
            scoped_free char *name = exposition_escape(cgroup->name);
            if (!name)
                return fail_memory();
            (figures[i].is_time ? exposition_seconds : exposition_count)(
                out, figures[i].name, *(uint64_t *)((char *)cgroup + figures[i].offset),
                "cgroup=\"%s\"", name);
        }
    }
    return 0;
}

/* Into memory, so that a slow `out` cannot hold the collector up. */
static int write_totals(struct metrics *m, bool collecting, char **text)
{
    size_t size;
    FILE *out = memory_stream_open(text, &size);
    if (!out)
        return fail_memory();
    pthread_mutex_lock(&m->lock);
    uint64_t time = m->collector_clock && collecting ? clock_read(m->collector_clock) : 0;
    m->collector_time = MAX(m->collector_time, time);
    write_state(m, collecting, out);
    units_write(&m->units, out);
    if (m->traced_elsewhere)
        fputs(m->traced_elsewhere, out);
    else
        spans_write(&m->spans, out);
    int err = write_throttling(&m->throttling, out);
    write_losses_and_cost(m, out);
    pthread_mutex_unlock(&m->lock);
    return fclose(out) ? fail_memory() : err;
}

int metrics_write(struct metrics *m, bool collecting, FILE *out)
{
    scoped(counts_free) struct counts counts = {0};
    scoped_free char *totals = NULL;
    pthread_mutex_lock(&m->stat_lock);
    int err = read_counters(m, &counts);
    pthread_mutex_unlock(&m->stat_lock);
    if (err || (err = write_totals(m, collecting, &totals)))
        return err;
    counts_write(&counts, "", "for the program", out);
    fputs(totals, out);
    exposition_process_cost(out);
    return exposition_end(out);
}
