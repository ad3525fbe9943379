/* Rereading: taking the outer frames that a sample's copy lacks from the thread's memory, a moment
 * after the sample. It is the last resort for a stack that nothing else can finish. */
#pragma once

#include <stdint.h>

struct capture;
struct collector;
struct rereads;

/* c->unwound is the walk of this capture, and is not complete. Call the first at once, since every
 * microsecond counts. Call the second if the stack is still not complete after all else was tried.
 * It completes it if the thread's memory showed the rest. */
void reread_begin(struct collector *collector, const struct capture *capture);
void reread_finish(struct collector *collector, const struct capture *capture);

/* Call these only if collector->rereads is set. The first follows each sample that may be reread.
 * The second returns how many nanoseconds may pass before the next pass. */
void reread_see_sample(struct collector *collector, uint32_t tid);
uint64_t reread_next_pass(const struct collector *collector);

void rereads_free(struct rereads *rereads);
