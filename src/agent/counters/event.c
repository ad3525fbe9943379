/* From one event's name to its encodings. */
#include "agent/counters/event.h"

#include <string.h>

#include "agent/counters/generic.h"
#include "agent/counters/nearest.h"
#include "agent/counters/words.h"
#include "base/scope.h"

/* Where a generic event's config names one PMU of a hybrid machine. */
#define PMU_TYPE_SHIFT 32

struct perf_event_attr *event_add(struct named_event *event, const struct pmu *pmu, uint32_t type,
                                  uint64_t config)
{
    struct encoding *added = &event->on[event->count++];
    *added =
        (struct encoding){.attr = {.size = sizeof added->attr, .type = type, .config = config}};
    if (pmu)
        added->pmu = *pmu;
    return &added->attr;
}

/* A generic hardware event or a raw code, on each kind of core. */
static void add_on_cores(struct named_event *event, uint32_t type, uint64_t config)
{
    struct pmu cores[PMU_CORES_MAX] = {{.core = true}};
    size_t count = pmu_cores(cores);
    if (count < 2) {
        event_add(event, cores, type, config);
        return;
    }
    for (const struct pmu *pmu = cores; pmu < cores + count; pmu++)
        if (type == PERF_TYPE_RAW)
            event_add(event, pmu, pmu->type, config);
        else
            event_add(event, pmu, type, config | (uint64_t)pmu->type << PMU_TYPE_SHIFT);
}

struct search {
    const char *name;
    struct named_event *event;
};

/* Returns 1 if the PMU lists the name, and the event has been added. */
static int add_if_listed(const char *pmu_name, void *context)
{
    const struct search *search = context;
    struct pmu pmu;
    char terms[8];
    if (!pmu_find(pmu_name, &pmu) || !pmu_read_event(&pmu, search->name, "", terms, sizeof terms))
        return 0;
    event_add(search->event, &pmu, pmu.type, 0);
    return event_apply_terms(search->event, search->name) ?: 1;
}

/* On every kind of core that lists the name, or else on the first other PMU that does. */
static int add_listed(struct named_event *event, const char *name)
{
    struct search search = {name, event};
    struct pmu cores[PMU_CORES_MAX];
    int result = 0;
    for (size_t i = 0, count = pmu_cores(cores); i < count && result >= 0; i++)
        result = add_if_listed(cores[i].name, &search);
    if (!event->count)
        result = pmu_visit(add_if_listed, &search);
    return result < 0 ? result : 0;
}

static int offer_generic(const struct generic_event *generic, void *nearest)
{
    nearest_offer(generic->name, nearest);
    return generic->alias ? nearest_offer(generic->alias, nearest) : 0;
}

static int offer_described(const char *name, const char *description, void *nearest)
{
    (void)description;
    return nearest_offer(name, nearest);
}

static int offer_listed(const char *pmu, void *nearest)
{
    return pmu_visit_events(pmu, nearest_offer, nearest);
}

static int fail_unknown(const struct named_event *event, const char *name,
                        const struct vendor_names *vendor)
{
    struct nearest nearest = {.wanted = name};
    generic_visit(offer_generic, &nearest);
    nearest_offer(DELAY_NAME, &nearest);
    pmu_visit(offer_listed, &nearest);
    if (vendor)
        vendor->visit(offer_described, &nearest);
    const char *absence = vendor ? vendor->absence() : " Vendor names need libownperf linked in.";
    return fail_event(event, ENOENT, "no event has that name here.%s%s `ownperf list` shows them.",
                      nearest_advice(&nearest), nearest.best[0] ? "" : absence);
}

static int encode_name(struct named_event *event, const char *name,
                       const struct vendor_names *vendor)
{
    uint32_t type = PERF_TYPE_RAW;
    uint64_t config;
    if (generic_find(name, &type, &config) || words_raw_code(name, &config)) {
        if (type == PERF_TYPE_SOFTWARE)
            event_add(event, NULL, type, config);
        else
            add_on_cores(event, type, config);
        return 0;
    }

    if (!strcasecmp(name, DELAY_NAME)) {
        event_add(event, NULL, PERF_TYPE_SOFTWARE, DELAY_CONFIG);
        return 0;
    }
    int err = add_listed(event, name);
    if (!err && !event->count && vendor)
        err = vendor->encode(name, event);
    return err || event->count ? err : fail_unknown(event, name, vendor);
}

static int fail_pmu(const struct named_event *event, const char *name)
{
    struct pmu cores[PMU_CORES_MAX];
    size_t count = pmu_cores(cores);
    if (!count && !strncasecmp(name, "cpu", 3))
        return event_explain(event, -ENODEV);

    struct nearest nearest = {.wanted = name};
    pmu_visit(nearest_offer, &nearest);
    if (count && !strcasecmp(name, "cpu"))
        memcpy(nearest.best, cores[0].name, sizeof cores[0].name);
    return fail_event(event, ENOENT,
                      "this machine has no PMU called \"%s\".%s They are in "
                      "/sys/bus/event_source/devices.",
                      name, nearest_advice(&nearest));
}

static int encode_on_pmu(struct named_event *event, const char *name, const char *terms)
{
    struct pmu pmu, cores[PMU_CORES_MAX];
    if (!pmu_find(name, &pmu))
        return fail_pmu(event, name);

    uint32_t type;
    uint64_t config;
    char listed[8];
    if (pmu.core && !pmu_read_event(&pmu, terms, "", listed, sizeof listed) &&
        generic_find(terms, &type, &config) && type != PERF_TYPE_SOFTWARE) {
        uint64_t which = pmu_cores(cores) > 1 ? pmu.type : 0;
        event_add(event, &pmu, type, config | which << PMU_TYPE_SHIFT);
        return 0;
    }
    event_add(event, &pmu, pmu.type, 0);
    return event_apply_terms(event, terms);
}

static int apply_modifiers(struct named_event *event, const char *letters)
{
    size_t valid = strspn(letters, "ukhUK: ");
    if (letters[valid])
        return fail_event(event, EINVAL,
                          "\"%s\" is not a modifier. There are u (user mode), k (kernel) and h "
                          "(hypervisor).",
                          letters + valid);
    if (!strpbrk(letters, "ukhUK"))
        return 0;

    event->modes_given = true;
    for (struct encoding *e = event->on; e < event->on + event->count; e++) {
        e->attr.exclude_user = !strpbrk(letters, "uU");
        e->attr.exclude_kernel = !strpbrk(letters, "kK");
        e->attr.exclude_hv = !strchr(letters, 'h');
    }
    return 0;
}

/* NAME[:MODIFIERS]. A vendor's name may have colons of its own. */
static int parse_name(struct named_event *event, char *text, const struct vendor_names *vendor)
{
    char *modifiers = text + strlen(text), *colon;
    while ((colon = memrchr(text, ':', modifiers - text)) &&
           colon + 1 + strspn(colon + 1, "ukhUK: ") >= modifiers)
        modifiers = colon;

    uint32_t type;
    uint64_t config;
    char name[EVENT_NAME_MAX];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(text, ":"), text);
    if (generic_find(words_trim(name), &type, &config) || words_raw_code(name, &config))
        modifiers = text + strcspn(text, ":");

    snprintf(name, sizeof name, "%.*s", (int)(modifiers - text), text);
    return encode_name(event, words_trim(name), vendor) ?: apply_modifiers(event, modifiers);
}

/* PMU/TERMS/[MODIFIERS] */
static int parse_slashes(struct named_event *event, char *text)
{
    char *pmu = strsep(&text, "/"), *terms = strsep(&text, "/");
    if (!text)
        return fail_event(event, EINVAL, "the closing slash is missing, as in cpu/event=0x3c/.");
    return encode_on_pmu(event, words_trim(pmu), words_trim(terms)) ?: apply_modifiers(event, text);
}

int event_parse(const char *text, const struct vendor_names *vendor, struct named_event *event)
{
    *event = (struct named_event){.scale = 1};
    char copy[EVENT_NAME_MAX];
    text += strspn(text, WORDS_SPACE);
    if (strnlen(text, sizeof copy) == sizeof copy)
        return fail(E2BIG, "the event \"%.40s...\" is longer than the limit of %d bytes", text,
                    EVENT_NAME_MAX - 1);
    snprintf(copy, sizeof copy, "%s", text);
    snprintf(event->name, sizeof event->name, "%s", words_trim(copy));
    if (!copy[0])
        return fail(EINVAL, "an event's name is empty. `ownperf list` shows the names.");

    int err = strchr(copy, '/') ? parse_slashes(event, copy) : parse_name(event, copy, vendor);
    if (err)
        return err;
    struct pmu cores[PMU_CORES_MAX];
    event->some_cores = event->on[0].pmu.core && event->count < pmu_cores(cores);
    if (event_is_clock(event) || event_is_delay(event))
        strcpy(event->unit, "ns");
    return 0;
}

static bool has_slots(const struct encoding *encoding)
{
    char terms[8];
    return encoding->pmu.core && encoding->attr.type == encoding->pmu.type &&
           pmu_read_event(&encoding->pmu, "slots", "", terms, sizeof terms);
}

bool encoding_is_slots(const struct encoding *encoding)
{
    return encoding->attr.config == TOPDOWN_SLOTS && has_slots(encoding);
}

/* Event 0 with a umask of 0x8X. */
bool encoding_is_metric(const struct encoding *encoding)
{
    return (encoding->attr.config & 0xf0ff) == 0x8000 && has_slots(encoding);
}

struct ownperf_event_info event_describe(const struct named_event *event)
{
    const struct perf_event_attr *attr = &event->on[0].attr;
    bool whole = event_is_clock(event) || event_is_switches(event);
    return (struct ownperf_event_info){
        .name = event->name,
        .unit = event->unit,
        .scale = event->scale,
        .user = whole || !attr->exclude_user,
        .kernel = whole || !attr->exclude_kernel,
        .note = event_is_clock(event) && event->modes_given
                    ? "includes kernel mode: the CPU clocks ignore modifiers"
                : event->narrowed && !whole
                    ? "user mode only: the kernel's share needs kernel.perf_event_paranoid=1"
                : event->some_cores ? "counts on only some kinds of core"
                                    : "",
    };
}
