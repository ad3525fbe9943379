/* The frame provider for HotSpot, the Java virtual machine (JVM) of OpenJDK.
 *
 * Nothing is loaded into the JVM. A sample's registers and stack say which code each frame runs,
 * and what that code is we read from the process afterwards, and cache. HotSpot exports tables of
 * its own structures' layouts for debuggers, and these tell us where to look.
 *
 * HotSpot's terms:
 *
 *   code cache   the memory that holds all generated code, in one or more "code heaps"
 *   blob         one piece of that: the interpreter, some stubs, or an nmethod
 *   nmethod      a compiled method, or the wrapper that calls a native one
 *   bci          a bytecode index: a position in a method
 *   scope        a method and a bci in an nmethod, with the scope that it was inlined into
 *
 * We read later than the sample, and the JVM reuses the memory of code and of unloaded classes. So
 * all that is cached says when it was seen, and which samples it is known to describe. */
#pragma once

#include "agent/runtime/ranges.h"
#include "collect/collector.h"

/* The addresses of variables, the offsets of fields and the sizes of types, from HotSpot's tables.
 * layout.c gives HotSpot's name for each. */
struct jvm_layout {
    uint64_t major_version, code_heaps, call_stub_return, counters_start;
    uint64_t counter_size, counter_value;
    uint64_t flag_table, flag_count, flag_size, flag_name, flag_value, flag_attributes;
    uint64_t array_length, array_data;
    uint64_t heap_memory, heap_segment_map, heap_segment_shift, space_start, space_end;
    uint64_t block_size, block_is_used;
    uint64_t blob_name, blob_size, blob_code, blob_code_end, blob_frame_size, blob_frame_complete;
    uint64_t blob_data, blob_mutable_data, blob_relocation_size, blob_oop_maps, oop_map_count;
    uint64_t nmethod_method, nmethod_id, nmethod_state, nmethod_stubs, nmethod_metadata,
        nmethod_immutable_data;
    uint64_t nmethod_scopes, nmethod_pcs, nmethod_pcs_end;
    uint64_t nmethod_deopt_handler, nmethod_handle_deopt_handler, nmethod_original_pc;
    uint64_t pc_size, pc_offset, pc_scope;
    uint64_t method_body, body_size, body_words, body_pool, body_flags, body_code_size, body_name;
    uint64_t pool_size, pool_length, pool_class, pool_source_file, class_name;
    uint64_t symbol_length, symbol_text;
};

/* An entry of the tables, and the member of struct jvm_layout that takes its value. */
struct wanted_field {
    const char *type; /* NULL ends the list */
    const char *name; /* "" for the type's size */
    size_t at;
    unsigned needed_by; /* a bit for each version */
};

extern const struct wanted_field hotspot_wanted[];

/* The exported variables that describe the tables, in the order of hotspot_export_names. */
enum jvm_export {
    EXPORT_FIELDS,
    EXPORT_FIELD_STRIDE,
    EXPORT_FIELD_TYPE,
    EXPORT_FIELD_NAME,
    EXPORT_FIELD_OFFSET,
    EXPORT_FIELD_ADDRESS,
    EXPORT_TYPES,
    EXPORT_TYPE_STRIDE,
    EXPORT_TYPE_NAME,
    EXPORT_TYPE_SIZE,
    JVM_EXPORTS
};

extern const char *const hotspot_export_names[JVM_EXPORTS];

/* The last look at something in the process. Memory that was freed may look as it did before, so
 * the thing is known to have been in use only at the time of the sample. */
struct sighting {
    uint64_t sampled, read;
};

struct java_method {
    struct sighting seen;
    uint64_t since; /* it is not known to describe earlier samples */
    uint64_t code;  /* the address of its bytecodes */
    uint32_t code_size, first_line;
    const char *name, *file; /* in jvm.names */
    uint32_t line_count;     /* at least 1 */
    struct java_line {
        uint32_t bci, line;
        uint32_t frame; /* 0 until it is needed */
    } lines[];
};

enum blob_kind {
    BLOB_NMETHOD,
    BLOB_NATIVE_WRAPPER,
    BLOB_INTERPRETER,
    BLOB_ADAPTERS,      /* move arguments between the interpreter and compiled code */
    BLOB_DISPATCH,      /* passes a call on, as for a virtual method, and makes no frame */
    BLOB_CONTINUATIONS, /* moves a virtual thread's frames onto its carrier's stack */
    BLOB_UPCALL,        /* by which C calls Java through the foreign function interface */
    BLOB_STUBS,
};

/* An nmethod has a scope for the end of each call and for each safepoint. It may also have one for
 * the end of each other stretch of code: see flags.c. */
struct pc_scope {
    uint32_t offset; /* from the start of the code */
    uint32_t scope;  /* an offset in the nmethod's scopes, or 0 for none */
};

/* Stands for the scope of a loop that may have come from an inlined method. */
#define SCOPE_UNKNOWN UINT32_MAX

struct blob {
    struct sighting seen;
    uint64_t since; /* it is not known to describe earlier samples */
    /* It is another blob if any of this has changed. */
    struct blob_identity {
        uint64_t address, size, name, compilation;
    } identity;
    enum blob_kind kind;
    const char *name; /* in jvm.names */
    struct range code;
    uint32_t frame_size;     /* with the return address; 0 if it varies or there is no frame */
    uint32_t frame_complete; /* the offset in the code at which its prologue ends */
    struct map known;        /* what has been worked out about places in its code */

    /* The rest is for nmethods and native wrappers. */
    uint64_t method, metadata, scopes;
    uint64_t stubs; /* where the code ends that belongs to the method proper */
    /* To discard compiled code, the JVM replaces each return address in it by one of these, and
     * keeps the true one at `original_pc` in the frame. */
    uint64_t deopt_handlers[2];
    uint32_t original_pc;
    uint32_t pc_count;
    struct pc_scope *pcs;
    bool has_all_scopes, may_hide_loops; /* see flags.c */
};

enum jvm_state {
    JVM_STARTING, /* or not readable */
    JVM_RUNNING,
    JVM_UNSUPPORTED,
};

enum {
    CODE_HEAPS_MAX = 4
};

/* The follower of one process. */
struct jvm {
    struct follower follower;
    struct collector *collector;
    enum jvm_state state;
    uint64_t library; /* an address in the code of libjvm.so */
    uint64_t exports[JVM_EXPORTS];
    uint64_t looked; /* when the process was last asked whether it has started or unloaded */
    uint32_t vain_looks;
    bool is_unreadable, has_warned;

    uint32_t version;
    struct jvm_layout layout;
    struct code_heap {
        struct range range;
        uint64_t segment_map;
        uint32_t segment_shift;
    } heaps[CODE_HEAPS_MAX];
    size_t heap_count;
    uint64_t call_stub_return; /* where a Java method returns to if the JVM itself called it */
    bool loops_lack_safepoints;

    /* The JVM's counter of unloaded classes: its address or 0, its value, and when we saw that
     * change. */
    uint64_t unload_counter, unload_count, unloaded;

    /* The caches. They are emptied between samples, so pointers into them last for a sample. */
    struct intern names;
    struct map methods; /* by their addresses in the process */
    struct ranges blobs;
    VEC(struct java_method *) all_methods;
    VEC(struct blob *) all_blobs;
    VEC(uint32_t) scope_frames; /* for each scope a count, and then so many frames */
    struct map internal_frames; /* by name */
    struct map carrier_frames;  /* the set of the frames of Continuation.run() */
    uint32_t module, forgotten;
    size_t cached_bytes;

    /* Of the sample being handled. */
    uint64_t java_caller_sp; /* of the last frame that was found to have called a Java method */
    bool has_doubted;        /* something was passed over for being newer than the sample */
    bool has_counted_loss;
};

enum {
    LOST_JAVA_FRAMES
};

/* memory.c: reading the process. */

/* The first bytes of a structure. What could not be read, or lies further on, is 0. */
struct snapshot {
    uint8_t bytes[512];
};

size_t hotspot_read(const struct jvm *jvm, uint64_t address, void *out, size_t size);
/* 0 if it cannot be read. */
uint64_t hotspot_read_word(const struct jvm *jvm, uint64_t address);
/* Cut to fit, and "" if it cannot be read. */
void hotspot_read_string(const struct jvm *jvm, uint64_t address, char *out, size_t size);
bool hotspot_read_snapshot(const struct jvm *jvm, uint64_t address, struct snapshot *out);
/* An unsigned field of `size` bytes. */
uint64_t hotspot_field(const struct snapshot *snapshot, uint64_t offset, size_t size);

struct cursor;
/* A number in the encoding of scopes and line tables. */
uint32_t hotspot_take_number(const struct jvm *jvm, struct cursor *in);

/* For a look that is about to be taken. */
struct sighting hotspot_sighting(const struct jvm *jvm);
/* Whether something can be used for the sample without another look, if it is trusted for `grace`
 * nanoseconds while no class is unloaded. */
bool hotspot_is_recent(const struct jvm *jvm, struct sighting seen, uint64_t grace);
/* Whether the sample is no earlier than `since`. */
bool hotspot_covers_sample(struct jvm *jvm, uint64_t since);
/* Update jvm->is_unreadable and jvm->unloaded, and return the latter. The JVM counts a class before
 * it frees any of it, so whatever was read before this call has been the same since then. */
uint64_t hotspot_last_unloading(struct jvm *jvm);

/* layout.c */

/* Given jvm->exports, fill in the layout and the code heaps, if the JVM has got that far. */
enum jvm_state hotspot_start(struct jvm *jvm);

/* flags.c */

/* Once the JVM has started: read its flags and, if allowed, have it record every inlined call. */
void hotspot_prepare_flags(struct jvm *jvm, bool may_change);

/* methods.c */

/* NULL unless a method was at that address at the time of the sample. */
struct java_method *hotspot_method(struct jvm *jvm, uint64_t address);
/* The frame for a bci, or for no line in particular if that is negative. 0 when out of memory. */
uint32_t hotspot_method_frame(struct jvm *jvm, struct java_method *method, int32_t bci);
/* The frame for code that belongs to the method, or to any that was inlined into it. */
uint32_t hotspot_doubtful_frame(struct jvm *jvm, const struct java_method *method);
/* The frame for a piece of the JVM itself. `name` is in jvm->names. */
uint32_t hotspot_internal_frame(struct jvm *jvm, const char *name);

/* code_cache.c */

/* NULL if none is there. Without `must_be_fresh` it may have been replaced a moment ago. */
struct blob *hotspot_blob(struct jvm *jvm, uint64_t address, bool must_be_fresh);
void hotspot_free_blob(struct blob *blob);

/* The first place with a scope at or after an address in an nmethod, or NULL. */
const struct pc_scope *hotspot_next_scope(const struct blob *nmethod, uint64_t address);

/* The frames of a scope, innermost first; for scope 0, that of the nmethod's own method. NULL if
 * they cannot be read. They are valid until the next call. */
const uint32_t *hotspot_scope_frames(struct jvm *jvm, struct blob *nmethod, uint32_t scope,
                                     size_t *count);

/* The kinds of fact in blob.known. */
enum known_fact {
    KNOWN_SCOPE_FRAMES,
    KNOWN_PROGRESS,
    KNOWN_SCOPE_AHEAD,
    KNOWN_CALL_TARGET,
    KNOWN_SPILLED_BYTES,
};

/* `value` must not be 0. Returns it. */
uint64_t hotspot_remember(struct jvm *jvm, struct blob *blob, enum known_fact fact, uint32_t offset,
                          uint64_t value);

static inline bool hotspot_is_in_code_cache(const struct jvm *jvm, uint64_t address)
{
    for (size_t i = 0; i < jvm->heap_count; i++)
        if (address >= jvm->heaps[i].range.start && address < jvm->heaps[i].range.end)
            return true;
    return false;
}

/* instructions.c */

/* How much of its frame compiled code has on the stack at some instruction. */
enum frame_progress {
    FRAME_WHOLE,      /* as far as the instruction shows */
    FRAME_NONE,       /* at the start of a prologue or the end of an epilogue */
    FRAME_RECORD,     /* only the return address and the caller's FP */
    FRAME_FP_UNSAVED, /* it has its whole size, but the caller's FP is in its register */
};

enum frame_progress hotspot_frame_progress(struct jvm *jvm, struct blob *blob, uint64_t pc);

/* The scope of any code. If the nmethod has not recorded that, it is the next that the code is
 * likely to reach, 0 if the nmethod returns first, or SCOPE_UNKNOWN. */
uint32_t hotspot_scope_ahead(struct jvm *jvm, struct blob *nmethod, uint64_t address);

/* How far SP is below its usual place during a call that has no scope, or 0 if that is unknown. */
uint32_t hotspot_spilled_bytes(struct jvm *jvm, struct blob *nmethod, uint64_t return_address);

/* Whether the call that returns to an address in `caller` goes to `callee`. */
bool hotspot_calls_into(struct jvm *jvm, struct blob *caller, uint64_t return_address,
                        const struct blob *callee);

/* step.c: the hook. */
bool hotspot_step(struct follower *self, struct runtime_step *step);

extern const struct provider_ops hotspot_provider;
