/* The terms of PMU/TERMS/: fields of the PMU's format, and events that it lists. */
#include <locale.h>
#include <stdio.h>

#include "agent/counters/event.h"
#include "agent/counters/nearest.h"
#include "agent/counters/words.h"

static struct encoding *last(struct named_event *event)
{
    return &event->on[event->count - 1];
}

static int fail_term(struct named_event *event, const char *term, int code)
{
    const char *pmu = last(event)->pmu.name;
    if (code == -ERANGE)
        return fail_event(event, EINVAL,
                          "the value of \"%s\" is too large. Its bits are in "
                          "/sys/bus/event_source/devices/%s/format.",
                          term, pmu);
    if (code != -ENOENT)
        return fail_event(event, EINVAL, "\"%s\" lies outside config, config1 and config2.", term);

    struct nearest nearest = {.wanted = term};
    pmu_visit_formats(pmu, nearest_offer, &nearest);
    pmu_visit_events(pmu, nearest_offer, &nearest);
    return fail_event(event, ENOENT, "%s has no term or event called \"%s\".%s", pmu, term,
                      nearest_advice(&nearest));
}

/* TERM=VALUE, or TERM for TERM=1. */
static int set_term(struct named_event *event, const char *term, const char *text)
{
    uint64_t value = 1;
    if (text && !words_number(text, 10, &value))
        return fail_event(event, EINVAL, "\"%s\" takes a number such as 60 or 0x3c, not \"%s\".",
                          term, text);
    if (!text && words_raw_code(term, &value))
        term = "config";
    int err = pmu_set_term(&last(event)->pmu, term, value, &last(event)->attr);
    return err ? fail_term(event, term, err) : 0;
}

/* Take the next term off a list. Its value is NULL if it has none. */
static bool next_term(char **list, char **term, char **value)
{
    do {
        *value = strsep(list, ",");
        if (!*value)
            return false;
        *term = words_trim(strsep(value, "="));
    } while (!**term && !*value);
    if (*value)
        *value = words_trim(*value);
    return true;
}

static void read_scale(struct named_event *event, const char *name)
{
    char text[64];
    pmu_read_event(&last(event)->pmu, name, ".unit", event->unit, sizeof event->unit);
    if (!pmu_read_event(&last(event)->pmu, name, ".scale", text, sizeof text))
        return;
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (plain) {
        event->scale = strtod_l(text, NULL, plain);
        freelocale(plain);
    }
}

/* A listed event leaves a term to the user by giving it the value "?". */
static int apply_listed(struct named_event *event, char *definition, const char *typed)
{
    int err = 0;
    for (char *term, *value; !err && next_term(&definition, &term, &value);)
        if (!value || strcmp(value, "?") != 0)
            err = set_term(event, term, value);
        else if (!strchr(typed, '=') || !strcasestr(typed, term))
            err = fail_event(event, EINVAL, "it needs a value, as in %s/%s,%s=1/.",
                             last(event)->pmu.name, typed, term);
    return err;
}

/* Listed events go first, so that a term overrides them wherever it stands. */
static int apply_pass(struct named_event *event, const char *terms, bool listed_events)
{
    char copy[EVENT_NAME_MAX], definition[512], *list = copy;
    snprintf(copy, sizeof copy, "%s", terms);
    int err = 0;
    for (char *term, *value; !err && next_term(&list, &term, &value);) {
        bool listed =
            !value && pmu_read_event(&last(event)->pmu, term, "", definition, sizeof definition);
        if (listed != listed_events)
            continue;
        if (listed) {
            read_scale(event, term);
            err = apply_listed(event, definition, terms);
        } else if (value && *value && !strcasecmp(term, "name")) {
            snprintf(event->name, sizeof event->name, "%s", value);
        } else {
            err = set_term(event, term, value);
        }
    }
    return err;
}

int event_apply_terms(struct named_event *event, const char *terms)
{
    if (!terms[strspn(terms, WORDS_SPACE ",")])
        return fail_event(event, EINVAL, "nothing stands between the slashes.");
    return apply_pass(event, terms, true) ?: apply_pass(event, terms, false);
}
