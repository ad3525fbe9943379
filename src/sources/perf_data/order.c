/* Sorting the records of two rounds.
 *
 * Records wait in up to 256 MiB of memory, however large the file is. */
#include "sources/perf_data/order.h"

#include <sys/param.h>

struct waiting_record {
    uint64_t time, number;
    struct perf_event_header header;
    uint8_t *body; /* malloc'ed */
};

struct order {
    struct perf_data *file;
    order_visit_fn *visit;
    void *context;
    VEC(struct waiting_record) waiting;
    size_t memory;
    uint64_t count;
    uint64_t latest, latest_of_last_round; /* times */
};

static size_t memory_of(struct perf_event_header header)
{
    return header.size + 2 * sizeof(struct waiting_record); /* the array has room to spare */
}

static int compare_newest_first(const void *left, const void *right)
{
    const struct waiting_record *a = left, *b = right;
    return COMPARE(b->time, a->time) ?: COMPARE(b->number, a->number);
}

/* Visit the oldest records up to a time, or until no more than so much memory is in use. */
static int release(struct order *o, uint64_t time, size_t memory)
{
    int err = 0;
    vec_sort(&o->waiting, compare_newest_first);
    while (!err && o->memory > memory && vec_last(&o->waiting)->time <= time) {
        struct waiting_record next = o->waiting.at[--o->waiting.count];
        struct cursor body = cursor_over(next.body, next.header.size - sizeof next.header);
        struct perf_data_record record;
        err = perf_data_parse(o->file, next.header, body, &record);
        if (!err)
            err = o->visit(o->context, &record);
        o->memory -= memory_of(next.header);
        free(next.body);
    }
    return err;
}

static int take(void *context, struct perf_event_header header, struct cursor body)
{
    struct order *o = context;
    if (header.type == PERF_DATA_FINISHED_ROUND) {
        uint64_t settled = o->latest_of_last_round;
        o->latest_of_last_round = o->latest;
        return release(o, settled, 0);
    }

    struct perf_data_record record;
    int err = perf_data_parse(o->file, header, body, &record);
    if (err)
        return err;
    uint8_t *copy = malloc(header.size);
    if (!copy ||
        vec_push(&o->waiting, (struct waiting_record){record.time, o->count++, header, copy})) {
        free(copy);
        return fail_memory();
    }
    cursor_copy(&body, copy, cursor_left(&body));
    o->latest = MAX(o->latest, record.time);
    o->memory += memory_of(header);
    return o->memory > ORDER_MEMORY_MAX ? release(o, UINT64_MAX, ORDER_MEMORY_MAX / 2) : 0;
}

int order_read(struct perf_data *file, order_visit_fn *visit, void *context)
{
    struct order o = {file, visit, context};
    int err = perf_data_read(file, take, &o);
    if (!err)
        err = release(&o, UINT64_MAX, 0);
    vec_each (record, &o.waiting)
        free(record->body);
    vec_free(&o.waiting);
    return err;
}
