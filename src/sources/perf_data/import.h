/* The source that reads a perf.data file. Its target is that file and nothing that runs, so it has
 * no use for the passes of sources/source.h, and drives a collector by itself. */
#pragma once

#include "collect/collector.h"
#include "sources/perf_data/survey.h"

/* Emit the whole of a surveyed file, from EVENT_BEGIN to EVENT_END. The collector must be new, and
 * can only be freed afterwards. `name` is what reports call the recording. */
int perf_data_import(struct perf_data *file, const struct survey *survey, const char *name,
                     struct collector *collector, struct consumer *consumer);
