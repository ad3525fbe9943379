#include "output/metrics/units.h"

#include <libdeflate.h>
#include <limits.h>
#include <string.h>

#include "base/error.h"
#include "base/scope.h"
#include "os/clock.h"
#include "output/metrics/exposition.h"

#define FAMILY "unit_cpu_seconds_total"

/* By then every scraper has seen a series' last value. */
#define STALE_AFTER (300 * NS_PER_S)

/* The value of a label, which ends at a newline or the NUL. `prefix` is "KEY=". NULL if absent. */
static const char *find_label(const char *labels, const char *prefix)
{
    for (const char *line = labels; line && *line;) {
        if (!strncmp(line, prefix, strlen(prefix)))
            return line + strlen(prefix);
        line = strchrnul(line, '\n');
        line += *line == '\n';
    }
    return NULL;
}

static char *copy_label(char *to, const char *labels, const char *prefix)
{
    const char *value = find_label(labels, prefix) ?: "";
    size_t length = strcspn(value, "\n");
    return mempcpy(to, value, length < NAME_MAX ? length : NAME_MAX);
}

/* NULL when out of memory. */
static char *escaped_labels(const char *values)
{
    const char *newline = strchr(values, '\n');
    scoped_free char *name = strndup(values, newline - values);
    scoped_free char *unit = name ? exposition_escape(name) : NULL;
    scoped_free char *container = exposition_escape(newline + 1);
    char *labels;
    if (!unit || !container ||
        asprintf(&labels, "unit=\"%s\",container=\"%s\"", unit, container) < 0)
        return NULL;
    return labels;
}

static void series_free(struct unit_series *series)
{
    free(series->values);
    free(series->labels);
}

/* Set *found to a series for values that none has yet, or leave it NULL if there is no room. */
static int add_series(struct units *units, const char *values, uint32_t checksum, uint64_t now,
                      struct unit_series **found)
{
    scoped_free char *copy = strdup(values), *labels = escaped_labels(values);
    if (!copy || !labels)
        return fail_memory();

    struct unit_series *stalest = units->series.at;
    vec_each (series, &units->series) {
        /* Names that are not UTF-8 may look the same once they are escaped. */
        if (!strcmp(series->labels, labels)) {
            *found = series;
            return 0;
        }
        if (series->last_sampled < stalest->last_sampled)
            stalest = series;
    }
    if (units->series.count < UNIT_SERIES_MAX) {
        if (vec_push(&units->series, (struct unit_series){0}))
            return -ENOMEM;
        *found = vec_last(&units->series);
    } else if (now > stalest->last_sampled + STALE_AFTER) {
        series_free(stalest);
        *found = stalest;
    } else {
        return 0;
    }
    **found = (struct unit_series){checksum, take_ptr(copy), .labels = take_ptr(labels)};
    return 0;
}

int units_add(struct units *units, const struct event *e)
{
    const char *labels = e->sample.labels;
    if (!find_label(labels, "cgroup=")) { /* as when it was removed before it could be named */
        units->other_cpu_time += e->sample.weight;
        return 0;
    }
    char values[2 * (NAME_MAX + 1)], *end = copy_label(values, labels, "unit=");
    *end++ = '\n';
    end = copy_label(end, labels, "container=");
    *end = '\0';
    uint32_t checksum = libdeflate_crc32(0, values, end - values);

    struct unit_series *found = NULL;
    vec_each (series, &units->series)
        if (series->checksum == checksum && !strcmp(series->values, values)) {
            found = series;
            break;
        }
    if (!found && add_series(units, values, checksum, e->time, &found))
        return -ENOMEM;
    if (found) {
        found->cpu_time += e->sample.weight;
        found->last_sampled = e->time;
    } else {
        units->other_cpu_time += e->sample.weight;
    }
    return 0;
}

void units_write(const struct units *units, FILE *out)
{
    if (!units->series.count)
        return;
    exposition_family(out, FAMILY, "counter", "Sampled CPU time by systemd unit and container.");
    vec_each (series, &units->series)
        exposition_seconds(out, FAMILY, series->cpu_time, "%s", series->labels);
    if (units->other_cpu_time)
        exposition_seconds(out, FAMILY, units->other_cpu_time,
                           "unit=\"[other]\",container=\"[other]\"");
}

void units_free(struct units *units)
{
    vec_each (series, &units->series)
        series_free(series);
    vec_free(&units->series);
}
