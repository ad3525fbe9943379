/* Turning the flow of control into a timed tree of functions.
 *
 * A function that is jumped to is shown inside the one that jumped. The thunks with which the
 * kernel guards indirect branches and returns are looked through. */
#pragma once

#include <stdbool.h>

#include "symbols/symtab.h"

enum {
    TREE_DEPTH_MAX = 200
};

/* How control left the last block. */
enum transfer {
    TRANSFER_JUMP, /* or straight on */
    TRANSFER_FAR_RETURN,
    TRANSFER_CALL,
    TRANSFER_RETURN,
};

enum thunk {
    THUNK_NONE,
    THUNK_BRANCH,
    THUNK_RETURN,
};

struct tree_function {
    uint64_t start;
    const char *name;
    uint32_t size;
    uint16_t length; /* of the name */
    uint8_t thunk;
};

/* One run of a function. Nodes are listed in order of starting, and their times are TSC ticks. */
struct tree_node {
    uint64_t start, end;
    uint64_t instructions; /* with those of its children */
    const char *name;
    uint16_t length, depth;
    bool interrupt;
};

/* Where control is, apart from the stack. */
struct tree_place {
    uint64_t start; /* of the function */
    bool in_thunk;
    enum transfer through_thunk;
};

struct tree_frame {
    size_t node;
    const char *name;
    bool jumped_to;
    /* For an interrupt: where it will return, or 0. */
    uint64_t resume;
    struct tree_place interrupted;
};

/* A zeroed one is empty. */
struct tree {
    VEC(struct tree_node) nodes;
    bool out_of_memory;

    uint64_t now, instructions; /* kept up by the caller */
    enum transfer transfer;

    struct tree_place place;
    size_t depth;
    struct tree_frame frames[TREE_DEPTH_MAX];
};

struct tree_function tree_function(const struct symtab *symbols, uint64_t address);

void tree_move(struct tree *tree, const struct tree_function *function, uint64_t address);

/* Control has come to this address, in the way that `transfer` says. */
static inline void tree_arrive(struct tree *t, const struct tree_function *f, uint64_t address)
{
    if (t->transfer != TRANSFER_JUMP || f->start != t->place.start)
        tree_move(t, f, address);
}

/* After tree_arrive() at `from`. */
void tree_interrupt(struct tree *tree, uint64_t from, const struct tree_function *handler);

/* Add the time from `since` to now, in which the thread was not traced. */
void tree_pause(struct tree *tree, uint64_t since);

/* End every function that is open. */
void tree_unwind(struct tree *tree);
