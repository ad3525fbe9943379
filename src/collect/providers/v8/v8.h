/* The frame provider for V8, the JavaScript engine of Node. It asks nothing of the program: frames
 * come from the sample's copy of the stack, and their names from V8's heap, read from outside.
 *
 * V8's terms:
 *
 *   closure      a function as a JavaScript value (JSFunction). Every frame of JavaScript has one.
 *   shared info  what all closures of one function share (SharedFunctionInfo): its name and script
 *   bytecode     what the interpreter runs. Baseline code is a plain translation of it, and has
 *                frames of the same form. Both are "unoptimized".
 *   optimized    code from the compilers Maglev and TurboFan, which inline calls
 *   builtin      machine code in V8's own file, without call-frame rules: the interpreter, stubs,
 *                and functions such as Array.prototype.map
 *
 * The heap is read some milliseconds after the sample, when the garbage collector may have moved an
 * object and put another in its place. So no single address is trusted. A frame gets a name only
 *
 *   - if its code and its closure, which lie in different parts of the heap, lead to the same
 *     function, and the closure's address has not been seen to change hands since; or
 *   - if its code was seen to be that function's both before and after the sample.
 *
 * A program that compiles and drops script after script can put all the objects of each where
 * those of the last were. So more is asked of a function that "may be replaced", which is one from
 * eval(), or any in a process that has been seen to reuse the place of some bytecode: its script
 * must have been seen before the sample, and what leads to it must have been read after. */
#pragma once

#include "agent/runtime/ranges.h"
#include "collect/collector.h"
#include "os/clock.h"

/* Where one release of V8 keeps things. Offsets are in bytes from the start of an object. */
struct v8_release {
    int major, minor;
    uint8_t closure_shared;
    uint8_t shared_scope, shared_script, shared_id;
    bool scope_has_position_first; /* and its flags as a plain integer */
    uint8_t bytecode_constants;
    uint8_t code_data, code_positions, code_flags, code_size;
    uint8_t regexp_kind;
    /* Indices in optimized code's data. */
    uint8_t data_literals, data_shared, data_inlinings;
    bool positions_have_flags;   /* in the two low bits of each offset, in place of its sign */
    int8_t interpreter_feedback; /* from the frame pointer; 0 if it is not in the frame */
    int8_t baseline_feedback;
};

/* What an ELF file says about the V8 in it. The numbers of types depend on how it was built. */
struct v8_layout {
    const struct v8_release *release; /* NULL: its heap cannot be read */
    int32_t major, minor;
    int32_t shared_type, scope_type, script_type, bytecode_type, code_type;
    int32_t baseline_kind;
    struct range builtins; /* addresses in the file. It begins with one function that has rules. */
};

struct v8_script {
    uint32_t id;
    uint64_t name, source; /* where they were last seen */
    uint64_t since, checked_at;
    bool is_eval;
    const char *file;
    uint32_t length;
    int32_t line_offset;
    const uint32_t *line_starts; /* of all lines but the first */
    uint32_t line_start_count;
};

/* A line of a function, and its frame. */
struct v8_line {
    const struct v8_function *function;
    uint32_t line; /* 0 if unknown */
    uint32_t frame;
    uint32_t forgotten; /* frames.forgotten, when it got `frame` */
};

struct v8_function {
    struct v8_script *script; /* NULL for a builtin, or a function in C++ */
    uint32_t id;              /* within the script */
    const char *name;
    uint32_t first_line, first_column;
    struct v8_line any_line;

    uint64_t shared, checked_at;
    uint64_t data; /* the shared info's pointer to its bytecode or baseline code */
    uint64_t bytecode, bytecode_since;
    uint64_t bytecode_length, bytecode_constants; /* to know it again by */
};

enum v8_code_kind {
    V8_STUB,
    V8_REGEXP,
    V8_BASELINE,
    V8_OPTIMIZED,
};

/* A call that optimized code runs: its own function's, or an inlined one. */
struct v8_call {
    struct v8_line line;
    uint32_t offset; /* in the code, from which it holds */
    int32_t caller;  /* an index in `inlined_at`, or -1 */
};

/* Where a function's return address is on x86-64, while it has no frame. */
enum v8_return_place {
    V8_IN_FRAME,
    V8_AT_SP,
    V8_ABOVE_SP,
    V8_IN_R9,
    V8_IN_R10,
};

struct v8_frameless {
    uint32_t start, end;
    enum v8_return_place place;
};

struct v8_code {
    struct range range;
    enum v8_code_kind kind;
    uint64_t since, checked_at;
    uint64_t stream, object, data; /* V8's objects: see code.c */

    struct v8_function *function; /* this and the next five are of optimized code */
    uint64_t serial;              /* V8's number for the optimization */
    struct v8_call *positions, *inlined_at;
    uint32_t position_count, inlined_count;
    const struct v8_frameless *frameless;
    uint32_t frameless_count;
};

/* All that has been read from one process. A zeroed one, with the first three set, is empty. */
struct v8_heap {
    struct collector *collector;
    const struct v8_layout *layout;
    uint32_t pid;

    uint64_t now; /* not after any read that is still to come, and not before the sample */
    bool was_read, reuses_bytecode;

    struct map type_by_map, script_by_address, function_by_shared, function_by_bytecode;
    struct v8_closure *closures;
    struct ranges code;
    struct map searched_at; /* by chunk, for memory that holds no code of V8's heap */
    VEC(void *) blocks;     /* all that the above point to */
    size_t bytes;
};

enum {
    V8_TEXT_BYTES_MIN = 8 << 20, /* a file with less code has no V8 in it */
    V8_INTERPRETER_RETURNS = 16,
};

enum v8_loss {
    V8_LOST_CHANGED,
    V8_LOST_UNREADABLE,
};

struct v8_process {
    struct follower follower;
    uint64_t text; /* an address in the file that may hold V8 */
    bool is_bound; /* that file has been looked at */
    struct v8_layout layout;
    struct v8_heap heap;   /* its layout is NULL if the file has no V8 */
    uint64_t forked_at;    /* while heap.pid is the parent's */
    uint64_t last_sampled; /* in V8's code */
    bool has_counted_loss; /* of this sample */
    bool has_perf_map;

    /* Return addresses that have been seen to lie in the interpreter. */
    uint64_t interpreter_returns[V8_INTERPRETER_RETURNS];
    unsigned interpreter_return_count;
};

extern const struct provider_ops v8_provider;

/* A word of V8's is a pointer to an object plus one, or a small integer in its upper half. */
static inline bool v8_is_object(uint64_t word)
{
    return word % 8 == 1 && word >> 16 && !(word >> 52);
}

static inline int32_t v8_integer(uint64_t word)
{
    return (int32_t)(word >> 32);
}

/* layout.c: hooks of struct provider_ops. The table is a struct v8_layout. */

int v8_open_table(struct elf_file *file, void **table, size_t *bytes);
bool v8_describe(const void *table, uint64_t address, struct place *place);
bool v8_is_internal(const struct module *module, const struct place *place);
/* NULL for a release whose layout is not known. */
const struct v8_release *v8_find_release(int major, int minor);

/* heap.c */

static inline uint64_t v8_sample_time(const struct v8_heap *heap)
{
    return heap->collector->out.time;
}

/* `function` may be NULL, here and in the next. */
static inline bool v8_may_be_replaced(const struct v8_heap *heap,
                                      const struct v8_function *function)
{
    return heap->reuses_bytecode || (function && function->script && function->script->is_eval);
}

/* Whether something that was last seen at that time may be used although it cannot be read now, as
 * for the last samples of a process that has ended. */
static inline bool v8_is_recent(const struct v8_heap *heap, const struct v8_function *function,
                                uint64_t checked_at)
{
    const uint64_t grace = v8_may_be_replaced(heap, function) ? 0 : 50 * NS_PER_MS;
    return checked_at + grace >= v8_sample_time(heap);
}

/* Zeroed memory that lasts until v8_heap_clear(). NULL fails the output. */
void *v8_allocate(struct v8_heap *heap, size_t size);
void v8_remember(struct v8_heap *heap, struct map *map, uint64_t key, const void *value);
void v8_heap_clear(struct v8_heap *heap);

bool v8_read(struct v8_heap *heap, uint64_t address, void *out, size_t size);
/* The same from an offset in an object. False too if the word is no pointer to one. */
bool v8_read_field(struct v8_heap *heap, uint64_t object, size_t offset, void *out, size_t size);
/* The word at that offset, or 0. */
uint64_t v8_field(struct v8_heap *heap, uint64_t object, size_t offset);
/* The type of the objects whose first word is `map`, or -1. */
int v8_type_of_map(struct v8_heap *heap, uint64_t map);

/* A string's length in UTF-16 units, or -1 if it is no string. */
int32_t v8_string_length(struct v8_heap *heap, uint64_t string);
bool v8_string_read(struct v8_heap *heap, uint64_t string, uint32_t from, uint32_t count,
                    uint16_t *out);
/* As UTF-8, cut to fit. `out` is "" for another kind of value, such as undefined. False if the word
 * points at a string that cannot be read, or at no object at all. */
bool v8_string_text(struct v8_heap *heap, uint64_t string, char *out, size_t size);

/* functions.c. Each returns NULL if it finds no function. */

/* What is at the address now, or was recently if it cannot be read. */
struct v8_function *v8_function_of_shared(struct v8_heap *heap, uint64_t shared);
struct v8_function *v8_function_of_closure(struct v8_heap *heap, uint64_t closure);
/* Only if the bytecode was that function's before the sample, and still is. */
struct v8_function *v8_function_of_bytecode(struct v8_heap *heap, uint64_t bytecode);

/* `function` may be NULL. */
bool v8_function_has_bytecode(struct v8_heap *heap, struct v8_function *function,
                              uint64_t bytecode);
/* Two records may stand for one function, since its shared info can move. Either may be NULL. */
bool v8_is_same_function(const struct v8_function *a, const struct v8_function *b);
/* The line of an offset in the source, counted from 1; or 0. */
uint32_t v8_line_of(const struct v8_script *script, uint32_t position);

/* code.c */

/* The code that is at the address now, or was recently if it cannot be read. NULL if none. */
struct v8_code *v8_code_at(struct v8_heap *heap, uint64_t address);
/* The innermost call that optimized code runs at an address, or NULL if it does not say. */
struct v8_call *v8_call_at(const struct v8_code *code, uint64_t address);
enum v8_return_place v8_return_place_at(const struct v8_code *code, uint64_t address);

/* frames.c */

/* The `step` hook, for a process whose layout is known. */
bool v8_step(struct v8_process *v8, struct runtime_step *step);

/* provider.c */

/* Call it before reading the heap for a frame that may be V8's. False if the frame is to be left to
 * the process's perf map or jitdump. */
bool v8_begin_frame(struct v8_process *v8);
