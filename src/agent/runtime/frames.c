/* The one function behind the inline stack of interpreted frames in <ownperf/runtime.h>. */
#include <ownperf/runtime.h>

/* Not inline, since a function that makes no call may keep its locals below the stack pointer,
 * where no sample copies them. */
struct ownperf_frames *ownperf_frames_begin(void *storage, uint32_t capacity, const void *caller)
{
    struct ownperf_frames *frames = storage;
    frames->mark = 0;
    frames->caller = caller;
    frames->at = (struct ownperf_frame *)(frames + 1);
    frames->depth = 0;
    frames->capacity = capacity;
    frames->mark = (uintptr_t)frames ^ OWNPERF_FRAMES_MARK;
    return frames;
}
