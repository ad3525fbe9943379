/* Usage: simulate MORE THRESHOLD PAIRS TRIALS FUNCTIONS < NOISE
 *
 * Plays `ownperf compare` many times, with its own order of runs, statistics and rule for stopping,
 * and prints as JSON how the trials ended. Each line of NOISE has the CPU and the elapsed seconds
 * of one run of an unchanged program. A trial takes consecutive lines from a random place, and adds
 * MORE per cent to the new side's. It ends after PAIRS at most. Lines without an elapsed time stand
 * for --together.
 *
 * With FUNCTIONS above 0 the runs have samples, at 1 kHz. The nth function has a share in
 * proportion to 1 / n, and the third one does all the added work. */
#include <math.h>

#include "analysis/diff.h"
#include "base/scope.h"
#include "cli/compare_order.h"
#include "support/check.h"

#define PERIOD 1e6
#define SLOWED 3

struct times {
    double cpu, elapsed;
};

static VEC(struct times) noise;
static double more, threshold;
static long most_pairs, function_count;
static unsigned short seed[3] = {1, 2, 3};

static struct {
    long outcomes[OWNPERF_OUTCOME_UNCLEAR + 1];
    long pairs, covered, named_first, marked, falsely_marked;
} tally;

static double poisson(double mean)
{
    double count = 0, product = erand48(seed), floor = exp(-mean);
    while (product > floor) {
        product *= erand48(seed);
        count++;
    }
    return count;
}

static void add_functions(struct ownperf_comparison *c)
{
    for (uint32_t i = 1; i <= function_count; i++) {
        char text[16];
        snprintf(text, sizeof text, "f%u", i);
        const char *name = intern(&c->strings, text);
        CHECK(name);
        CHECK(
            !vec_push(&c->functions, (struct seen_function){name, name, "", .seen = {true, true}}));
        CHECK(!vec_push(&c->nodes, (struct diff_node){i, 0}));
    }
}

static void add_run(struct ownperf_comparison *c, enum side side, struct times times)
{
    double added = side == NEW ? more / 100 : 0, harmonic = 0;
    struct diff_run run = {
        .totals = {1e9 * times.cpu * (1 + added), 1e9 * times.elapsed * (1 + added), NAN, NAN, NAN},
        .measure = {.kind = UNIT_IS_TIME},
        .is_sampling = function_count > 0,
        .is_whole_command = true};
    for (uint32_t i = 1; i <= function_count; i++)
        harmonic += 1.0 / i;
    for (uint32_t i = 1; i <= function_count; i++) {
        double share = 1 / (i * harmonic) + (i == SLOWED ? added : 0);
        double count = poisson(1e9 * times.cpu * share / PERIOD);
        CHECK(!vec_push(&run.weights,
                        (struct node_weight){i, {count * PERIOD, count * PERIOD * PERIOD}}));
        run.samples += (uint64_t)count;
        run.weight += count * PERIOD;
    }
    CHECK(!vec_push(&c->runs[side], run));
}

static void count_outcome(const struct ownperf_comparison *c)
{
    scoped(diff_free) struct diff d;
    CHECK_EQ(diff_build(c, &d), 0);
    tally.outcomes[diff_outcome(&d)]++;
    tally.pairs += (long)d.run_count[NEW];
    struct interval cpu = d.totals[TOTAL_CPU].rise;
    tally.covered += cpu.low <= more / 100 && more / 100 <= cpu.high;
    if (!function_count)
        return;

    bool falsely = false;
    for (size_t i = 1; i < d.functions.count; i++)
        falsely |= change_is_real(&d.functions.at[i].self) && (i != SLOWED || more == 0);
    tally.falsely_marked += falsely;
    tally.named_first += d.order.at[0] == SLOWED;
    tally.marked += d.functions.at[SLOWED].self.verdict == VERDICT_SLOWER;
}

static void run_trial(struct pair_order *order)
{
    uint64_t flags = noise.at[0].elapsed > 0 ? OWNPERF_DIFF_PAIRED : OWNPERF_DIFF_TOGETHER;
    struct ownperf_diff_options options = {sizeof options, flags, .threshold = threshold};
    struct ownperf_comparison *c;
    CHECK_EQ(ownperf_comparison_new(&options, &c), 0);
    add_functions(c);

    size_t next = 2 * (size_t)(erand48(seed) * (double)noise.count / 2);
    order->left = 0;
    for (long pairs = 1;; pairs++) {
        enum side first = old_goes_first(order, 0) ? OLD : NEW;
        add_run(c, first, noise.at[next++ % noise.count]);
        add_run(c, first == OLD ? NEW : OLD, noise.at[next++ % noise.count]);
        if (pairs == most_pairs)
            break;
        int can_stop = ownperf_comparison_can_stop(c);
        CHECK(can_stop >= 0);
        if (can_stop)
            break;
    }
    count_outcome(c);
    ownperf_comparison_free(c);
}

int main(int argc, char **argv)
{
    CHECK_EQ(argc, 6);
    more = strtod(argv[1], NULL);
    threshold = strtod(argv[2], NULL);
    most_pairs = strtol(argv[3], NULL, 10);
    long trials = strtol(argv[4], NULL, 10);
    function_count = strtol(argv[5], NULL, 10);
    for (char line[128], *rest; fgets(line, sizeof line, stdin);) {
        double cpu = strtod(line, &rest);
        CHECK(!vec_push(&noise, (struct times){cpu, strtod(rest, NULL)}));
    }
    CHECK(noise.count >= 2 * (size_t)most_pairs && most_pairs > 0 && trials > 0);

    struct pair_order order = {{4, 5, 6}};
    for (long i = 0; i < trials; i++)
        run_trial(&order);
    double n = (double)trials;
    printf("{\"pass\": %g, \"regression\": %g, \"unclear\": %g, \"pairs\": %g, \"covered\": %g, "
           "\"named_first\": %g, \"marked\": %g, \"falsely_marked\": %g}\n",
           (double)tally.outcomes[OWNPERF_OUTCOME_PASS] / n,
           (double)tally.outcomes[OWNPERF_OUTCOME_REGRESSION] / n,
           (double)tally.outcomes[OWNPERF_OUTCOME_UNCLEAR] / n, (double)tally.pairs / n,
           (double)tally.covered / n, (double)tally.named_first / n, (double)tally.marked / n,
           (double)tally.falsely_marked / n);
    vec_free(&noise);
    return 0;
}
