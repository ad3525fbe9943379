/* The intervals agree with published tables, and with the slow way of working them out. */
#include <math.h>

#include "analysis/diff_statistics.h"
#include "base/vec.h"
#include "cli/compare_order.h"
#include "support/check.h"

#define CHECK_NEAR(actual, expected, within) CHECK(fabs((actual) - (expected)) <= (within))

static void check_student(void)
{
    CHECK_NEAR(student_quantile(0.005, 1), 63.657, 0.001);
    CHECK_NEAR(student_quantile(0.005, 2), 9.925, 0.001);
    CHECK_NEAR(student_quantile(0.025, 5), 2.571, 0.001);
    CHECK_NEAR(student_quantile(0.0005, 10), 4.587, 0.001);
    CHECK_NEAR(student_quantile(0.005, 120), 2.617, 0.001);

    struct spread spread = {0};
    spread_add(&spread, 1, 3);
    CHECK(isinf(spread_error(&spread, true, 0.005, 0)));
    CHECK(isinf(spread_error(&spread, false, 0.005, 0)));
    spread_add(&spread, 3, NAN);
    CHECK_NEAR(spread_error(&spread, false, 0.005, 0), 63.657 * sqrt(2 * 1.5), 0.01);
    spread_add(&spread, 2, 6);
    CHECK_NEAR(spread_error(&spread, true, 0.005, 0), 63.657, 0.001);
    CHECK_NEAR(spread_error(&spread, true, 0.005, 4), 2 * 63.657, 0.002);
}

static int ascending(const void *left, const void *right)
{
    return COMPARE(*(const double *)left, *(const double *)right);
}

/* `critical` is the tables' largest sum of ranks that is significant at 0.005, one-sided. */
static void check_ranks(size_t pairs, size_t critical)
{
    static double values[50], averages[50 * 51 / 2];
    uint64_t state = pairs;
    size_t count = 0;
    for (size_t i = 0; i < pairs; i++) {
        values[i] = (double)(check_random(&state) % 1000000) / 1e6 - 0.3;
        for (size_t j = 0; j <= i; j++)
            averages[count++] = (values[i] + values[j]) / 2;
    }
    qsort(averages, count, sizeof *averages, ascending);

    struct interval found = signed_rank_interval(values, pairs, 0.005);
    CHECK_NEAR(found.low, averages[critical], 1e-12);
    CHECK_NEAR(found.high, averages[count - 1 - critical], 1e-12);
    CHECK_NEAR(found.estimate, (averages[(count - 1) / 2] + averages[count / 2]) / 2, 1e-12);
}

static void check_ties_and_few_pairs(void)
{
    double ties[20] = {-1, 1};
    struct interval found = signed_rank_interval(ties, 20, 0.005);
    CHECK(found.low == 0 && found.estimate == 0 && found.high == 0);

    found = signed_rank_interval((double[]){0.5}, 1, 0.005);
    CHECK(found.low == -INFINITY && found.estimate == 0.5 && found.high == INFINITY);
    CHECK(signed_rank_interval((double[]){0.50, 0.51, 0.49, 0.52}, 4, 0.005).low > 0.3);
    CHECK(signed_rank_interval((double[]){0.5, 0.1, 0.3, 0.2}, 4, 0.005).low < 0);
}

static void check_the_looks_share_one_risk(void)
{
    double spent = LAST_LOOK_RISK;
    size_t previous = 8;
    for (size_t pairs = 1; pairs <= 1000000; pairs++)
        if (early_look_risk(pairs) > 0) {
            CHECK(2 * pairs <= 3 * previous);
            spent += early_look_risk(previous = pairs);
        }
    CHECK(spent <= DIFF_RISK && spent > 0.95 * DIFF_RISK);
    CHECK(early_look_risk(12) >= 1.0 / (1 << 12));
}

static void check_the_order_is_balanced(void)
{
    struct pair_order order = {{7}};
    int starts_with_old = 0;
    for (long runs = 2; runs < 202; runs++) {
        long old_first = 0;
        for (long pair = 0; pair < runs; pair++) {
            old_first += old_goes_first(&order, runs - pair);
            starts_with_old += pair == 0 && old_first;
        }
        CHECK(labs(2 * old_first - runs) <= 1);
    }
    CHECK(starts_with_old > 70 && starts_with_old < 130);
}

int main(void)
{
    check_student();
    check_ranks(8, 0);
    check_ranks(10, 3);
    check_ranks(20, 37);
    check_ranks(30, 109);
    check_ranks(50, 373);
    check_ties_and_few_pairs();
    check_the_looks_share_one_risk();
    check_the_order_is_balanced();
    return 0;
}
