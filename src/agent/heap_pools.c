/* The calls by which a program reports its own pools. They pass on to libownperf-heap, if that is
 * loaded, by tail calls, so that the stack begins at the program's function. */
#include <ownperf/heap.h>

#include "agent/channel/heap_messages.h"

#pragma weak ownperf_private_heap_allocated
#pragma weak ownperf_private_heap_freed

void ownperf_heap_allocated(const void *block, size_t size)
{
    if (ownperf_private_heap_allocated)
        ownperf_private_heap_allocated(block, size);
}

void ownperf_heap_freed(const void *block)
{
    if (ownperf_private_heap_freed)
        ownperf_private_heap_freed(block);
}
