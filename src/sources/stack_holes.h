/* The kernel copies a stack only up to the first page that has never been touched, such as one in
 * the middle of a large local array. We call that a hole. Reading such a page maps the shared page
 * of zeros there, which costs the program no memory, and later copies go past it.
 *
 * All the samples that are already in the rings have the hole too, and it hides any further holes.
 * So the rings are looked at often while threads are new, and a stack is read well above and below
 * the hole. A process's other threads tend to have the same hole, so their
 * stacks are then read too, if possible before they get to work.
 *
 * The read waits for the program's mmap lock, which a preempted thread can hold for longer than a
 * ring lasts. So it is kept for processes that have shown holes, and rationed. */
#pragma once

#include "collect/collector.h"

/* A zeroed one is ready. */
struct stack_holes {
    unsigned refusals;         /* of reads, in a row */
    bool has_sleepers_to_read; /* perhaps */
    uint64_t rest_until;       /* when the reads so far will have been paid for */
    uint64_t watched_since;    /* the last birth of a thread, or stack that ended at a hole */
};

/* For the sample that was just unwound. */
void stack_holes_fill(struct stack_holes *holes, const struct collector *c,
                      const struct capture *capture);

void stack_holes_see_birth(struct stack_holes *holes, const struct collector *c,
                           const struct thread *thread);

/* Returns how many nanoseconds may go by before the next pass. */
uint64_t stack_holes_end_pass(struct stack_holes *holes, struct collector *c);
