/* The labels that a profile's samples carry. A sample refers to a set of them by its index. */
#pragma once

#include <stdbool.h>

#include "base/intern.h"

struct profile_label {
    const char *key, *value;
};

/* The labels that a thread had at one time: a run of `all`. */
struct label_set {
    uint32_t first, count;
    bool selected;
};

struct labels {
    VEC(struct profile_label) all;
    VEC(struct label_set) sets; /* the first is the empty one */
    struct intern texts;        /* of the others, in order */
    bool filtered;
};

int labels_init(struct labels *labels);
void labels_free(struct labels *labels);

/* `text` is a sample's, and may be NULL. Keys and values go into `strings`. */
int labels_add(struct labels *labels, struct intern *strings, const char *text, uint32_t *set);

/* 0 if no sample within the profile's time range had them. */
uint32_t labels_find(const struct labels *labels, const char *text);

/* Whether the filter keeps the samples that have this set. */
static inline bool labels_keep(const struct labels *labels, uint32_t set)
{
    return !labels->filtered || labels->sets.at[set].selected;
}
