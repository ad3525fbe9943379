/* The labels that a profile's samples carry. */
#pragma once

#include <stdbool.h>

#include "base/intern.h"

struct ownperf_profile;

struct profile_label {
    const char *key, *value;
};

/* The labels that a thread had at one time. */
struct label_set {
    uint32_t first, count;
    bool selected;
};

struct labels {
    VEC(struct profile_label) all;
    VEC(struct label_set) sets; /* the first is the empty one */
    struct intern texts;        /* of the others, in order */
    struct map contexts;
    bool filtered;
};

/* `text` is a sample's, and may be NULL. */
int labels_add(struct ownperf_profile *profile, const char *text, uint32_t *set);

/* 0 if no sample within the profile's time range had them. */
uint32_t labels_find(const struct ownperf_profile *profile, const char *text);

/* One number, below 2^30, for a thread together with a set. */
int labels_context(struct ownperf_profile *profile, uint32_t thread, uint32_t set,
                   uint32_t *context);

/* select.c: call it before profile_select(). `list` may be NULL. */
int labels_select(struct ownperf_profile *profile, const char *list);

/* Whether the filter keeps the samples that have this set. */
bool labels_keep(const struct ownperf_profile *profile, uint32_t set);

void labels_free(struct labels *labels);
