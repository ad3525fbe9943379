/* Every event that has a name here, each tried as a program would open it. */
#include <fnmatch.h>
#include <ownperf/stat.h>
#include <stdio.h>
#include <string.h>

#include "agent/counters/generic.h"
#include "agent/counters/words.h"
#include "counters/vendor.h"

struct listing {
    const char *glob, *pmu;
    int (*visit)(void *context, const struct ownperf_listed_event *);
    void *context;
};

static bool wanted(const struct listing *listing, const char *text)
{
    return text && !fnmatch(listing->glob, text, FNM_CASEFOLD);
}

static int try_event(const struct listing *listing, struct ownperf_listed_event event,
                     const char *alias)
{
    if (!wanted(listing, event.name) && !wanted(listing, event.kind) && !wanted(listing, alias))
        return 0;

    struct ownperf_counters *counters;
    struct ownperf_event_info info = {.size = sizeof info};
    char problem[ERROR_TEXT_MAX];
    if (ownperf_counters_open(event.name, NULL, &counters) ||
        ownperf_counters_describe(counters, 0, &info)) {
        size_t prefix = snprintf(problem, sizeof problem, EVENT_FAILURE, event.name);
        prefix = strncmp(ownperf_error(), problem, prefix) ? 0 : prefix;
        snprintf(problem, sizeof problem, "%s", ownperf_error() + prefix);
        event.problem = problem;
    } else {
        event.info = &info;
    }
    event.size = sizeof event;
    int result = listing->visit(listing->context, &event);
    ownperf_counters_close(counters);
    return result;
}

static int try_generic(const struct generic_event *generic, void *listing)
{
    const char *kind = "cache";
    if (generic->type == PERF_TYPE_SOFTWARE)
        kind = "software";
    else if (generic->type == PERF_TYPE_HARDWARE)
        kind = "hardware";
    struct ownperf_listed_event event = {
        .name = generic->name, .kind = kind, .description = generic->description};
    return try_event(listing, event, generic->alias);
}

static int try_listed(const char *name, void *context)
{
    const struct listing *listing = context;
    char full[2 * EVENT_NAME_MAX + 2];
    snprintf(full, sizeof full, "%s/%s/", listing->pmu, name);
    struct ownperf_listed_event event = {.name = full, .kind = listing->pmu, .description = ""};
    return try_event(listing, event, NULL);
}

static int try_pmu(const char *pmu, void *context)
{
    ((struct listing *)context)->pmu = pmu;
    return pmu_visit_events(pmu, try_listed, context);
}

static int try_vendor(const char *name, const char *description, void *listing)
{
    struct ownperf_listed_event event = {
        .name = name, .kind = "vendor", .description = description};
    return try_event(listing, event, NULL);
}

int ownperf_events_visit(const char *pattern,
                         int (*visit)(void *context, const struct ownperf_listed_event *),
                         void *context)
{
    char copy[EVENT_NAME_MAX], glob[EVENT_NAME_MAX + 2];
    if ((size_t)snprintf(copy, sizeof copy, "%s", pattern ?: "") >= sizeof copy)
        return fail(E2BIG, "the pattern is longer than the limit of %d bytes", EVENT_NAME_MAX - 1);
    snprintf(glob, sizeof glob, "*%s*", words_trim(copy));

    struct listing listing = {.glob = glob, .visit = visit, .context = context};
    int result = generic_visit(try_generic, &listing);
    if (!result)
        result = pmu_visit(try_pmu, &listing);
    if (!result)
        result = vendor_visit(try_vendor, &listing);
    return result;
}
