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

static bool mark_threads(struct ownperf_profile *p, const char *pattern)
{
    bool any = false;
    for (struct profile_thread *t = p->threads.at + 1; t <= vec_last(&p->threads); t++)
        if (!pattern || matches(pattern, t->tid, t->name))
            any = t->selected = true;
    return any;
}

static bool mark_processes(struct ownperf_profile *p, const char *pattern)
{
    bool any = false;
    for (struct profile_process *x = p->processes.at + 1; x <= vec_last(&p->processes); x++)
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

static int mark(struct ownperf_profile *p, const char *list,
                bool (*marker)(struct ownperf_profile *, const char *), const char *what,
                const char *option)
{
    if (!list) {
        marker(p, NULL);
        return 0;
    }
    scoped_free char *copy = strdup(list);
    if (!copy)
        return fail_memory();

    bool any = false;
    for (char *rest = copy, *item; (item = strsep(&rest, ","));) {
        item = profile_trim(item);
        if (*item && !marker(p, item))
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

int labels_select(struct ownperf_profile *p, const char *list)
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
        int err = check_term(&p->labels, &terms[count++]);
        if (err)
            return err;
    }
    vec_each (set, &p->labels.sets)
        set->selected = set_passes(&p->labels, set, terms, count);
    p->labels.filtered = true;
    return count ? 0 : fail(EINVAL, "the filter names no label");
}

int profile_select(struct ownperf_profile *p, const char *threads, const char *processes)
{
    int err = mark(p, threads, mark_threads, "recorded thread", "--threads")
                  ?: mark(p, processes, mark_processes, "process", "--processes");
    if (err)
        return err;

    size_t count = 0;
    vec_each (tally, &p->tallies) {
        struct profile_thread *thread = &p->threads.at[tally->thread];
        struct profile_process *process = &p->processes.at[thread->process];
        if (!thread->selected || !process->selected || !labels_keep(p, tally->labels))
            continue;
        amount_add(&thread->kept, tally->amount);
        amount_add(&process->kept, tally->amount);
        amount_add(&p->kept, tally->amount);
        p->tallies.at[count++] = *tally;
    }
    p->tallies.count = count;
    waits_add_up(p);
    map_free(&p->tally_by_stack);
    p->filtered_beyond_labels = threads || processes || p->from || p->to;
    p->filtered = p->labels.filtered || p->filtered_beyond_labels;
    return 0;
}
