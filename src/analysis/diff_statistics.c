#include "analysis/diff_statistics.h"

#include <math.h>

#include "base/vec.h"

enum {
    /* More degrees of freedom would narrow an interval by about 1 %. */
    DEGREES_MAX = 200,
    /* Beyond so many pairs, a sum of ranks is as good as normally distributed. */
    EXACT_PAIRS_MAX = 100,
    /* The fewest pairs whose ranks can reach the first look's risk. */
    FIRST_LOOK = 12,
    BISECTIONS = 60,
};

/* The chance that t exceeds sqrt(degrees) * tan(angle). For whole degrees of freedom the
 * distribution is a finite series in the angle's cosine. */
static double student_tail(double angle, size_t degrees)
{
    bool odd = degrees % 2;
    double cosine = cos(angle), term = odd ? cosine : 1, series = 0;
    for (size_t power = odd; power + 2 <= degrees; power += 2) {
        series += term;
        term *= cosine * cosine * (double)(power + 1) / (double)(power + 2);
    }
    double inside = odd ? (angle + sin(angle) * series) / M_PI_2 : sin(angle) * series;
    return (1 - inside) / 2;
}

double student_quantile(double risk, size_t degrees)
{
    double low = 0, high = M_PI_2;
    degrees = degrees < DEGREES_MAX ? degrees : DEGREES_MAX;
    for (int i = 0; i < BISECTIONS; i++) {
        double middle = (low + high) / 2;
        if (student_tail(middle, degrees) > risk)
            low = middle;
        else
            high = middle;
    }
    return sqrt((double)degrees) * tan(high);
}

static void sums_add(struct sums *sums, double value)
{
    if (isnan(value))
        return;
    sums->count++;
    sums->sum += value;
    sums->squares += value * value;
}

void spread_add(struct spread *spread, double old, double new)
{
    sums_add(&spread->old, old);
    sums_add(&spread->new, new);
    sums_add(&spread->difference, new - old);
}

static double squared_deviations(const struct sums *sums)
{
    return fmax(0, sums->squares - sums->sum * sums_mean(sums));
}

double spread_error(const struct spread *s, bool paired, double risk, double least_variance)
{
    size_t count = paired ? s->difference.count : s->old.count + s->new.count;
    size_t means = paired ? 1 : 2;
    if (count <= means || !s->old.count || !s->new.count)
        return INFINITY;

    size_t degrees = count - means;
    double variance;
    if (paired) {
        variance = squared_deviations(&s->difference) / (double)degrees / (double)count;
    } else {
        /* Both sides are taken to vary alike, so one with a single run borrows the other's. */
        variance = (squared_deviations(&s->old) + squared_deviations(&s->new)) / (double)degrees;
        variance *= 1 / (double)s->old.count + 1 / (double)s->new.count;
    }
    return student_quantile(risk, degrees) * sqrt(fmax(variance, least_variance));
}

/* The Walsh averages are the means of every two differences, and of each with itself. Their median
 * is the estimate, and the interval leaves out as many at each end as this returns, less one.
 * 0: so few pairs cannot reach this risk. */
static size_t critical_rank(size_t pairs, double risk)
{
    double n = (double)pairs;
    if (pairs > EXACT_PAIRS_MAX) {
        double deviation = sqrt(n * (n + 1) * (2 * n + 1) / 24);
        return (size_t)fmax(0, n * (n + 1) / 4 - student_quantile(risk, DEGREES_MAX) * deviation);
    }

    /* The chance of each sum, when each rank is in it or not as a coin falls. */
    double chances[EXACT_PAIRS_MAX * (EXACT_PAIRS_MAX + 1) / 4 + 1] = {1};
    size_t middle = pairs * (pairs + 1) / 4;
    for (size_t rank = 1; rank <= pairs; rank++)
        for (size_t sum = middle + 1; sum--;)
            chances[sum] = (chances[sum] + (sum >= rank ? chances[sum - rank] : 0)) / 2;

    size_t rank = 0;
    for (double tail = chances[0]; tail <= risk && rank < middle; tail += chances[rank])
        rank++;
    return rank;
}

static size_t walsh_averages_up_to(const double *sorted, size_t count, double value)
{
    size_t found = 0, end = count;
    for (size_t i = 0; i < end; i++) {
        while (end > i && (sorted[i] + sorted[end - 1]) / 2 > value)
            end--;
        found += end - i;
    }
    return found;
}

/* The one of this rank, from 1. There may be millions, so they are counted and not listed. */
static double walsh_average(const double *sorted, size_t count, size_t rank)
{
    double low = sorted[0], high = sorted[count - 1];
    for (int i = 0; i < BISECTIONS; i++) {
        double middle = (low + high) / 2;
        if (walsh_averages_up_to(sorted, count, middle) >= rank)
            high = middle;
        else
            low = middle;
    }
    /* Rounding must not make a rise out of a tie. */
    return low <= 0 && high >= 0 ? 0 : high;
}

/* For too few pairs to be judged by rank. Student's t assumes normal noise, which a machine with a
 * fast and a slow state does not have, so it gets a tenth of the risk, and the interval holds every
 * difference that was seen. */
static struct interval few_pairs_interval(const double *sorted, size_t count, double risk)
{
    struct spread spread = {0};
    for (size_t i = 0; i < count; i++)
        spread_add(&spread, 0, sorted[i]);
    double mean = sums_mean(&spread.difference), error = spread_error(&spread, true, risk / 10, 0);
    return (struct interval){fmin(mean - error, sorted[0]), mean,
                             fmax(mean + error, sorted[count - 1])};
}

static int ascending(const void *left, const void *right)
{
    return COMPARE(*(const double *)left, *(const double *)right);
}

struct interval signed_rank_interval(double *differences, size_t count, double risk)
{
    if (!count)
        return (struct interval){-INFINITY, 0, INFINITY};
    qsort(differences, count, sizeof *differences, ascending);
    size_t rank = critical_rank(count, risk), averages = count * (count + 1) / 2;
    if (!rank)
        return few_pairs_interval(differences, count, risk);

    double lower_median = walsh_average(differences, count, (averages + 1) / 2);
    double upper_median = walsh_average(differences, count, averages / 2 + 1);
    return (struct interval){walsh_average(differences, count, rank),
                             (lower_median + upper_median) / 2,
                             walsh_average(differences, count, averages + 1 - rank)};
}

/* The looks are at 12, 16, 24, 32, 48... pairs. Their parts, 3 / (3 * 4), 3 / (4 * 5) and so on,
 * add up to 1. */
double early_look_risk(size_t pairs)
{
    size_t due = FIRST_LOOK, look = 0;
    for (; due < pairs; look++)
        due += look % 2 ? due / 2 : due / 3;
    return due == pairs ? (DIFF_RISK - LAST_LOOK_RISK) * 3 / (double)((look + 3) * (look + 4)) : 0;
}
