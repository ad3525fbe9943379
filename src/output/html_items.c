#include "output/html_items.h"

#include "base/error.h"
#include "base/memory_stream.h"
#include "output/json_stream.h"
#include "output/syscall_text.h"

/* The same for an item whenever it is asked, and unrelated to its neighbours'. */
static bool survives(const struct item *item, uint64_t threshold)
{
    if (item->duration + 1 >= threshold)
        return true;
    uint64_t mixed = (item->start + item->thread) * UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return (double)(mixed >> 11) * 0x1p-53 * (double)threshold < (double)(item->duration + 1);
}

/* Whether there is a place for the item, after thinning the rest if need be. */
static bool admits(struct items *items, const struct item *item)
{
    while (items->kept.count >= HTML_ITEMS_MAX && items->threshold < UINT64_MAX / 2) {
        size_t count = 0;
        items->threshold += items->threshold / 2 + 2;
        vec_each (kept, &items->kept)
            if (survives(kept, items->threshold))
                items->kept.at[count++] = *kept;
        items->kept.count = count;
    }
    items->seen++;
    return survives(item, items->threshold);
}

static int on_sample(struct timeline_consumer *self, const struct timed_sample *s)
{
    struct html_items *h = (struct html_items *)self;
    const struct ownperf_profile *p = h->paths.profile;
    enum run_state state = p->stacks.at[s->stack].state;
    struct items *items = &h->items[state == RUN_ON_CPU ? ITEM_SAMPLE : ITEM_WAIT];
    struct item item = {s->time - s->duration, s->weight,
                        .length = s->duration, .thread = s->thread,
                        .more = s->labels,     .level = s->has_no_place ? RUN_UNKNOWN : state};
    if (!admits(items, &item))
        return 0;
    uint32_t process = p->threads.at[s->thread].process;
    uint32_t top =
        h->by_process
            ? paths_child(&h->paths, 0, intern_number(p->processes.at[process].name), process)
            : 0;
    item.what = paths_of_stack(&h->paths, top, s->stack);
    return h->paths.error ?: vec_push(&items->kept, item);
}

static int on_state(struct timeline_consumer *self, const struct timed_state *s)
{
    struct items *items = &((struct html_items *)self)->items[ITEM_STATE];
    struct item item = {s->start, s->duration, .thread = s->thread, .level = s->state};
    return admits(items, &item) ? vec_push(&items->kept, item) : 0;
}

static int find_shape(struct html_items *h, const struct timed_span *span, uint32_t *index)
{
    const struct traced *e = span->end ?: span->begin;
    struct item_shape shape = {
        e->shape, span->end && e->shape->counted ? traced_counter_flags(e) : 0, !span->end};
    uint64_t key = map_pair(e->shape->id, shape.counter_flags << 1 | shape.unfinished);
    int err = map_get(&h->shape_by_key, key)
                  ? 0
                  : vec_push(&h->shapes, shape) ?: map_put(&h->shape_by_key, key, h->shapes.count);
    *index = map_get(&h->shape_by_key, key) - 1;
    return err;
}

static int add_traced(struct html_items *h, struct items *items, const struct timed_span *span)
{
    struct item item = {span->start, span->duration, .thread = span->thread,
                        .more = h->values.count};
    if (!admits(items, &item))
        return 0;
    int err = find_shape(h, span, &item.what);
    for (size_t i = 0; !err && i < item_shape_counters(&h->shapes.at[item.what]); i++)
        err = vec_push(&h->values, traced_counter(span->end, i));
    if (!err && span->begin && span->begin->shape->own_count) {
        item.text = ftello(h->text_out);
        err = put_own_fields(h->text_out, span->begin) ? 0 : fail_memory();
        fputc_unlocked('\0', h->text_out);
    }
    return err ?: vec_push(&items->kept, item);
}

static int on_span(struct timeline_consumer *self, const struct timed_span *span)
{
    struct html_items *h = (struct html_items *)self;
    return add_traced(h, &h->items[ITEM_SPAN], span);
}

static int on_point(struct timeline_consumer *self, const struct timed_span *point)
{
    struct html_items *h = (struct html_items *)self;
    return add_traced(h, &h->items[ITEM_POINT], point);
}

static int on_call(struct timeline_consumer *self, const struct timed_call *call)
{
    struct html_items *h = (struct html_items *)self;
    struct item item = {call->start, call->duration, .thread = call->thread};
    if (!admits(&h->items[ITEM_CALL], &item))
        return 0;
    uint64_t key = intern_number(call->name);
    int err = map_get(&h->call_by_name, key)
                  ? 0
                  : vec_push(&h->call_names, call->name)
                        ?: map_put(&h->call_by_name, key, h->call_names.count);
    char text[SYSCALL_TEXT_MAX];
    item.what = map_get(&h->call_by_name, key) - 1;
    item.text = ftello(h->text_out);
    fputs_unlocked(syscall_format(h->paths.profile, call->call, text), h->text_out);
    fputc_unlocked('\0', h->text_out);
    return err ?: vec_push(&h->items[ITEM_CALL].kept, item);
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

static int compare_items(const void *left, const void *right)
{
    const struct item *a = left, *b = right;
    return COMPARE(a->thread, b->thread)
               ?: COMPARE(a->level, b->level)
               ?: COMPARE(a->start, b->start) ?: COMPARE(b->duration, a->duration);
}

/* Each goes on the first level that is free, which for nested spans is their depth. */
static int stack_up(struct items *items)
{
    VEC(uint64_t) ends = {0};
    int err = 0;
    vec_sort(&items->kept, compare_items);
    vec_each (item, &items->kept) {
        if (item > items->kept.at && item[-1].thread != item->thread)
            ends.count = 0;
        while (item->level < ends.count && ends.at[item->level] > item->start)
            item->level++;
        if (item->level >= ends.count && (err = vec_push(&ends, 0)))
            break;
        ends.at[item->level] = item->start + item->duration;
    }
    vec_free(&ends);
    return err;
}

static bool has_several_programs(const struct ownperf_profile *p)
{
    const char *name = NULL;
    vec_each (process, &p->processes) {
        if (!process->kept.samples && (!process->kept.weight || !process->pid))
            continue;
        if (name && name != process->name)
            return true;
        name = process->name;
    }
    return false;
}

int html_items_gather(const struct ownperf_profile *p, struct html_items *h)
{
    *h = (struct html_items){
        {on_sample, on_state, on_span, on_point, on_call, on_loss}, {p}, has_several_programs(p)};
    if (!(h->text_out = memory_stream_open(&h->text, &h->text_size)))
        return fail_memory();
    fputc('\0', h->text_out);
    int err = paths_start(&h->paths)
                  ?: timeline_play(p, &h->consumer) ?: stack_up(&h->items[ITEM_SPAN]);
    for (int kind = 0; !err && kind < ITEM_KINDS; kind++)
        vec_sort(&h->items[kind].kept, compare_items);
    return err ?: fflush(h->text_out) || ferror(h->text_out) ? fail_memory() : 0;
}

void html_items_free(struct html_items *h)
{
    if (h->text_out)
        fclose(h->text_out);
    free(h->text);
    for (int kind = 0; kind < ITEM_KINDS; kind++)
        vec_free(&h->items[kind].kept);
    vec_free(&h->shapes);
    vec_free(&h->call_names);
    vec_free(&h->values);
    vec_free(&h->losses);
    map_free(&h->shape_by_key);
    map_free(&h->call_by_name);
    intern_free(&h->strings);
    paths_free(&h->paths);
}
