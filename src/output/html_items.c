/* Gathering and thinning the items.
 *
 * Each list holds up to 2,000,000 items, and that of losses 10,000. Beyond that long items are
 * all kept, and short ones with a chance in proportion to their length. Samples are weighted to
 * stand for those left out. Of a track's values beyond 100,000, the least, the greatest and the
 * last of each run are kept. */
#include "output/html_items.h"

#include <math.h>

#include "base/error.h"
#include "base/memory_stream.h"
#include "output/json_writer.h"
#include "output/syscall_text.h"

/* The lot is drawn from a hash, so it is the same whenever an item is asked about, and unrelated to
 * its neighbours'. */
static bool survives(const struct item_list *list, const struct item *item)
{
    /* A sample that survives stands for the threshold, so its chance must be exactly in proportion
     * to its weight. Other items need some chance even if they take no time. */
    uint64_t size = item_is_sampled(list->kind) ? item->weight : item->duration + 1;
    if (size >= list->threshold)
        return true;
    uint64_t mixed = (item->start + item->thread) * UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return (double)(mixed >> 11) * 0x1p-53 * (double)list->threshold < (double)size;
}

static void make_room(struct item_list *list)
{
    while (list->kept.count >= HTML_ITEMS_MAX && list->threshold < UINT64_MAX / 2) {
        size_t count = 0;
        list->threshold += list->threshold / 2 + 2;
        vec_each (item, &list->kept)
            if (survives(list, item))
                list->kept.at[count++] = *item;
        list->kept.count = count;
    }
}

/* NULL when out of memory. */
static struct item_list *list_of(struct html_items *h, enum item_kind kind, uint8_t measure)
{
    vec_each (list, &h->lists)
        if (list->kind == kind && list->measure == measure)
            return list;
    return vec_push(&h->lists, (struct item_list){kind, measure}) ? NULL : vec_last(&h->lists);
}

/* *added is its place in the list, for the caller to complete, or NULL if it was thinned out. */
static int add_item(struct html_items *h, enum item_kind kind, uint8_t measure, struct item item,
                    struct item **added)
{
    *added = NULL;
    struct item_list *list = list_of(h, kind, measure);
    if (!list)
        return fail_memory();
    make_room(list);
    list->seen++;
    if (!survives(list, &item))
        return 0;
    item.first_value = h->values.count;
    if (vec_push(&list->kept, item))
        return fail_memory();
    *added = vec_last(&list->kept);
    return 0;
}

static int on_sample(struct timeline_consumer *self, const struct timed_sample *s)
{
    struct html_items *h = (struct html_items *)self;
    const struct ownperf_profile *p = h->paths.profile;
    struct item *item, sample = {
                           s->time - s->duration,
                           s->duration,
                           .weight = s->weight,
                           .thread = s->thread,
                           .labels = s->labels,
                           .state = s->state,
                           .has_no_place = s->has_no_place,
                           .borrows_stack = s->borrows_stack,
                       };
    int err = add_item(h, s->duration ? ITEM_WAIT : ITEM_SAMPLE, s->measure, sample, &item);
    if (!item)
        return err;

    uint32_t top = 0, process = p->tasks.threads.at[s->thread].process;
    if (h->by_process)
        top =
            paths_child(&h->paths, 0, intern_number(p->tasks.processes.at[process].name), process);
    item->what = paths_of_stack(&h->paths, top, s->stack);
    if (h->paths.error || !s->borrows_stack)
        return h->paths.error;

    /* The stack ends in the marker of the wait. */
    uint32_t marker = h->paths.nodes.at[item->what].function;
    uint32_t marker_alone = paths_child(&h->paths, top, marker, marker);
    if (vec_push(&h->values, s->stack_time) || vec_push(&h->values, marker_alone))
        return fail_memory();
    return h->paths.error;
}

static int on_state(struct timeline_consumer *self, const struct timed_state *s)
{
    struct item *item, state = {s->start, s->duration, .thread = s->thread, .state = s->state};
    return add_item((struct html_items *)self, ITEM_STATE, 0, state, &item);
}

static int find_shape(struct html_items *h, struct item_shape shape, uint32_t *index)
{
    uint64_t key = map_pair(shape.shape->id,
                            shape.counter_flags << 2 | shape.unfinished << 1 | shape.examined);
    if (!map_get(&h->shape_by_key, key) &&
        (vec_push(&h->shapes, shape) || map_put(&h->shape_by_key, key, h->shapes.count)))
        return fail_memory();
    *index = map_get(&h->shape_by_key, key) - 1;
    return 0;
}

static int add_legs(struct html_items *h, const struct flow *flow)
{
    if (vec_reserve(&h->values, h->values.count + 1 + LEG_VALUES * flow->leg_count))
        return fail_memory();
    h->values.at[h->values.count++] = flow->leg_count;
    for (const struct flow_leg *leg = flow->legs; leg < flow->legs + flow->leg_count; leg++) {
        uint64_t values[LEG_VALUES] = {leg->kind, leg->thread, leg->start - flow->legs->start,
                                       leg->duration};
        memcpy(h->values.at + h->values.count, values, sizeof values);
        h->values.count += LEG_VALUES;
    }
    return 0;
}

/* `breakdown_line` counts from 1, and is 0 for none. */
static int add_traced(struct html_items *h, enum item_kind kind, const struct timed_span *span,
                      uint64_t breakdown_line)
{
    struct item *item, traced = {span->start, span->duration, .thread = span->thread};
    int err = add_item(h, kind, 0, traced, &item);
    if (!item)
        return err;

    const struct traced *last = span->end ?: span->begin;
    struct item_shape shape = {last->shape, .unfinished = !span->end, .examined = breakdown_line};
    if (span->end && last->shape->counted)
        shape.counter_flags = traced_counter_flags(last);
    if ((err = find_shape(h, shape, &item->what)))
        return err;
    for (size_t i = 0; i < item_shape_counters(&shape); i++)
        if (vec_push(&h->values, traced_counter(last, i)))
            return fail_memory();
    if (breakdown_line && vec_push(&h->values, breakdown_line - 1))
        return fail_memory();
    if (span->flow && (err = add_legs(h, span->flow)))
        return err;

    if (span->begin && span->begin->shape->own_count) {
        item->text = ftello(h->text_out);
        json_print_own_fields(h->text_out, span->begin);
        fputc_unlocked('\0', h->text_out);
    }
    return 0;
}

static int on_span(struct timeline_consumer *self, const struct timed_span *span)
{
    struct html_items *h = (struct html_items *)self;
    return add_traced(h, span->flow ? ITEM_FLOW : ITEM_SPAN, span,
                      map_get(h->breakdown_lines, h->spans_played++));
}

static int on_point(struct timeline_consumer *self, const struct timed_span *point)
{
    return add_traced((struct html_items *)self, ITEM_POINT, point, 0);
}

static int on_call(struct timeline_consumer *self, const struct timed_call *c)
{
    struct html_items *h = (struct html_items *)self;
    struct item *item, call = {c->start, c->duration, .thread = c->thread};
    int err = add_item(h, ITEM_CALL, 0, call, &item);
    if (!item)
        return err;

    uint64_t key = intern_number(c->name);
    if (!map_get(&h->call_by_name, key) &&
        (vec_push(&h->call_names, c->name) || map_put(&h->call_by_name, key, h->call_names.count)))
        return fail_memory();
    item->what = map_get(&h->call_by_name, key) - 1;

    char text[SYSCALL_TEXT_MAX];
    item->text = ftello(h->text_out);
    fputs_unlocked(syscall_format(h->paths.profile, c->call, text), h->text_out);
    fputc_unlocked('\0', h->text_out);
    return 0;
}

static int on_loss(struct timeline_consumer *self, const struct timed_loss *loss)
{
    struct html_items *h = (struct html_items *)self;
    if (h->losses_seen++ >= HTML_LOSSES_MAX)
        return 0;
    struct timed_loss kept = *loss;
    kept.cause = intern_printable(&h->strings, loss->cause);
    return kept.cause ? vec_push(&h->losses, kept) : fail_memory();
}

static int on_wakeup(struct timeline_consumer *self, const struct timed_wakeup *w)
{
    struct item *item,
        wakeup = {w->start, w->duration, .thread = w->thread, .what = w->waker, .state = w->cause};
    return w->waker ? add_item((struct html_items *)self, ITEM_WAKEUP, 0, wakeup, &item) : 0;
}

static int on_value(struct timeline_consumer *self, const struct timed_value *v)
{
    struct html_items *h = (struct html_items *)self;
    const char *name = intern_printable(&h->strings, v->name);
    const char *unit = intern_printable(&h->strings, v->unit);
    if (!name || !unit)
        return fail_memory();
    if (!isfinite(v->amount))
        return 0;
    uint64_t key = map_pair(v->pid, intern_number(name));
    if (!map_get(&h->track_by_name, key) &&
        (vec_push(&h->tracks, (struct value_track){v->pid, name, unit}) ||
         map_put(&h->track_by_name, key, h->tracks.count)))
        return fail_memory();
    struct value_track *track = &h->tracks.at[map_get(&h->track_by_name, key) - 1];
    return vec_push(&track->values, (struct track_value){v->time, v->amount});
}

static int compare_times(const void *left, const void *right)
{
    return COMPARE(((const struct track_value *)left)->time,
                   ((const struct track_value *)right)->time);
}

/* Put the values in order. If they are too many, keep the least, the greatest and the last of each
 * run, so that no peak is lost and none seems to last. */
static void finish_track(struct value_track *track)
{
    vec_sort(&track->values, compare_times);
    if (track->values.count <= HTML_VALUES_MAX)
        return;
    struct track_value *values = track->values.at;
    size_t run = 3 * track->values.count / HTML_VALUES_MAX + 1, kept = 0;
    for (size_t first = 0; first < track->values.count; first += run) {
        size_t end = first + run < track->values.count ? first + run : track->values.count;
        size_t least = first, most = first;
        for (size_t i = first; i < end; i++) {
            least = values[i].amount < values[least].amount ? i : least;
            most = values[i].amount > values[most].amount ? i : most;
        }
        for (size_t i = first; i < end; i++)
            if (i == least || i == most || i == end - 1)
                values[kept++] = values[i];
    }
    track->values.count = kept;
}

/* All that tells lanes apart, but for their level. */
static uint64_t group_of(const struct item *item)
{
    return map_pair(item->thread, item->state << 2 | item->has_no_place << 1 | item->borrows_stack);
}

int item_compare_lanes(const struct item *a, const struct item *b)
{
    return COMPARE(group_of(a), group_of(b)) ?: COMPARE(a->level, b->level);
}

/* Of two that start together, the outer one comes first. */
static int compare_items(const void *left, const void *right)
{
    const struct item *a = left, *b = right;
    return item_compare_lanes(a, b)
               ?: COMPARE(a->start, b->start) ?: COMPARE(b->duration, a->duration);
}

/* Each item goes on the first level that is free, which for nested spans is their depth. Waits and
 * system calls can overlap too. */
static int sort_into_lanes(struct item_list *list)
{
    VEC(uint64_t) ends = {0}; /* of each level's latest item */
    bool any_overlap = false;
    int err = 0;
    vec_sort(&list->kept, compare_items);
    vec_each (item, &list->kept) {
        if (item > list->kept.at && group_of(item - 1) != group_of(item))
            ends.count = 0;
        while (item->level < ends.count && ends.at[item->level] > item->start)
            item->level++;
        if (item->level >= ends.count && (err = vec_push(&ends, 0)))
            break;
        ends.at[item->level] = item->start + item->duration;
        any_overlap |= item->level > 0;
    }
    vec_free(&ends);
    if (any_overlap)
        vec_sort(&list->kept, compare_items);
    return err;
}

int html_items_gather(const struct ownperf_profile *p, const struct map *breakdown_lines,
                      struct html_items *h)
{
    *h = (struct html_items){
        .consumer = {on_sample, on_state, on_span, on_point, on_call, on_loss, on_wakeup, on_value},
        .paths = {p},
        .by_process = p->programs.are_several,
        .breakdown_lines = breakdown_lines,
    };
    if (!(h->text_out = memory_stream_open(&h->text, &h->text_size)))
        return fail_memory();
    /* The text of the items that have none. */
    fputc('\0', h->text_out);

    struct ownperf_profile every_measure = profile_view_of(p, NULL);
    int err = paths_start(&h->paths);
    if (err || (err = timeline_play(&every_measure, &h->consumer)))
        return err;
    vec_each (list, &h->lists)
        if ((err = sort_into_lanes(list)))
            return err;
    vec_each (track, &h->tracks)
        finish_track(track);
    return fflush(h->text_out) || ferror(h->text_out) ? fail_memory() : 0;
}

void html_items_free(struct html_items *h)
{
    if (h->text_out)
        fclose(h->text_out);
    free(h->text);
    vec_each (list, &h->lists)
        vec_free(&list->kept);
    vec_free(&h->lists);
    vec_free(&h->shapes);
    vec_free(&h->call_names);
    vec_free(&h->values);
    vec_free(&h->losses);
    vec_each (track, &h->tracks)
        vec_free(&track->values);
    vec_free(&h->tracks);
    map_free(&h->track_by_name);
    map_free(&h->shape_by_key);
    map_free(&h->call_by_name);
    intern_free(&h->strings);
    paths_free(&h->paths);
}
