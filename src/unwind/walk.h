/* One walk up a stack: what unwind.c shares with the files that take over where its rules end. */
#pragma once

#include "unwind/facts.h"
#include "unwind/unwind.h"

#define FAST_REGISTERS \
    (REGISTER_BIT(REGISTER_SP) | REGISTER_BIT(REGISTER_FP) | REGISTER_BIT(REGISTER_PC))

struct walk {
    struct unwind_cache *cache;
    struct code_space *space;
    const struct stack_copy *stack;
    struct unwound *out;
    struct unwind_place *places; /* may be NULL */
    struct frame_state frame;
    struct site passing; /* the last that was found but may not be cached */
    uint64_t unread_frame_end;
    size_t doubted; /* the frame whose rule an earlier walk found to lead nowhere, or the last */
    bool thorough;  /* it restores all registers, and not just SP, FP and PC */
    bool followed_record; /* the last step went by frame pointer, for want of a rule */
    bool inferred;        /* some step did not go by a rule or a frame record */

    /* A trial is a walk that only tests whether a supposed caller leads to the root. */
    bool has_passed_trial; /* a trial has already got from here to the root */
    bool has_searched;     /* the last step made a search, and some candidate passed its trial */
    uint8_t trial_depth;   /* 0 in the real walk */
    uint8_t trials_made;
};

/* NULL if machine code cannot be read. */
static inline struct code_facts *walk_facts(const struct walk *w)
{
    return w->space->facts ? w->space->facts(w->space) : NULL;
}

/* unwind.c. A step turns w->frame into its caller. */

/* NULL if no code is known there. It is valid until the next call. */
const struct site *walk_find_site(struct walk *w, uint64_t address);
enum step walk_step(struct walk *w, const struct rule *rule);
enum step walk_step_by_record(struct walk *w);
/* If the frame is a runtime's, step out of it and add up to `room` frames to w->out. */
bool walk_step_by_runtime(struct walk *w, size_t room, enum step *status);

/* infer.c: steps out of code that has no rules, whose rules need what the copy lacks, or whose
 * rules lead to no code. */
enum step infer_without_rule(struct walk *w, bool followed_record);
enum step infer_by_search(struct walk *w);
enum step infer_despite_rule(struct walk *w);

/* chain.c: go on from a frame that the copy cannot get past, by the return addresses that the
 * kernel collected. `registers` are the sample's. w->frame stays the last frame that was
 * added. */
enum step chain_follow(struct walk *w, struct rule rule, const uint64_t *registers);
