/* Writing Prometheus's text format, version 0.0.4. A family is all the series of one name, and a
 * series is one line: a name, labels and a value. */
#pragma once

#include <ownperf/counters.h>
#include <stdio.h>

/* A malloc'ed copy of any bytes that can stand between a label's quotes. NULL when out of memory.
 * Different bytes may give the same, and a series may be written only once: so tell series apart by
 * the result. */
char *exposition_escape(const char *bytes);

/* Begin a family, named ownperf_NAME. */
void exposition_family(FILE *out, const char *name, const char *type, const char *help);

/* A series of ownperf_NAME. The format gives its labels, without the braces; it may be "". */
__attribute__((format(printf, 4, 5))) void
exposition_count(FILE *out, const char *name, uint64_t count, const char *labels, ...);
__attribute__((format(printf, 4, 5))) void
exposition_seconds(FILE *out, const char *name, uint64_t nanoseconds, const char *labels, ...);

/* A family of one series without labels. */
void exposition_lone_count(FILE *out, const char *name, const char *type, const char *help,
                           uint64_t count);
void exposition_lone_seconds(FILE *out, const char *name, const char *help, uint64_t nanoseconds);

/* The calling process's CPU time and memory. */
void exposition_process_cost(FILE *out);

/* Flush, and fail if anything could not be written. */
int exposition_end(FILE *out);
