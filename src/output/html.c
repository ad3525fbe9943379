/* A profile as the data that viewer/data.js describes. */
#include <string.h>

#include "base/error.h"
#include "base/scope.h"
#include "output/annotate.h"
#include "output/formats.h"
#include "output/html_items.h"
#include "output/html_page.h"
#include "output/html_spans.h"
#include "output/summary.h"

static const char *const kind_names[ITEM_KINDS] = {"samples", "waits", "states", "spans",
                                                   "points",  "calls", "flows",  "wakeups"};

static void put_figure(struct json_writer *j, double value, const char *unit, const char *label,
                       bool worrying)
{
    json_open_object(j, NULL);
    json_put_real(j, "value", value);
    json_put_string(j, "unit", unit);
    json_put_string(j, "label", label);
    json_put_bool(j, "worrying", worrying);
    json_close(j);
}

/* They are of the whole recording. Those of trouble appear only if they are not zero. */
static void put_figures(struct json_writer *j, const struct ownperf_profile *p)
{
    const struct profile_totals *t = &p->totals;
    uint64_t stacks = t->all.samples + p->waits.samples;
    uint64_t lost = t->lost + p->traces.lost + p->syscalls.lost;
    uint64_t uncovered = p->sampler.rate && p->sampler.is_clock ? summary_uncovered(p) : 0;
    json_open_array(j, "figures");
    put_figure(j, (double)(p->end - p->begin), UNIT_NANOSECONDS, "recorded", false);
    put_figure(j, (double)t->cpu_time, UNIT_NANOSECONDS, "of CPU time", false);
    if (p->sampler.rate)
        put_figure(j, summary_rate(p), "Hz", "achieved", false);
    if (uncovered)
        put_figure(j, (double)uncovered, UNIT_NANOSECONDS, "in no sample",
                   uncovered >= t->cpu_time / 20);
    if (t->truncated)
        put_figure(j, (double)t->truncated, "count", "truncated", t->truncated >= stacks / 20);
    if (lost)
        put_figure(j, (double)lost, "count", "lost", true);
    json_close(j);
}

static void put_measures(struct html_page *page, const struct ownperf_profile *p)
{
    json_open_array(&page->description, "measures");
    vec_each (measure, &p->measures.all)
        html_put_measure(page, measure);
    json_close(&page->description);
    json_put_unsigned(&page->description, "measure", p->measure - p->measures.all.at);
}

static void put_tree(struct html_page *page, const struct html_items *h)
{
    const struct ownperf_profile *p = h->paths.profile;
    json_open_array(&page->description, "functions");
    size_t count = 0;
    vec_each (f, &p->code.functions)
        html_put_function(page, f->name, profile_module_name(p, count++), f->only_inlined);
    vec_each (node, &h->paths.nodes) {
        /* A program's branch gets a function of its own. */
        bool is_process = h->by_process && node->depth == 1;
        if (is_process)
            html_put_function(page, p->tasks.processes.at[node->function].name, "[process]", false);
        html_put_number(page, is_process ? count++ : node->function);
        html_put_number(page, node - h->paths.nodes.at - node->parent);
    }
    json_close(&page->description);
    json_put_unsigned(&page->description, "nodes", h->paths.nodes.count);
}

static void put_item(struct html_page *page, const struct html_items *h, enum item_kind kind,
                     const struct item *item, uint64_t previous_start)
{
    html_put_number(page, item->start - previous_start);
    html_put_number(page, item->duration);
    html_put_number(page, item->what);
    if (item_is_sampled(kind)) {
        html_put_number(page, item->weight);
        html_put_number(page, item->labels);
    }
    size_t values = item->borrows_stack ? BORROWED_STACK_VALUES : 0;
    if (item_is_traced(kind))
        values = item_shape_counters(&h->shapes.at[item->what]) + h->shapes.at[item->what].examined;
    if (kind == ITEM_FLOW)
        values += 1 + LEG_VALUES * h->values.at[item->first_value + values];
    for (size_t i = 0; i < values; i++)
        html_put_number(page, h->values.at[item->first_value + i]);
    if (item_is_traced(kind) || kind == ITEM_CALL) {
        fputs_unlocked(h->text + item->text, page->blocks[BLOCK_TEXTS].out);
        fputc_unlocked('\n', page->blocks[BLOCK_TEXTS].out);
    }
}

/* Put the lane that begins at `first`, and return how many items it has. */
static size_t put_lane(struct html_page *page, const struct html_items *h,
                       const struct item_list *list, const struct item *first)
{
    size_t count = 0, most = list->kept.at + list->kept.count - first;
    for (; count < most && !item_compare_lanes(first, &first[count]); count++)
        put_item(page, h, list->kind, &first[count], count ? first[count - 1].start : 0);

    struct json_writer *j = &page->description;
    json_open_object(j, NULL);
    json_put_string(j, "kind", kind_names[list->kind == ITEM_FLOW ? ITEM_SPAN : list->kind]);
    if (list->kind == ITEM_FLOW)
        json_put_bool(j, "hasLegs", true);
    json_put_unsigned(j, "thread", first->thread);
    json_put_unsigned(j, "count", count);
    json_put_unsigned(j, "level", first->level);
    json_put_unsigned(j, "state", first->state);
    if (item_is_sampled(list->kind)) {
        json_put_unsigned(j, "measure", list->measure);
        json_put_bool(j, "unplaced", first->has_no_place);
        json_put_bool(j, "borrowsStacks", first->borrows_stack);
        json_put_unsigned(j, "leastWeight", list->threshold);
    }
    json_close(j);
    return count;
}

static void put_lanes(struct html_page *page, const struct html_items *h)
{
    json_open_array(&page->description, "lanes");
    vec_each (list, &h->lists)
        for (size_t done = 0; done < list->kept.count;)
            done += put_lane(page, h, list, &list->kept.at[done]);
    json_close(&page->description);
}

static void put_tasks(struct json_writer *j, const struct ownperf_profile *p)
{
    json_open_array(j, "processes");
    vec_each (process, &p->tasks.processes) {
        json_open_object(j, NULL);
        json_put_string(j, "name", process->name);
        json_put_unsigned(j, "id", process->pid);
        json_close(j);
    }
    json_close(j);
    json_open_array(j, "threads");
    vec_each (thread, &p->tasks.threads) {
        json_open_object(j, NULL);
        json_put_string(j, "name", thread->name);
        json_put_unsigned(j, "id", thread->tid);
        json_put_unsigned(j, "process", thread->process);
        json_put_unsigned(j, "first", profile_first_entry(p, thread - p->tasks.threads.at));
        json_close(j);
    }
    json_close(j);
}

static void put_shapes(struct json_writer *j, const struct html_items *h)
{
    const struct ownperf_profile *p = h->paths.profile;
    json_open_array(j, "shapes");
    vec_each (s, &h->shapes) {
        json_open_object(j, NULL);
        json_put_string(j, "name", traces_name(p, s->shape));
        json_open_array(j, "counters");
        for (size_t i = 0; i < item_shape_counters(s); i++)
            json_put_string(j, NULL, traces_counter_name(p, s->shape, i));
        json_close(j);
        json_put_bool(j, "inexact", s->counter_flags != 0);
        json_put_bool(j, "unfinished", s->unfinished);
        json_put_bool(j, "examined", s->examined);
        json_close(j);
    }
    json_close(j);
}

static void put_call_names(struct json_writer *j, const struct html_items *h)
{
    json_open_array(j, "callNames");
    vec_each (name, &h->call_names)
        json_put_string(j, NULL, *name);
    json_close(j);
}

static void put_labels(struct json_writer *j, const struct labels *labels)
{
    json_open_array(j, "labels");
    vec_each (set, &labels->sets) {
        json_open_array(j, NULL);
        for (uint32_t i = set->first; i < set->first + set->count; i++) {
            json_open_array(j, NULL);
            json_put_string(j, NULL, labels->all.at[i].key);
            json_put_string(j, NULL, labels->all.at[i].value);
            json_close(j);
        }
        json_close(j);
    }
    json_close(j);
}

static void put_losses(struct json_writer *j, const struct html_items *h)
{
    json_put_unsigned(j, "lossCount", h->losses_seen);
    json_open_array(j, "losses");
    vec_each (loss, &h->losses) {
        json_open_object(j, NULL);
        json_put_unsigned(j, "time", loss->time);
        json_put_unsigned(j, "thread", loss->thread);
        json_put_unsigned(j, "count", loss->count);
        json_put_string(j, "what", loss->what);
        json_put_string(j, "cause", loss->cause);
        json_close(j);
    }
    json_close(j);
}

static void put_tracks(struct json_writer *j, const struct html_items *h)
{
    json_open_array(j, "values");
    vec_each (track, &h->tracks) {
        json_open_object(j, NULL);
        json_put_unsigned(j, "pid", track->pid);
        json_put_string(j, "name", track->name);
        json_put_string(j, "unit", track->unit);
        json_open_array(j, "times");
        vec_each (value, &track->values)
            json_put_unsigned(j, NULL, value->time);
        json_close(j);
        json_open_array(j, "amounts");
        vec_each (value, &track->values)
            json_put_real(j, NULL, value->amount);
        json_close(j);
        json_close(j);
    }
    json_close(j);
}

static void put_thinning(struct json_writer *j, const struct html_items *h)
{
    json_open_array(j, "thinned");
    vec_each (list, &h->lists) {
        if (!list->threshold)
            continue;
        json_open_object(j, NULL);
        json_put_string(j, "kind", kind_names[list->kind]);
        json_put_unsigned(j, "measure", list->measure);
        json_put_unsigned(j, "seen", list->seen);
        json_put_unsigned(j, "kept", list->kept.count);
        json_put_unsigned(j, "threshold", list->threshold);
        json_close(j);
    }
    json_close(j);
}

static const char *calls_recorded(const struct syscalls *s)
{
    if (!s->patterns)
        return "none";
    return strcmp(s->patterns, "*") != 0 || s->min_duration || s->lost ? "some" : "all";
}

static void put_sources(struct json_writer *j, const struct ownperf_profile *p)
{
    const struct amount *all = &p->totals.all;
    json_open_object(j, "sources");
    if (p->sampler.is_clock && all->samples)
        json_put_unsigned(j, "cpuMeasure", MEASURE_SAMPLED);
    if (p->waits.is_sampled)
        json_put_unsigned(j, "waitMeasure", MEASURE_OFF_CPU);
    json_put_unsigned(j, "period", all->samples ? all->weight / all->samples : 0);
    json_put_bool(j, "switches", p->waits.switches);
    json_put_string(j, "calls", calls_recorded(&p->syscalls));
    json_close(j);
}

static void put_timeline(struct html_page *page, const struct html_items *h,
                         const struct html_spans *spans)
{
    const struct ownperf_profile *p = h->paths.profile;
    struct json_writer *j = &page->description;
    uint64_t length = p->end - p->begin;
    json_open_object(j, "timeline");
    json_put_unsigned(j, "from", p->filter.from);
    json_put_unsigned(j, "to", p->filter.to && p->filter.to < length ? p->filter.to : length);
    put_tasks(j, p);
    put_lanes(page, h);
    put_shapes(j, h);
    html_spans_put_names(j, spans);
    put_call_names(j, h);
    put_labels(j, &p->labels);
    put_losses(j, h);
    put_tracks(j, h);
    put_thinning(j, h);
    put_sources(j, p);
    json_close(j);
}

int export_html(const struct ownperf_profile *p, FILE *out)
{
    scoped(html_spans_free) struct html_spans spans = {0};
    scoped(html_items_free) struct html_items items = {0};
    scoped(html_page_free) struct html_page page = {0};
    scoped_free char *summary = summary_marked_text(p);
    if (!summary)
        return fail_memory();
    int err = html_spans_examine(p, &spans);
    if (!err)
        err = html_items_gather(p, &spans.line_by_number, &items);
    if (!err)
        err = html_page_start(&page, out);
    if (!err)
        err = html_spans_write(&spans, page.blocks[BLOCK_BREAKDOWNS].out);
    if (err)
        return err;

    json_put_string(&page.description, "title", summary_title(p));
    json_put_lines(&page.description, "summary", summary);
    put_figures(&page.description, p);
    put_measures(&page, p);
    put_tree(&page, &items);
    put_timeline(&page, &items, &spans);
    err = html_put_code(&page.description, p);
    return err ?: html_page_finish(&page);
}
