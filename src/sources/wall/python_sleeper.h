/* Copying the Python frames of a thread that is asleep, from outside: see agent/python/copy.h.
 * Threads: the sampler thread. */
#pragma once

#include "sources/wall/monitor.h"

struct python_reader;

/* Write a copy of up to PYTHON_COPY_MAX bytes, and return its size; or 0 if none can be made. It is
 * sound only if the thread has not run meanwhile. *reader is NULL at first, and is for free(). */
size_t python_sleeper_copy(struct python_reader **reader, struct watched_thread *watch, void *out);
