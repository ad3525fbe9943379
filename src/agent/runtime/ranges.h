/* A map from address ranges that do not overlap to values. Every operation is logarithmic.
 *
 * It is a B+ tree: libc's tsearch() alone costs more than a whole code event may. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct range {
    uint64_t start, end;
};

struct range_entry {
    struct range range;
    uint64_t value; /* 0: there is no such entry */
};

/* A zeroed one is empty. */
struct ranges {
    struct range_node *root;
};

/* The last entry that overlaps these addresses. */
struct range_entry ranges_find(const struct ranges *set, uint64_t start, uint64_t end);

/* It must overlap nothing. False when out of memory. */
bool ranges_add(struct ranges *set, struct range range, uint64_t value);

/* An entry must start there. */
void ranges_remove(struct ranges *set, uint64_t start);

/* In order of address. Each value becomes what `visit` returns. */
void ranges_visit(struct ranges *set, uint64_t (*visit)(struct range_entry entry, void *context),
                  void *context);

void ranges_clear(struct ranges *set);
