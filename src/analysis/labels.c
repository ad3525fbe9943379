#include "analysis/labels.h"

#include <string.h>

#include "base/error.h"
#include "base/scope.h"

int labels_init(struct labels *labels)
{
    return vec_push(&labels->sets, (struct label_set){.selected = true});
}

static int add_set(struct labels *labels, struct intern *strings, const char *text)
{
    scoped_free char *copy = strdup(text);
    if (!copy)
        return fail_memory();
    struct label_set set = {labels->all.count, .selected = true};
    for (char *rest = copy, *value; (value = strsep(&rest, "\n")); set.count++) {
        struct profile_label label = {intern_printable(strings, strsep(&value, "="))};
        label.value = intern_printable(strings, value ?: "");
        if (!label.key || !label.value || vec_push(&labels->all, label))
            return fail_memory();
    }
    return vec_push(&labels->sets, set);
}

int labels_add(struct labels *labels, struct intern *strings, const char *text, uint32_t *set)
{
    *set = 0;
    if (!text || !*text)
        return 0;
    const char *known = intern(&labels->texts, text);
    if (!known)
        return fail_memory();
    *set = intern_number(known) + 1;
    return *set < labels->sets.count ? 0 : add_set(labels, strings, text);
}

uint32_t labels_find(const struct labels *labels, const char *text)
{
    const char *known = text && *text ? intern_find(&labels->texts, text) : NULL;
    return known ? intern_number(known) + 1 : 0;
}

void labels_free(struct labels *labels)
{
    vec_free(&labels->all);
    vec_free(&labels->sets);
    intern_free(&labels->texts);
}
