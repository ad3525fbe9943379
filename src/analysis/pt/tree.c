#include "analysis/pt/tree.h"

#include <string.h>

static const char unknown[] = "[unknown]", paused[] = "[off the CPU]";

enum {
    NAME_MAX_SHOWN = 512
};

static enum thunk thunk_of(const char *name)
{
    if (!strncmp(name, "__x86_indirect_", 15))
        return THUNK_BRANCH;
    return strstr(name, "_return_thunk") || strstr(name, "_safe_ret") ? THUNK_RETURN : THUNK_NONE;
}

struct tree_function tree_function(const struct symtab *symbols, uint64_t address)
{
    const struct symbol *s = symtab_find(symbols, address, 0);
    if (!s)
        return (struct tree_function){address, unknown, UINT32_MAX, sizeof unknown - 1, THUNK_NONE};
    return (struct tree_function){s->start, s->name, s->size ?: UINT32_MAX,
                                  strnlen(s->name, NAME_MAX_SHOWN), thunk_of(s->name)};
}

static inline struct tree_node *add_node(struct tree *t)
{
    if (vec_reserve(&t->nodes, t->nodes.count + 1)) {
        t->out_of_memory = true;
        return NULL;
    }
    return &t->nodes.at[t->nodes.count++];
}

static inline void pop_to(struct tree *t, size_t depth)
{
    while (t->depth > depth) {
        struct tree_node *node = &t->nodes.at[t->frames[--t->depth].node];
        node->end = t->now;
        node->instructions = t->instructions - node->instructions;
    }
}

static inline void push(struct tree *t, const struct tree_function *f, bool jumped_to)
{
    pop_to(t, TREE_DEPTH_MAX - 1);
    struct tree_node *node = add_node(t);
    if (!node)
        return;
    *node =
        (struct tree_node){t->now, t->now, t->instructions, f->name, f->length, t->depth, false};
    struct tree_frame *frame = &t->frames[t->depth++];
    frame->node = t->nodes.count - 1;
    frame->name = f->name;
    frame->jumped_to = jumped_to;
    frame->resume = 0;
}

/* The depth of the frame that the innermost call made. */
static inline size_t innermost_call(const struct tree *t)
{
    size_t depth = t->depth;
    while (depth && t->frames[--depth].jumped_to)
        continue;
    return depth;
}

/* Go back to the function if it is open at `lowest` or deeper, and else begin it. */
static inline void resume(struct tree *t, const struct tree_function *f, size_t lowest,
                          bool jumped_to)
{
    for (size_t depth = t->depth; depth > lowest; depth--)
        if (t->frames[depth - 1].name == f->name) {
            pop_to(t, depth);
            return;
        }
    push(t, f, jumped_to);
}

static bool return_from_interrupt(struct tree *t, uint64_t address)
{
    size_t depth = innermost_call(t);
    if (!t->depth || t->frames[depth].resume != address)
        return false;
    t->place = t->frames[depth].interrupted;
    pop_to(t, depth);
    return true;
}

void tree_move(struct tree *t, const struct tree_function *f, uint64_t address)
{
    enum transfer how = t->transfer;
    t->transfer = TRANSFER_JUMP;
    if (how == TRANSFER_FAR_RETURN && return_from_interrupt(t, address))
        return;

    bool inner = f->start == t->place.start && address != f->start;
    t->place.start = f->start;
    if (f->thunk || t->place.in_thunk) {
        if (!t->place.in_thunk)
            t->place.through_thunk = f->thunk == THUNK_RETURN ? TRANSFER_RETURN : how;
        if ((t->place.in_thunk = f->thunk))
            return;
        how = t->place.through_thunk;
    }

    if (how == TRANSFER_RETURN) {
        /* The caller is not open if the trace began, or resumed after a switch, below it. */
        pop_to(t, innermost_call(t));
        resume(t, f, 0, false);
    } else if (how != TRANSFER_CALL) {
        resume(t, f, innermost_call(t), t->depth);
    } else if (!inner) { /* a call within a function only fills the CPU's return stack */
        push(t, f, false);
    }
}

void tree_interrupt(struct tree *t, uint64_t from, const struct tree_function *f)
{
    push(t, f, false);
    if (t->out_of_memory)
        return;
    vec_last(&t->nodes)->interrupt = true;
    t->frames[t->depth - 1].resume = from;
    t->frames[t->depth - 1].interrupted = t->place;
    t->place = (struct tree_place){.start = f->start};
    t->transfer = TRANSFER_JUMP;
}

void tree_pause(struct tree *t, uint64_t since)
{
    struct tree_node *node = add_node(t);
    if (node)
        *node = (struct tree_node){since, t->now, 0, paused, sizeof paused - 1, t->depth, false};
}

void tree_unwind(struct tree *t)
{
    pop_to(t, 0);
    t->place = (struct tree_place){0};
    t->transfer = TRANSFER_JUMP;
}
