/* Streams for the functions that write a report to a FILE. In libownperf. */
#ifndef OWNPERF_OUTPUT_H
#define OWNPERF_OUTPUT_H

#include <ownperf/base.h>
#include <stdint.h>
#include <stdio.h>

enum {
    OWNPERF_OUTPUT_PRIVATE = 1, /* a new file gets mode 0600 */
    /* Write into the file itself, so that it can be watched as it grows. It is emptied, or kept if
     * it is new, only once something is written. */
    OWNPERF_OUTPUT_IN_PLACE = 2,
};

struct ownperf_output;

/* Open a file as ownperf_profile_save() does: an existing one is replaced only once the new one is
 * whole, and keeps its mode and owner. A read-only one gives -EACCES, also to root. A pipe, a
 * device or the caller's standard output is written in place. Write to *stream, but do not close
 * it. */
OWNPERF_API int ownperf_output_open(const char *path, uint64_t flags,
                                    struct ownperf_output **output, FILE **stream);

/* Close the stream. If `keep` is not 0, put the file in its place, and fail if any write did.
 * Otherwise throw away all that was not written in place, which cannot fail. */
OWNPERF_API int ownperf_output_close(struct ownperf_output *output, int keep);

/* As open_memstream(), but if memory runs out, ferror() and fclose() say so. Close it with
 * fclose(), and then free *text either way. */
OWNPERF_API int ownperf_output_open_memory(char **text, size_t *size, FILE **stream);

#endif
