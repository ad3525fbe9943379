#include <string.h>

#include "analysis/profile.h"
#include "base/error.h"
#include "base/scope.h"

enum {
    FIRST_LABELLED_CONTEXT = 1 << 29 /* those below are threads without labels */
};

static int add_set(struct ownperf_profile *p, const char *text)
{
    scoped_free char *copy = strdup(text);
    if (!copy)
        return fail_memory();
    struct label_set set = {p->labels.all.count, .selected = true};
    int err = 0;
    for (char *rest = copy, *value; !err && (value = strsep(&rest, "\n")); set.count++) {
        struct profile_label label;
        const char *key = strsep(&value, "=");
        err = profile_keep_text(p, &label.key, key)
                  ?: profile_keep_text(p, &label.value, value ?: "") ?: vec_push(&p->labels.all, label);
    }
    return err ?: vec_push(&p->labels.sets, set);
}

int labels_add(struct ownperf_profile *p, const char *text, uint32_t *set)
{
    *set = 0;
    if (!text || !*text)
        return 0;
    const char *known = intern(&p->labels.texts, text);
    if (!known)
        return fail_memory();
    *set = intern_number(known) + 1;
    return *set < p->labels.sets.count ? 0 : add_set(p, text);
}

uint32_t labels_find(const struct ownperf_profile *p, const char *text)
{
    const char *known = text ? intern_find(&p->labels.texts, text) : NULL;
    return known ? intern_number(known) + 1 : 0;
}

int labels_context(struct ownperf_profile *p, uint32_t thread, uint32_t set, uint32_t *context)
{
    struct map *contexts = &p->labels.contexts;
    if ((*context = set ? map_get(contexts, map_pair(thread, set)) : thread))
        return 0;
    *context = FIRST_LABELLED_CONTEXT + contexts->count;
    return map_put(contexts, map_pair(thread, set), *context);
}

bool labels_keep(const struct ownperf_profile *p, uint32_t set)
{
    return !p->labels.filtered || p->labels.sets.at[set].selected;
}

void labels_free(struct labels *labels)
{
    vec_free(&labels->all);
    vec_free(&labels->sets);
    intern_free(&labels->texts);
    map_free(&labels->contexts);
}
