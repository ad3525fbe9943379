#include "sources/wall/python_sleeper.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/clock.h"

/* Each read is a system call, which costs much the same for a word as for a block of this size. */
enum {
    BLOCK_BYTES = 1024,
    BLOCKS = 64,
};

struct python_reader {
    struct python_walk walk;
    uint8_t *out;
    uint64_t sent[PYTHON_SENT_SLOTS];
    uint32_t tid;
    uint64_t numbers[BLOCKS]; /* of the blocks that have been read for this copy, or 0 */
    uint8_t blocks[BLOCKS][BLOCK_BYTES];
};

static bool python_read(struct python_reader *r, uint64_t address, void *out, uint32_t size)
{
    for (size_t part; size; address += part, out = (uint8_t *)out + part, size -= part) {
        uint64_t number = address / BLOCK_BYTES, slot = number % BLOCKS;
        if (number && r->numbers[slot] != number) {
            size_t got = probe_memory(r->tid, number * BLOCK_BYTES, r->blocks[slot], BLOCK_BYTES);
            r->numbers[slot] = got == BLOCK_BYTES ? number : 0;
        }
        if (!number || r->numbers[slot] != number)
            return false;
        part = MIN(size, BLOCK_BYTES - address % BLOCK_BYTES);
        memcpy(out, &r->blocks[slot][address % BLOCK_BYTES], part);
    }
    return true;
}

#include "agent/python/walk.h"

/* glibc keeps a thread's list of robust mutexes within what its pthread_t points to. */
static uint64_t find_anchor(uint32_t tid)
{
    void *list = NULL;
    size_t size;
    syscall(SYS_get_robust_list, tid, &list, &size);
    return (uintptr_t)list;
}

size_t python_sleeper_copy(struct python_reader **reader, struct watched_thread *watch, void *out)
{
    if (!*reader)
        *reader = calloc(1, sizeof **reader);
    struct python_reader *r = *reader;
    uint64_t anchor = find_anchor(watch->probe.tid);
    if (!r || !anchor)
        return 0;
    r->out = out;
    r->tid = watch->probe.tid;
    memset(r->numbers, 0, sizeof r->numbers);

    python_begin(r, &watch->process->python, anchor, clock_now(), 0);
    if (!python_try_thread(r, watch->python_thread)) {
        python_begin_search(r);
        for (int i = 0; i < PYTHON_STEPS_MAX && python_search_step(r); i++)
            continue;
        watch->python_thread = r->walk.frame ? r->walk.thread : 0;
    }
    return python_walk_all(r);
}
