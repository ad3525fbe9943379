#include "period.h"

#include <errno.h>
#include <ownperf/output.h>
#include <stdlib.h>
#include <string.h>

struct builder {
    struct period *period;
    const char *measure; /* that the sampler takes */
    /* The number of each name, plus one, by the addresses of its parts. A profile stores a string
     * once, so that spares reading the strings of every frame. */
    struct entries known;
    struct stack_key *key;
    size_t depth_room;
    bool has_failed;
};

static struct entry *add_name(struct period *period, enum grouping by, const char *first,
                              const char *second, int id)
{
    char *text;
    int size;
    if (by == BY_PROCESS)
        size = asprintf(&text, "%s\t%d", first, id);
    else if (by == BY_THREAD)
        size = asprintf(&text, "%s  (%s)\t%d", first, second, id);
    else
        size = asprintf(&text, by == BY_UNIT ? "%s\t%.12s" : "%s\t%s", first, second);
    if (size < 0)
        return NULL;
    struct entry *name = entries_get(&period->names, text, size);
    free(text);
    if (!name || by != BY_PROCESS || !*second)
        return name;

    const struct entry *title = entries_get(&period->names, second, strlen(second));
    name->label = title ? title->key : NULL;
    return title ? name : NULL;
}

static uint32_t name_number(struct builder *b, enum grouping by, const char *first,
                            const char *second, int id)
{
    const uint64_t parts[] = {(uintptr_t)first, (uintptr_t)second, (uint64_t)id << 8 | by};
    struct entry *known = entries_get(&b->known, parts, sizeof parts);
    if (known && !known->stamp) {
        const struct entry *name = add_name(b->period, by, first, second, id);
        known->stamp = name ? name->number + 1 : 0;
    }
    b->has_failed |= !known || !known->stamp;
    return b->has_failed ? 0 : known->stamp - 1;
}

static const char *label_of(const struct ownperf_sample *sample, const char *key)
{
    for (size_t i = 0; i < sample->label_count; i++)
        if (!strcmp(sample->label_keys[i], key))
            return sample->label_values[i];
    return NULL;
}

static int add_sample(void *context, const struct ownperf_sample *s)
{
    struct builder *b = context;
    bool is_off_cpu = !strcmp(s->measure, "off_cpu");
    if (!is_off_cpu && strcmp(s->measure, b->measure) != 0)
        return 0;
    size_t size = sizeof *b->key + s->depth * sizeof *b->key->functions;
    if (!b->key || s->depth > b->depth_room) {
        free(b->key);
        b->depth_room = s->depth;
        if (!(b->key = calloc(1, size)))
            return -ENOMEM;
    }

    struct stack_key *key = b->key;
    const char *unit = label_of(s, "unit") ?: label_of(s, "cgroup");
    key->is_off_cpu = is_off_cpu;
    key->groups[BY_PROGRAM] = name_number(b, BY_PROGRAM, s->process, "", 0);
    key->groups[BY_PROCESS] = name_number(b, BY_PROCESS, s->process, s->title, s->pid);
    key->groups[BY_THREAD] = name_number(b, BY_THREAD, s->thread, s->process, s->tid);
    key->groups[BY_UNIT] =
        name_number(b, BY_UNIT, unit ?: "[unknown]", label_of(s, "container") ?: "", 0);
    for (size_t i = 0; i < s->depth; i++)
        key->functions[i] = name_number(b, BY_FUNCTION, s->stack[i], s->modules[i], 0);

    struct entry *stack = b->has_failed ? NULL : entries_get(&b->period->stacks, key, size);
    if (!stack)
        return -ENOMEM;
    stack->self += s->value;
    return 0;
}

static int keep_caveats(struct period *period, const struct ownperf_profile *profile)
{
    struct ownperf_report_options options = {sizeof options, .flags = OWNPERF_REPORT_SUMMARY};
    size_t size;
    FILE *out;
    int err = ownperf_output_open_memory(&period->caveats, &size, &out);
    if (err)
        return err;
    err = ownperf_profile_report(profile, &options, out);
    return fclose(out) ? -ENOMEM : err;
}

static int fill(struct period *period, const struct ownperf_profile *profile)
{
    struct ownperf_profile_info info = {.size = sizeof info};
    int err = ownperf_profile_describe(profile, &info);
    if (err)
        return err;
    period->end = time(NULL);
    period->is_time = !strcmp(info.unit, "nanoseconds");
    period->figures = (struct period_figures){
        .elapsed = info.end - info.start,
        .cpu_time = info.cpu_time,
        .idle_time = info.idle_time,
        .samples = info.samples + info.off_cpu_samples,
        .lost = info.lost,
        .truncated = info.truncated,
    };
    if ((info.lost || info.unsampled) && (err = keep_caveats(period, profile)))
        return err;

    struct builder builder = {period,
                              .measure = strcmp(info.measure, "wall") ? info.measure : "cpu"};
    err = ownperf_profile_visit_samples(profile, add_sample, &builder);
    entries_free(&builder.known);
    free(builder.key);
    return err;
}

struct period *period_make(const struct ownperf_profile *profile)
{
    struct period *period = calloc(1, sizeof *period);
    if (period && fill(period, profile) == 0)
        return period;
    period_free(period);
    return NULL;
}

/* With all older ones. */
void period_free(struct period *period)
{
    for (struct period *older; period; period = older) {
        older = period->older;
        entries_free(&period->names);
        entries_free(&period->stacks);
        free(period->caveats);
        free(period);
    }
}

void window_add(struct window *window, struct period *period, size_t most)
{
    period->older = window->newest;
    window->newest = period;
    for (size_t kept = 1; kept < most && period->older; kept++)
        period = period->older;
    period_free(period->older);
    period->older = NULL;
}

struct period_figures window_figures(const struct window *window)
{
    struct period_figures sum = {0};
    for (const struct period *p = window->newest; p; p = p->older) {
        sum.elapsed += p->figures.elapsed;
        sum.cpu_time += p->figures.cpu_time;
        sum.idle_time += p->figures.idle_time;
        sum.samples += p->figures.samples;
        sum.lost += p->figures.lost;
        sum.truncated += p->figures.truncated;
    }
    return sum;
}

void window_free(struct window *window)
{
    period_free(window->newest);
    window->newest = NULL;
}
