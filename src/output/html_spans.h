/* The breakdowns of spans, as viewer/breakdown.js shows them. analysis/slow.h defines the terms. */
#pragma once

#include "analysis/slow.h"
#include "output/json_writer.h"

struct html_spans {
    struct slow_spans slow;
    /* By an examined span's number: its line among those that html_spans_write() gives, from 1. */
    struct map line_by_number;
};

/* Examine all the spans or, if they are too many, the slowest of each name. `spans` is zeroed.
 * Free it after a failure too. */
int html_spans_examine(const struct ownperf_profile *profile, struct html_spans *spans);
void html_spans_free(struct html_spans *spans);

/* A line of JSON for each examined span. */
int html_spans_write(const struct html_spans *spans, FILE *out);

/* The member "spanNames", with each name's typical breakdown. */
void html_spans_put_names(struct json_writer *j, const struct html_spans *spans);
