/* Applying the filters that the user gave as text: threads, processes, labels and a measure. */
#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "analysis/profile.h"
#include "base/error.h"
#include "base/scope.h"

static bool matches(const char *pattern, uint32_t id, const char *name)
{
    char *end;
    if (strtoul(pattern, &end, 10) == id && !*end)
        return true;
    /* The kernel keeps only the first 15 bytes of a name. */
    return !strcasecmp(pattern, name) || !fnmatch(pattern, name, FNM_CASEFOLD) ||
           (strlen(name) == 15 && !strncasecmp(pattern, name, 15));
}

static bool mark_threads(struct profile_tasks *tasks, const char *pattern)
{
    bool any = false;
    for (struct profile_thread *t = tasks->threads.at + 1; t <= vec_last(&tasks->threads); t++)
        if (!pattern || matches(pattern, t->tid, t->name))
            any = t->selected = true;
    return any;
}

static bool mark_processes(struct profile_tasks *tasks, const char *pattern)
{
    bool any = false;
    for (struct profile_process *x = tasks->processes.at + 1; x <= vec_last(&tasks->processes); x++)
        if (!pattern || matches(pattern, x->pid, x->name))
            any = x->selected = true;
    return any;
}

char *profile_trim(char *text)
{
    char *end = strchr(text, '\0');
    while (end > text && isspace((unsigned char)end[-1]))
        *--end = '\0';
    return text + strspn(text, " \t\r\n");
}

/* Select what matches an item of the list, or all if there is no list. */
static int mark(struct profile_tasks *tasks, const char *list,
                bool (*marker)(struct profile_tasks *, const char *), const char *what,
                const char *option)
{
    if (!list) {
        marker(tasks, NULL);
        return 0;
    }
    scoped_free char *copy = strdup(list);
    if (!copy)
        return fail_memory();

    bool any = false;
    for (char *rest = copy, *item; (item = strsep(&rest, ","));) {
        item = profile_trim(item);
        if (*item && !marker(tasks, item))
            return fail(ESRCH, "no %s matches \"%s\". `ownperf report %s` lists them.", what, item,
                        option);
        any |= *item;
    }
    return any ? 0 : fail(EINVAL, "the filter names no %s", what);
}

struct label_term {
    const char *key, *pattern;
};

static bool set_matches(const struct labels *labels, const struct label_set *set,
                        const struct label_term *term)
{
    for (const struct profile_label *l = set->count ? &labels->all.at[set->first] : NULL;
         l && l < labels->all.at + set->first + set->count; l++)
        if (!strcasecmp(l->key, term->key) && (!strcasecmp(term->pattern, l->value) ||
                                               !fnmatch(term->pattern, l->value, FNM_CASEFOLD)))
            return true;
    return false;
}

static int check_term(const struct labels *labels, const struct label_term *term)
{
    for (size_t i = 1; i < labels->sets.count; i++)
        if (set_matches(labels, &labels->sets.at[i], term))
            return 0;
    return fail(ESRCH, "no sample has the label \"%s=%s\". `ownperf report --labels` lists them.",
                term->key, term->pattern);
}

/* Every key that is named must match one of the patterns given for it. */
static bool set_passes(const struct labels *labels, const struct label_set *set,
                       const struct label_term *terms, size_t count)
{
    bool passes = set->count;
    for (size_t i = 0; passes && i < count; i++) {
        passes = false;
        for (size_t j = 0; !passes && j < count; j++)
            passes = !strcasecmp(terms[i].key, terms[j].key) && set_matches(labels, set, &terms[j]);
    }
    return passes;
}

static int select_labels(struct labels *labels, const char *list)
{
    if (!list)
        return 0;
    scoped_free char *copy = strdup(list);
    scoped_free struct label_term *terms = calloc(strlen(list) + 1, sizeof *terms);
    if (!copy || !terms)
        return fail_memory();

    size_t count = 0;
    for (char *rest = copy, *item; (item = strsep(&rest, ","));) {
        const char *key = profile_trim(strsep(&item, "="));
        if (!*key && !item)
            continue;
        terms[count] = (struct label_term){key, item ? profile_trim(item) : "*"};
        int err = check_term(labels, &terms[count++]);
        if (err)
            return err;
    }
    vec_each (set, &labels->sets)
        set->selected = set_passes(labels, set, terms, count);
    labels->filtered = true;
    return count ? 0 : fail(EINVAL, "the filter names no label");
}

static int select_measure(struct ownperf_profile *p, const char *name)
{
    const struct measures *measures = &p->measures;
    p->measure = measures_find(measures, measures->default_id);
    /* With the sampler off, whatever else was recorded is of more interest. */
    if (p->measure->id == MEASURE_SAMPLED && !p->sampler.rate && measures->all.count > 1)
        p->measure = &measures->all.at[1];
    int err = name ? measures_choose(measures, name, p->sampler.trigger, &p->measure) : 0;
    p->filter.names_measure = name != NULL;
    p->filter.measures = p->measure->includes;
    return err;
}

static void drop_unselected_tallies(struct ownperf_profile *p)
{
    size_t count = 0;
    vec_each (tally, &p->tallies)
        if (profile_tasks_selects(&p->tasks, tally->thread) &&
            labels_keep(&p->labels, tally->labels))
            p->tallies.at[count++] = *tally;
    p->tallies.count = count;
}

/* Add up the tallies of the measure that is shown, and set the others aside. */
static int add_up_shown_tallies(struct ownperf_profile *p)
{
    size_t count = 0;
    vec_each (tally, &p->tallies) {
        if (!measure_includes(p->measure, tally->measure)) {
            if (vec_push(&p->other_tallies, *tally))
                return -ENOMEM;
            continue;
        }
        struct profile_thread *thread = &p->tasks.threads.at[tally->thread];
        amount_add(&thread->kept, tally->amount);
        amount_add(&p->tasks.processes.at[thread->process].kept, tally->amount);
        amount_add(&p->kept, tally->amount);
        p->tallies.at[count++] = *tally;
    }
    p->tallies.count = count;
    return 0;
}

int profile_select(struct ownperf_profile *p, const struct ownperf_load_options *o)
{
    int err = select_measure(p, o->measure);
    err = err ?: select_labels(&p->labels, o->labels);
    err = err ?: mark(&p->tasks, o->threads, mark_threads, "recorded thread", "--threads");
    err = err ?: mark(&p->tasks, o->processes, mark_processes, "process", "--processes");
    err = err ?: heap_add_up(p);
    if (err)
        return err;
    p->filter.is_beyond_labels = o->threads || o->processes || o->from || o->to;
    p->filter.is_active = p->labels.filtered || p->filter.is_beyond_labels;

    drop_unselected_tallies(p);
    waits_add_up(p);
    return add_up_shown_tallies(p);
}
