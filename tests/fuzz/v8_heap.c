/* V8's heap, which changes between samples, and the stacks that point into it. */
#include <sys/param.h>

#include "fuzz/collecting.h"
#include "languages/node_heap.h"

enum {
    STORE = 'm', /* an offset in the heap, and bytes */
    SAMPLE = 's',
    END = 'e', /* of the process */
};

/* The first part's tag picks the release. */
static bool run(struct cursor input)
{
    struct part p;
    if (!next_part(&input, &p))
        return false;
    begin_heap(release_numbered(p.tag));
    struct collecting c = collecting_begin();
    c.collector->system = &heap_system;
    follow_heap(c.process);

    for (uint64_t time = clock_now(); next_part(&input, &p); time += NS_PER_MS) {
        memory.now = time + 2 * NS_PER_MS;
        memory.has_ended |= p.tag == END;
        if (p.tag == STORE) {
            const size_t at = take_value(&p.bytes, uint16_t) % sizeof memory.bytes;
            cursor_copy(&p.bytes, memory.bytes + at,
                        MIN(cursor_left(&p.bytes), sizeof memory.bytes - at));
        } else if (p.tag == SAMPLE) {
            const uint64_t pc = take_value(&p.bytes, uint64_t);
            sample_heap(c.process, time, pc, p.bytes.at, cursor_left(&p.bytes));
        }
    }
    const bool named = collecting_has_function(&c, "outer") && collecting_has_function(&c, "inner");
    collecting_end(&c);
    return named;
}

static void seed_memory(size_t at, size_t size)
{
    SEED_PART(STORE, uint16_t, at);
    seed_more(memory.bytes + at, size);
}

static void seed_frame(uint64_t pc, struct js_function function)
{
    const struct js_frame frame = frame_of(function);
    seed_sample(SAMPLE, pc);
    seed_more(&frame, sizeof frame);
}

static void sow(void)
{
    /* On x86-64: a prologue, and an epilogue that drops its arguments. */
    static const char code[] = "\x55\x48\x89\xe5\x90\x48\x8b\xe5\x5d\x41\x5a\x41\x52\xc3";
    for (unsigned i = 0; i < 4; i++) {
        begin_heap(release_numbered(i));
        const uint64_t script = put_script("file:///a%20b.mjs", 1);
        const struct js_function outer = put_function(script, "outer", 1);
        const struct js_function inner = put_function(script, "inner", 2);
        put_optimized(outer, inner);
        memcpy(memory.bytes + (OPTIMIZED_START - HEAP_START), code, sizeof code);

        seed_part(i, "", 0);
        seed_memory(0, memory.used);
        seed_memory(HEAP_CODE - HEAP_START, 96);
        seed_frame(OPTIMIZED_START + 20, outer);
        seed_frame(INTERPRETER, inner);
        seed_frame(INTERPRETER, outer);
        seed_frame(OPTIMIZED_START + 11, outer);
        seed_part(END, "", 0);
        seed_frame(OPTIMIZED_START + 1, outer);
        seed_end();
    }
}

const struct fuzz_target fuzz_target = {NULL, sow, run, 2000};
