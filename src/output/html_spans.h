/* The breakdowns of spans, as viewer/breakdown.js shows them. analysis/slow.h defines the terms. */
#pragma once

#include "analysis/slow.h"
#include "output/json.h"

/* How many breakdowns a page holds, unless it has very many names. Those are the slowest spans of
 * each name. */
enum {
    HTML_BREAKDOWNS_MAX = 50000
};

struct examined_span {
    const struct slow_span *span;
    const struct span_breakdown *typical;
};

struct html_spans {
    struct slow_spans slow;
    VEC(struct examined_span) examined; /* in the order of the spans' numbers */
};

/* Free `spans` after a failure too. */
int html_spans_examine(const struct ownperf_profile *profile, struct html_spans *spans);
void html_spans_free(struct html_spans *spans);

/* NULL if the span was not examined. */
const struct examined_span *html_spans_find(const struct html_spans *spans,
                                            const struct timed_span *span);

/* A span's breakdown, and the list of names with their typical ones. NULL when out of memory. */
json_t *html_spans_breakdown(const struct html_spans *spans, const struct examined_span *examined);
json_t *html_spans_names(const struct html_spans *spans);
