/* The perf engine inside the program that it samples, whose descriptors it takes. */
#pragma once

#include "collect/engine.h"

/* Whether one for each thread on each CPU is a small part of those that the program may have. */
bool perf_spares_descriptors(const struct engine_request *request);

/* Whether it got them for all threads. */
bool perf_engine_is_whole(const struct engine *engine);

/* Its `forsake`. */
void perf_forsake(struct engine *self);
