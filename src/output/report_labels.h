/* A report's table of labels. */
#pragma once

#include "output/json.h"
#include "output/report.h"

int report_add_up_labels(struct report *report);
void report_print_labels(const struct report *report, FILE *out);
json_t *report_labels_json(const struct report *report);
