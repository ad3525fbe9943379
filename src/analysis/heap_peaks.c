/* The part of the peak's error that comes from not knowing when the peak was.
 *
 * The peak is the highest of many estimates. Any other moment whose estimate is lower by less than
 * the error of that difference is a "rival": the true peak may have been then, with quite other
 * stacks in use. So a row's error also covers how far the row was from its figure at any rival. */
#include <math.h>

#include "analysis/profile.h"
#include "base/scope.h"

/* A row that differs at a rival by one part in this many of the peak is worth a remark. */
enum {
    NOTABLE_PARTS = 20
};

struct row_state {
    double bytes, variance; /* at present */
    double variance_at_peak;
    bool has_changed; /* since the last rival */
};

struct rivalry {
    struct heap_observer observer;
    const struct heap *heap;
    struct heap_rows *rows;
    const struct map *row_by_site;

    double shortfall;          /* how far the heap is below the peak */
    double shortfall_variance; /* of the blocks that are in use either now or at the peak */
    double largest_shift;
    struct row_state *states;
    VEC(size_t) changed;
};

static void rivalry_free(struct rivalry *r)
{
    free(r->states);
    vec_free(&r->changed);
}

static void note_rival(struct rivalry *r, uint64_t time)
{
    double notable = (double)r->heap->totals[heap_amount(MEASURE_PEAK)].value / NOTABLE_PARTS;
    vec_each (index, &r->changed) {
        struct row_state *state = &r->states[*index];
        struct heap_row *row = &r->rows->all.at[*index];
        double shift = fabs(state->bytes - (double)row->amount.value);
        double sampling_variance = fmax(state->variance, 0);
        double shift_in_deviations = shift / ERROR_DEVIATIONS;
        row->amount.variance = fmax(row->amount.variance,
                                    sampling_variance + shift_in_deviations * shift_in_deviations);
        state->has_changed = false;

        /* A row that moves by less than its own sampling error says nothing of another peak. */
        if (shift < notable ||
            shift_in_deviations <= sqrt(sampling_variance + state->variance_at_peak))
            continue;
        row->has_rival = true;
        if (shift > r->largest_shift) {
            r->largest_shift = shift;
            r->rows->rival_time = time;
        }
    }
    r->changed.count = 0;
}

static int on_change(struct heap_observer *self, const struct heap_change *change)
{
    struct rivalry *r = (struct rivalry *)self;
    double sign = change->is_release ? -1 : 1;
    bool is_in_peak = map_get(&r->heap->bytes_at_peak, change->block);
    r->shortfall -= sign * (double)change->bytes;
    r->shortfall_variance += (is_in_peak ? -sign : sign) * change->variance;

    size_t place = map_get(r->row_by_site, change->site);
    if (place) {
        struct row_state *state = &r->states[place - 1];
        state->bytes += sign * (double)change->bytes;
        state->variance += sign * change->variance;
        if (!state->has_changed && vec_push(&r->changed, place - 1))
            return -ENOMEM;
        state->has_changed = true;
    }

    /* Only an allocation makes a peak. Rounding leaves the variance near 0 where it should be 0. */
    if (!change->is_release && r->shortfall_variance >= 1 &&
        r->shortfall < ERROR_DEVIATIONS * sqrt(r->shortfall_variance))
        note_rival(r, change->time);
    return 0;
}

int heap_allow_for_rivals(const struct ownperf_profile *p, const struct map *row_by_site,
                          struct heap_rows *rows)
{
    const struct estimate *peak = &p->heap.totals[heap_amount(MEASURE_PEAK)];
    if (!rows->all.count || p->heap.totals[heap_amount(MEASURE_ALLOCATED)].variance == 0)
        return 0;
    const double variance = peak->variance - p->heap.unseen_variance;
    scoped(rivalry_free) struct rivalry r = {{on_change},         &p->heap, rows, row_by_site,
                                             (double)peak->value, variance};
    r.states = calloc(rows->all.count, sizeof *r.states);
    if (!r.states)
        return fail_memory();
    /* A row that has had no block yet differs from its figure too. */
    for (size_t i = 0; i < rows->all.count; i++) {
        r.states[i].has_changed = true;
        r.states[i].variance_at_peak = rows->all.at[i].amount.variance;
        if (vec_push(&r.changed, i))
            return -ENOMEM;
    }
    return heap_replay(p, &r.observer);
}
