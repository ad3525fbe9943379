#include "agent/runtime/ranges.h"

#include <stdlib.h>
#include <string.h>

enum {
    WIDTH = 32 /* which locate() relies on */
};

/* Never empty. Above the leaves, an entry is a child with the exact start of its first range. */
struct range_node {
    uint32_t count;
    bool is_leaf;
    uint64_t starts[WIDTH]; /* UINT64_MAX past the count */
    struct payload {
        uint64_t end;
        union {
            uint64_t value;
            struct range_node *child;
        };
    } rest[WIDTH];
};

/* How many of the three entries that follow `at`, so far apart, start at or before the address.
 * They are compared at once and without a branch, which could not be predicted. */
static inline uint32_t passed(const struct range_node *node, uint32_t at, uint32_t stride,
                              uint64_t address)
{
    const uint64_t *starts = node->starts + at;
    return (starts[stride] <= address) + (starts[2 * stride] <= address) +
           (starts[3 * stride] <= address);
}

/* The last entry that starts at or before the address, or else the first. */
static inline uint32_t locate(const struct range_node *node, uint64_t address)
{
    if (node->starts[node->count - 1] <= address)
        return node->count - 1;
    uint32_t at = 8 * passed(node, 0, 8, address);
    at += 2 * passed(node, at, 2, address);
    return at + (node->starts[at + 1] <= address);
}

struct range_entry ranges_find(const struct ranges *set, uint64_t start, uint64_t end)
{
    const struct range_node *node = set->root;
    if (!node || start >= end || node->starts[0] >= end)
        return (struct range_entry){0};
    while (!node->is_leaf)
        node = node->rest[locate(node, end - 1)].child;
    uint32_t at = locate(node, end - 1);
    if (node->rest[at].end <= start)
        return (struct range_entry){0};
    return (struct range_entry){{node->starts[at], node->rest[at].end}, node->rest[at].value};
}

static void set_count(struct range_node *node, uint32_t count)
{
    while (node->count > count)
        node->starts[--node->count] = UINT64_MAX;
    node->count = count;
}

/* Put the entries of `from`, from `first` on, at the place `at` of `to`, and end `to` with them. */
static void move_tail(struct range_node *to, uint32_t at, const struct range_node *from,
                      uint32_t first)
{
    uint32_t count = from->count - first;
    if (count) {
        memmove(to->starts + at, from->starts + first, count * sizeof *to->starts);
        memmove(to->rest + at, from->rest + first, count * sizeof *to->rest);
    }
    set_count(to, at + count);
}

static void insert(struct range_node *node, uint32_t at, uint64_t start, struct payload payload)
{
    move_tail(node, at + 1, node, at);
    node->starts[at] = start;
    node->rest[at] = payload;
}

static struct range_node *new_node(bool is_leaf)
{
    struct range_node *node = malloc(sizeof *node);
    if (node) {
        node->count = 0;
        node->is_leaf = is_leaf;
        memset(node->starts, 0xff, sizeof node->starts);
    }
    return node;
}

/* Code mostly comes at rising addresses, so a child that is to grow at its end stays nearly full.
 */
static bool split_child(struct range_node *parent, uint32_t at, uint64_t coming)
{
    struct range_node *full = parent->rest[at].child, *upper = new_node(full->is_leaf);
    if (!upper)
        return false;
    uint32_t kept = coming > full->starts[WIDTH - 1] ? WIDTH - WIDTH / 8 : WIDTH / 2;
    move_tail(upper, 0, full, kept);
    set_count(full, kept);
    insert(parent, at + 1, upper->starts[0], (struct payload){.child = upper});
    return true;
}

static bool make_room_at_root(struct ranges *set)
{
    struct range_node *old = set->root;
    if (old && old->count < WIDTH)
        return true;
    struct range_node *root = new_node(!old);
    if (root && old)
        insert(root, 0, old->starts[0], (struct payload){.child = old});
    set->root = root ?: old;
    return root;
}

bool ranges_add(struct ranges *set, struct range range, uint64_t value)
{
    if (!make_room_at_root(set))
        return false;
    struct range_node *node = set->root;
    while (!node->is_leaf) {
        uint32_t at = locate(node, range.start);
        if (node->rest[at].child->count < WIDTH)
            node = node->rest[at].child;
        else if (!split_child(node, at, range.start))
            return false;
    }
    bool is_first = !node->count || range.start < node->starts[0];
    insert(node, is_first ? 0 : locate(node, range.start) + 1, range.start,
           (struct payload){range.end, {value}});
    /* Only the leftmost leaf can get a new first entry. */
    for (node = set->root; is_first && !node->is_leaf; node = node->rest[0].child)
        node->starts[0] = range.start;
    return true;
}

/* If it and the next fit well in one. */
static void merge_children(struct range_node *parent, uint32_t at)
{
    if (at + 1 >= parent->count)
        return;
    struct range_node *lower = parent->rest[at].child, *upper = parent->rest[at + 1].child;
    if (lower->count + upper->count > WIDTH * 3 / 4)
        return;
    move_tail(lower, lower->count, upper, 0);
    free(upper);
    move_tail(parent, at + 1, parent, at + 2);
}

// NOLINTBEGIN(misc-no-recursion): as deep as the tree
static void remove_from(struct range_node *node, uint64_t start)
{
    uint32_t at = locate(node, start);
    struct range_node *child = node->is_leaf ? NULL : node->rest[at].child;
    if (child)
        remove_from(child, start);
    if (!child || !child->count) {
        free(child);
        move_tail(node, at, node, at + 1);
        return;
    }
    node->starts[at] = child->starts[0];
    if (child->count <= WIDTH / 4)
        merge_children(node, at - (at > 0));
}

static void visit_node(struct range_node *node, uint64_t (*visit)(struct range_entry, void *),
                       void *context)
{
    for (uint32_t i = 0; i < node->count; i++) {
        struct payload *p = &node->rest[i];
        if (node->is_leaf)
            p->value = visit((struct range_entry){{node->starts[i], p->end}, p->value}, context);
        else
            visit_node(p->child, visit, context);
    }
}

static void free_node(struct range_node *node)
{
    for (uint32_t i = 0; node && !node->is_leaf && i < node->count; i++)
        free_node(node->rest[i].child);
    free(node);
}
// NOLINTEND(misc-no-recursion)

void ranges_remove(struct ranges *set, uint64_t start)
{
    remove_from(set->root, start);
    for (struct range_node *old; (old = set->root) && old->count <= !old->is_leaf; free(old))
        set->root = old->count ? old->rest[0].child : NULL;
}

void ranges_visit(struct ranges *set, uint64_t (*visit)(struct range_entry entry, void *context),
                  void *context)
{
    if (set->root)
        visit_node(set->root, visit, context);
}

void ranges_clear(struct ranges *set)
{
    free_node(set->root);
    set->root = NULL;
}
