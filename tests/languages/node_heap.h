/* A process whose memory is a small, composed heap of V8's, for a test and a fuzz target. */
#pragma once

#include "collect/providers/v8/v8.h"
#include "support/check.h"

/* Addresses. The heap ends with a page of machine code. */
enum {
    HEAP_START = 0x100000,
    HEAP_CODE = HEAP_START + 0x1000,
    HEAP_END = HEAP_CODE + 0x1000,
    INTERPRETER = HEAP_END + 0x10, /* in code that is none of the heap's */
    OPTIMIZED_START = HEAP_CODE + 32,
    FRAME_SP = 0x10000,
    FRAME_FP = FRAME_SP + 48,
};

enum {
    TYPE_LATIN1_STRING = 8,
    TYPE_SHARED = 200,
    TYPE_SCOPE,
    TYPE_SCRIPT,
    TYPE_BYTECODE,
    TYPE_CODE,
    TYPE_OTHER,
    KIND_BASELINE = 10,
};

#define INTEGER(value) ((uint64_t)(value) << 32)
#define OBJECT(type, ...) put_object(type, (const uint64_t[16]){0, __VA_ARGS__})

static struct {
    const struct v8_release *release;
    uint8_t bytes[HEAP_END - HEAP_START];
    size_t used;
    uint64_t now;
    bool has_ended;
} memory;

static inline const struct v8_release *release_numbered(unsigned number)
{
    static const int versions[][2] = {{11, 3}, {12, 4}, {13, 6}, {14, 6}};
    return v8_find_release(versions[number % 4][0], versions[number % 4][1]);
}

static inline void set_field(uint64_t object, size_t offset, uint64_t word)
{
    memcpy(memory.bytes + (object - 1 - HEAP_START) + offset, &word, sizeof word);
}

static inline uint64_t put_bytes(const void *bytes, size_t size)
{
    const uint64_t object = HEAP_START + memory.used + 1;
    CHECK(memory.used + size <= HEAP_CODE - HEAP_START);
    memcpy(memory.bytes + memory.used, bytes, size);
    memory.used += (size + 7) / 8 * 8;
    return object;
}

/* The heap begins with the map of all maps, and a map for each type. */
static inline uint64_t map_of(int type)
{
    return HEAP_START + 1 + 16 * (type == TYPE_LATIN1_STRING ? 1 : 2 + type - TYPE_SHARED);
}

static inline void begin_heap(const struct v8_release *release)
{
    memset(&memory, 0, sizeof memory);
    memory.release = release;
    put_bytes((uint64_t[]){HEAP_START + 1, 0}, 16);
    put_bytes((uint64_t[]){HEAP_START + 1, INTEGER(TYPE_LATIN1_STRING)}, 16);
    for (int type = TYPE_SHARED; type <= TYPE_OTHER; type++)
        put_bytes((uint64_t[]){HEAP_START + 1, INTEGER(type)}, 16);
}

static inline uint64_t put_object(int type, const uint64_t words[16])
{
    const uint64_t object = put_bytes(words, 16 * sizeof *words);
    set_field(object, 0, map_of(type));
    return object;
}

/* A string, or an array of bytes. */
static inline uint64_t put_sized(int type, const void *bytes, size_t size)
{
    const uint64_t object = put_bytes((uint64_t[]){map_of(type), INTEGER(size)}, 16);
    put_bytes(bytes, size);
    return object;
}

static inline uint64_t put_string(const char *text)
{
    return put_sized(TYPE_LATIN1_STRING, text, strlen(text));
}

/* With a NULL name it comes from eval(). */
static inline uint64_t put_script(const char *name, int id)
{
    const uint64_t source = put_string("one\r\ntwo\nthree\n");
    return OBJECT(TYPE_SCRIPT, source, name ? put_string(name) : 0, [8] = INTEGER(id));
}

struct js_function {
    uint64_t closure, shared, bytecode, name;
};

static inline struct js_function put_function(uint64_t script, const char *name, int id)
{
    const struct v8_release *r = memory.release;
    const uint64_t has_name = 3 << 12, start = INTEGER(5), end = INTEGER(8);
    const uint64_t text = put_string(name);
    const uint64_t scope = r->scope_has_position_first
                               ? OBJECT(TYPE_SCOPE, has_name, 0, 0, start, end, text)
                               : OBJECT(TYPE_SCOPE, INTEGER(has_name), 0, 0, text, 0, start, end);
    struct js_function f = {.bytecode = OBJECT(TYPE_BYTECODE, INTEGER(100 + id)), .name = text};
    f.shared = OBJECT(TYPE_SHARED, f.bytecode);
    set_field(f.shared, r->shared_scope, scope);
    set_field(f.shared, r->shared_script, script);
    set_field(f.shared, r->shared_id - 4, INTEGER(id));
    f.closure = OBJECT(TYPE_OTHER, 0);
    set_field(f.closure, r->closure_shared, f.shared);
    return f;
}

/* 64 bytes at OPTIMIZED_START, of which those from 16 to 32 are of an inlined call. */
static inline void put_optimized(struct js_function outer, struct js_function inlined)
{
    const struct v8_release *r = memory.release;
    const uint8_t step = r->positions_have_flags ? 16 << 2 : 16 << 1;
    const uint8_t positions[] = {0,    40,                            /* in the third line */
                                 step, 0x80, 0x80, 0x80, 0x80, 0x10,  /* into the call */
                                 step, 0xff, 0xff, 0xff, 0xff, 0x0f}; /* and out of it */
    const uint64_t data = OBJECT(TYPE_OTHER, INTEGER(10));
    set_field(data, 16 + 8 * r->data_literals, OBJECT(TYPE_OTHER, INTEGER(1), inlined.shared));
    set_field(data, 16 + 8 * r->data_shared, outer.shared);
    set_field(data, 16 + 8 * r->data_inlinings, put_sized(TYPE_OTHER, (uint64_t[]){20, 0}, 16));

    const uint64_t code = OBJECT(TYPE_CODE, [4] = HEAP_CODE + 1, OPTIMIZED_START);
    set_field(code, r->code_data, data);
    set_field(code, r->code_positions, put_sized(TYPE_OTHER, positions, sizeof positions));
    set_field(code, r->code_flags, KIND_BASELINE + 2);
    set_field(code, r->code_size, 64);
    set_field(HEAP_CODE + 1, 0, map_of(TYPE_OTHER));
    set_field(HEAP_CODE + 1, 8, code);
}

/* The words from FRAME_SP to the end of a frame, which is the outermost. */
struct js_frame {
    uint64_t feedback, bytecode_offset, bytecode, argument_count, closure, context, fp, pc;
};

static inline struct js_frame frame_of(struct js_function f)
{
    return (struct js_frame){0, INTEGER(70), f.bytecode, 1, f.closure, map_of(TYPE_OTHER)};
}

static inline size_t read_heap(const struct system *self, uint32_t tid, uint64_t address, void *out,
                               size_t size)
{
    (void)self, (void)tid;
    if (memory.has_ended || address < HEAP_START || address >= HEAP_END)
        return 0;
    size = size < HEAP_END - address ? size : HEAP_END - address;
    memcpy(out, memory.bytes + (address - HEAP_START), size);
    return size;
}

static inline uint64_t heap_time(const struct system *self)
{
    (void)self;
    return memory.now;
}

static const struct system heap_system = {.now = heap_time, .read_memory = read_heap};

/* As if the process had mapped a file with this release of V8. */
static inline void follow_heap(struct process *process)
{
    struct collector *c = process->collector;
    struct v8_process *v8 =
        (struct v8_process *)provider_follow(providers_find(c, &v8_provider), process);
    CHECK(v8);
    v8->is_bound = true;
    v8->layout = (struct v8_layout){memory.release, .shared_type = TYPE_SHARED,
                                    TYPE_SCOPE,     TYPE_SCRIPT,
                                    TYPE_BYTECODE,  TYPE_CODE,
                                    KIND_BASELINE};
    v8->heap = (struct v8_heap){c, &v8->layout, process->pid};
    const struct code code = {HEAP_CODE, HEAP_END + 0x1000, .path = "//anon"};
    CHECK_EQ(code_map_add(&process->code, &code, 0), 0);
}

static inline void sample_heap(struct process *process, uint64_t time, uint64_t pc,
                               const void *stack, size_t size)
{
    struct collector *c = process->collector;
    const uint64_t registers[REGISTER_COUNT] = {
        [REGISTER_SP] = FRAME_SP, [REGISTER_FP] = FRAME_FP, [REGISTER_PC] = pc};
    collector_set_time(c, time);
    collector_sample(c, &(struct capture){tasks_thread(&c->tasks, process, process->pid),
                                          NS_PER_MS,
                                          registers,
                                          {FRAME_SP, stack, size}});
}
