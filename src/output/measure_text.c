#include "output/measure_text.h"

#include <inttypes.h>

const char *measure_format(const struct measure *measure, double value, char text[MEASURE_TEXT_MAX])
{
    static const struct {
        double step;
        const char *names[6];
    } scales[] = {
        [UNIT_IS_COUNT] = {1, {""}},
        [UNIT_IS_TIME] = {1000, {" ns", " µs", " ms", " s"}},
        [UNIT_IS_BYTES] = {1024, {" B", " KiB", " MiB", " GiB", " TiB"}},
    };
    const char *const *names = scales[measure->kind].names, *const *name = names;
    for (; value >= 999.5 && name[1]; name++)
        value /= scales[measure->kind].step;

    /* Three significant digits, and no fraction of the smallest unit. */
    int decimals = value >= 9.995 ? 1 : 2;
    if (name == names || value >= 99.95)
        decimals = 0;
    snprintf(text, MEASURE_TEXT_MAX, "%.*f%s", decimals, value, *name);
    return text;
}

void measures_summarize(const struct ownperf_profile *p, FILE *out)
{
    char text[MEASURE_TEXT_MAX];
    bool has_further = false;
    vec_each (measure, &p->measures.all)
        has_further |= measure->id >= MEASURE_FIRST_FREE;
    if (has_further || p->filter.names_measure)
        fprintf(out, "The measure shown is %s: %s in %" PRIu64 " samples.\n", p->measure->name,
                measure_format(p->measure, (double)p->kept.weight, text), p->kept.samples);
    if (!has_further)
        return;

    const char *before = "--measure shows another: ";
    vec_each (measure, &p->measures.all) {
        if (measure == p->measure)
            continue;
        fprintf(out, "%s%s (%s)", before, measure->name,
                measure_format(measure, (double)measure->all.weight, text));
        before = ", ";
    }
    fputs(".\n", out);
}
