/* What makes the paced engine of the timer engine: no timer runs, and the sampler thread pokes. */
#pragma once

#include "sources/timer/engine.h"

/* For a program with the preloaded sampler. */
void paced_poke_preloaded(struct engine *self, uint32_t pid, uint32_t tid);

/* For one that has let us attach through this socket. */
void paced_poke_attached(int socket, uint32_t tid);

/* The CPU time that a sample stands for, from the reading of its thread's clock that it carries. */
uint64_t paced_weight(const struct timer_engine *timer, struct thread *thread, uint32_t clock);
