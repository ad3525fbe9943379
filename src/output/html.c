/* A profile as the data that viewer/data.js describes. */
#include "base/error.h"
#include "base/scope.h"
#include "output/formats.h"
#include "output/html_items.h"
#include "output/html_page.h"
#include "output/summary.h"

static const char *const kind_names[ITEM_KINDS] = {"samples", "waits",  "states",
                                                   "spans",   "points", "calls"};

struct page {
    const struct ownperf_profile *profile;
    struct html_items items;
    struct html_bytes numbers, texts;
};

static void page_free(struct page *page)
{
    html_items_free(&page->items);
    html_bytes_free(&page->numbers);
    html_bytes_free(&page->texts);
}

/* Returns the functions. */
static json_t *put_nodes(struct page *page)
{
    const struct ownperf_profile *p = page->profile;
    json_t *functions = json_array();
    for (uint32_t i = 0; i < p->functions.count; i++)
        functions = json_appended(functions, json_pack("[ssb]", p->functions.at[i].name,
                                                       profile_module_name(p, i),
                                                       p->functions.at[i].only_inlined));
    vec_each (node, &page->items.paths.nodes) {
        size_t function = node->function;
        if (page->items.by_process && node->depth == 1) {
            function = json_array_size(functions);
            functions =
                json_appended(functions, json_pack("[ssb]", p->processes.at[node->function].name,
                                                   "[process]", false));
        }
        html_put_number(&page->numbers, function);
        html_put_number(&page->numbers, node - page->items.paths.nodes.at - node->parent);
    }
    return functions;
}

static void put_item(struct page *page, enum item_kind kind, const struct item *item,
                     uint64_t previous)
{
    const struct html_items *h = &page->items;
    html_put_number(&page->numbers, item->start - previous);
    html_put_number(&page->numbers, item->duration);
    html_put_number(&page->numbers, item->what);
    if (kind == ITEM_SAMPLE || kind == ITEM_WAIT)
        html_put_number(&page->numbers, item->more);
    if (kind == ITEM_WAIT)
        html_put_number(&page->numbers, item->length);
    if (kind == ITEM_SPAN || kind == ITEM_POINT)
        for (size_t i = 0; i < item_shape_counters(&h->shapes.at[item->what]); i++)
            html_put_number(&page->numbers, h->values.at[item->more + i]);
    if (kind >= ITEM_SPAN)
        html_put_line(&page->texts, h->text + item->text);
}

/* Returns the lanes. */
static json_t *put_items(struct page *page)
{
    json_t *lanes = json_array();
    for (int kind = 0; kind < ITEM_KINDS; kind++) {
        const struct item *items = page->items.items[kind].kept.at;
        for (size_t first = 0, end = 0; first < page->items.items[kind].kept.count; first = end) {
            for (;
                 end < page->items.items[kind].kept.count &&
                 items[end].thread == items[first].thread && items[end].level == items[first].level;
                 end++)
                put_item(page, kind, &items[end], end > first ? items[end - 1].start : 0);
            lanes = json_appended(lanes, json_pack("[siiI]", kind_names[kind], items[first].thread,
                                                   items[first].level, (json_int_t)(end - first)));
        }
    }
    return lanes;
}

static json_t *describe_threads(const struct ownperf_profile *p)
{
    json_t *threads = json_array();
    vec_each (t, &p->threads)
        threads = json_appended(threads, json_pack("[si]", t->name, t->tid));
    return threads;
}

static json_t *describe_shapes(const struct page *page)
{
    json_t *shapes = json_array();
    vec_each (s, &page->items.shapes) {
        json_t *counters = json_array();
        for (size_t i = 0; i < item_shape_counters(s); i++)
            counters = json_appended(counters,
                                     json_string(traces_counter_name(page->profile, s->shape, i)));
        shapes = json_appended(shapes, json_pack("{ss so sb sb}", "name",
                                                 traces_name(page->profile, s->shape), "counters",
                                                 counters, "inexact", s->counter_flags != 0,
                                                 "unfinished", s->unfinished));
    }
    return shapes;
}

static json_t *describe_span_names(const struct ownperf_profile *p)
{
    json_t *names = json_array();
    vec_each (row, &p->traces.spans)
        if (row->count || row->durations->count)
            names = json_appended(names,
                                  json_pack("[sII]", row->name, (json_int_t)row->durations->count,
                                            (json_int_t)durations_percentile(row->durations, 50)));
    return names;
}

static json_t *describe_calls(const struct html_items *h)
{
    json_t *names = json_array();
    vec_each (name, &h->call_names)
        names = json_appended(names, json_string(*name));
    return names;
}

static json_t *describe_labels(const struct ownperf_profile *p)
{
    json_t *sets = json_array();
    vec_each (set, &p->labels.sets) {
        json_t *labels = json_array();
        for (uint32_t i = set->first; i < set->first + set->count; i++)
            labels = json_appended(
                labels, json_pack("s++", p->labels.all.at[i].key, "=", p->labels.all.at[i].value));
        sets = json_appended(sets, labels);
    }
    return sets;
}

static json_t *describe_losses(const struct html_items *h)
{
    json_t *losses = json_array();
    vec_each (loss, &h->losses)
        losses = json_appended(losses,
                               json_pack("{sI si sI ss ss}", "time", (json_int_t)loss->time,
                                         "thread", loss->thread, "count", (json_int_t)loss->count,
                                         "what", loss->what, "cause", loss->cause));
    return losses;
}

static json_t *describe_thinning(const struct html_items *h)
{
    json_t *thinned = json_object();
    for (int kind = 0; kind < ITEM_KINDS; kind++) {
        const struct items *items = &h->items[kind];
        if (items->threshold)
            thinned = json_merged(thinned, json_pack("{s{sI sI sI}}", kind_names[kind], "seen",
                                                     (json_int_t)items->seen, "kept",
                                                     (json_int_t)items->kept.count, "threshold",
                                                     (json_int_t)items->threshold));
    }
    return thinned;
}

static json_t *describe_sources(const struct ownperf_profile *p)
{
    const struct syscalls *s = &p->syscalls;
    const char *calls = !s->patterns                                                  ? "none"
                        : strcmp(s->patterns, "*") != 0 || s->min_duration || s->lost ? "some"
                                                                                      : "all";
    return json_pack("{sI sb sb ss}", "period",
                     (json_int_t)(p->all.samples ? p->all.weight / p->all.samples : 0), "switches",
                     p->waits.switches, "wall", p->waits.rate != 0, "calls", calls);
}

static json_t *describe_timeline(struct page *page)
{
    const struct ownperf_profile *p = page->profile;
    const struct html_items *h = &page->items;
    uint64_t length = p->end - p->begin;
    return json_pack("{sI sI so so so so so so so sI so so}", "from", (json_int_t)p->from, "to",
                     (json_int_t)(p->to && p->to < length ? p->to : length), "threads",
                     describe_threads(p), "lanes", put_items(page), "shapes", describe_shapes(page),
                     "spanNames", describe_span_names(p), "callNames", describe_calls(h), "labels",
                     describe_labels(p), "losses", describe_losses(h), "lossCount",
                     (json_int_t)h->losses_seen, "thinned", describe_thinning(h), "sources",
                     describe_sources(p));
}

int export_html(const struct ownperf_profile *p, FILE *out)
{
    scoped(page_free) struct page page = {p};
    int err = html_items_gather(p, &page.items);
    if (err)
        return err;

    scoped_free char *summary = summary_text(p);
    json_t *functions = put_nodes(&page);
    json_auto_t *description =
        json_pack("{ss so ss so sI so}", "title", summary_title(p), "summary", json_lines(summary),
                  "unit", p->is_time ? p->unit : p->trigger, "functions", functions, "nodes",
                  (json_int_t)page.items.paths.nodes.count, "timeline", describe_timeline(&page));
    return html_write_page(description, &page.numbers, &page.texts, out);
}
