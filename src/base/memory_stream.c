#include "base/memory_stream.h"

#include <ownperf/output.h>

#include "base/error.h"

int ownperf_output_open_memory(char **text, size_t *size, FILE **stream)
{
    *stream = memory_stream_open(text, size);
    return *stream ? 0 : fail_memory();
}
