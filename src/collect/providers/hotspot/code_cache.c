/* Finding the blob that holds an address, and the methods that an nmethod runs there. */
#include <sys/param.h>

#include "base/cursor.h"
#include "base/scope.h"
#include "base/search.h"
#include "collect/providers/hotspot/hotspot.h"
#include "os/clock.h"

#define BLOB_GRACE (100 * NS_PER_MS)
/* An nmethod that was seen this shortly before a sample may still have been running then. */
#define REPLACEMENT_DOUBT NS_PER_S

enum {
    SEGMENT_IS_FREE = 0xff,
    SEGMENT_MAP_WINDOW = 1024,
    SEGMENT_MAP_READS_MAX = 64,
    FRAME_WORDS_MAX = 1 << 20,
    PCS_BYTES_MAX = 4 << 20,
    INLINING_DEPTH_MAX = 256,
};

uint64_t hotspot_remember(struct jvm *jvm, struct blob *blob, enum known_fact fact, uint32_t offset,
                          uint64_t value)
{
    output_failed(&jvm->collector->out, map_put(&blob->known, map_pair(fact, offset), value));
    jvm->cached_bytes += 3 * sizeof(struct map_slot);
    return value;
}

/* Blobs. */

/* A code heap is a row of blocks, each a header and a blob. It has a map with a byte for each
 * "segment" of 64 or 128 bytes, which says how many segments to go back towards the start of the
 * block. Returns that start, or 0. */
static uint64_t find_block(const struct jvm *jvm, uint64_t address)
{
    const struct code_heap *heap = jvm->heaps;
    while (address < heap->range.start || address >= heap->range.end)
        if (++heap == jvm->heaps + jvm->heap_count)
            return 0;

    uint64_t segment = (address - heap->range.start) >> heap->segment_shift;
    for (int i = 0; i < SEGMENT_MAP_READS_MAX; i++) {
        uint8_t window[SEGMENT_MAP_WINDOW];
        const size_t size = MIN(segment + 1, sizeof window);
        const uint64_t first = segment + 1 - size;
        if (hotspot_read(jvm, heap->segment_map + first, window, size) != size)
            return 0;
        while (segment >= first) {
            const uint8_t distance = window[segment - first];
            if (distance == SEGMENT_IS_FREE || distance > segment)
                return 0;
            if (!distance)
                return heap->range.start + (segment << heap->segment_shift);
            segment -= distance;
        }
    }
    return 0;
}

/* The header of a block, and that of its blob. */
struct headers {
    const struct jvm *jvm;
    uint64_t blob;
    struct snapshot bytes;
};

static uint64_t blob_field(const struct headers *h, uint64_t offset, size_t size)
{
    return hotspot_field(&h->bytes, h->jvm->layout.block_size + offset, size);
}

/* False if the block is free. */
static bool read_headers(const struct jvm *jvm, uint64_t block, struct headers *h)
{
    h->jvm = jvm;
    h->blob = block + jvm->layout.block_size;
    return block && hotspot_read_snapshot(jvm, block, &h->bytes) &&
           hotspot_field(&h->bytes, jvm->layout.block_is_used, 1) == 1;
}

static bool is_compiled(enum blob_kind kind)
{
    return kind == BLOB_NMETHOD || kind == BLOB_NATIVE_WRAPPER;
}

static struct blob_identity identity_of(const struct headers *h, enum blob_kind kind)
{
    const struct jvm_layout *l = &h->jvm->layout;
    return (struct blob_identity){h->blob, blob_field(h, l->blob_size, 4),
                                  blob_field(h, l->blob_name, 8),
                                  is_compiled(kind) ? blob_field(h, l->nmethod_id, 4) : 0};
}

static bool describes(const struct headers *h, const struct blob *blob)
{
    const struct blob_identity now = identity_of(h, blob->kind);
    return memcmp(&now, &blob->identity, sizeof now) == 0;
}

static enum blob_kind kind_of(const char *name)
{
    static const struct {
        const char *part;
        enum blob_kind kind;
    } kinds[] = {
        {"native nmethod", BLOB_NATIVE_WRAPPER},
        {"Interpreter", BLOB_INTERPRETER},
        {" adapters", BLOB_ADAPTERS},
        {"vtable chunks", BLOB_DISPATCH},
        {"InlineCacheBuffer", BLOB_DISPATCH},
        {"native signature handlers", BLOB_DISPATCH},
        {"(continuation", BLOB_CONTINUATIONS},
        {"upcall_stub", BLOB_UPCALL},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (strstr(name, kinds[i].part))
            return kinds[i].kind;
    return strcmp(name, "nmethod") ? BLOB_STUBS : BLOB_NMETHOD;
}

/* Up to JDK 21 a blob has pointers to its parts. In JDK 25 it has their offsets. */
static uint64_t part_of_blob(const struct headers *h, uint64_t field)
{
    return h->jvm->version < 25 ? blob_field(h, field, 8) : h->blob + blob_field(h, field, 4);
}

/* The places are in order, between two that only mark the ends. */
static bool read_pcs(struct jvm *jvm, struct blob *blob, struct range where)
{
    const struct jvm_layout *l = &jvm->layout;
    struct output *out = &jvm->collector->out;
    const uint64_t size = where.end - where.start;
    if (size > PCS_BYTES_MAX || l->pc_size < 8 || l->pc_size > size ||
        MAX(l->pc_offset, l->pc_scope) > l->pc_size - 4)
        return false;
    scoped_free uint8_t *bytes = output_allocated(out, malloc(size));
    blob->pcs = output_allocated(out, malloc(size / l->pc_size * sizeof *blob->pcs));
    if (!bytes || !blob->pcs || hotspot_read(jvm, where.start, bytes, size) != size)
        return false;

    for (uint64_t at = 0; at + l->pc_size <= size; at += l->pc_size) {
        struct pc_scope *pc = &blob->pcs[blob->pc_count];
        memcpy(&pc->offset, bytes + at + l->pc_offset, sizeof pc->offset);
        memcpy(&pc->scope, bytes + at + l->pc_scope, sizeof pc->scope);
        blob->pc_count += pc->scope && pc->offset <= blob->code.end - blob->code.start;
    }
    return true;
}

/* JDK 25 keeps an nmethod's tables outside the code cache, in a mutable and an immutable part. */
static bool read_nmethod(struct jvm *jvm, const struct headers *h, struct blob *blob)
{
    const struct jvm_layout *l = &jvm->layout;
    blob->method = blob_field(h, l->nmethod_method, 8);
    blob->stubs = blob->code.end;
    if (blob->kind == BLOB_NATIVE_WRAPPER)
        return true;
    /* A compiler's stack has addresses in the nmethod that it is still filling in. */
    if ((int8_t)blob_field(h, l->nmethod_state, 1) < 0)
        return false;
    blob->stubs = h->blob + blob_field(h, l->nmethod_stubs, 4);
    blob->original_pc = blob_field(h, l->nmethod_original_pc, 4);
    blob->deopt_handlers[0] = part_of_blob(h, l->nmethod_deopt_handler);
    blob->deopt_handlers[1] = part_of_blob(h, l->nmethod_handle_deopt_handler);

    const uint64_t pcs = blob_field(h, l->nmethod_pcs, 4);
    if (jvm->version < 25) {
        blob->metadata = h->blob + blob_field(h, l->nmethod_metadata, 4);
        blob->scopes = blob_field(h, l->nmethod_scopes, 8);
        const uint64_t end = h->blob + blob_field(h, l->nmethod_pcs_end, 4);
        return read_pcs(jvm, blob, (struct range){h->blob + pcs, end});
    }
    const uint64_t immutable = blob_field(h, l->nmethod_immutable_data, 8);
    blob->metadata =
        blob_field(h, l->blob_mutable_data, 8) + blob_field(h, l->blob_relocation_size, 4);
    blob->scopes = immutable + blob_field(h, l->nmethod_scopes, 4);
    return read_pcs(jvm, blob, (struct range){immutable + pcs, blob->scopes});
}

/* Each call and safepoint has both a scope and an "oop map", which tells the garbage collector
 * where the references are. Any further scopes are for other code. */
static bool has_all_scopes(const struct headers *h, const struct blob *nmethod)
{
    const struct jvm_layout *l = &h->jvm->layout;
    const uint64_t maps = blob_field(h, l->blob_oop_maps, 8);
    const uint32_t map_count = maps ? hotspot_read_word(h->jvm, maps + l->oop_map_count) : 0;
    return nmethod->pc_count > map_count;
}

/* False unless its code holds the address. */
static bool read_blob(struct jvm *jvm, const struct headers *h, uint64_t address, struct blob *blob)
{
    const struct jvm_layout *l = &jvm->layout;
    char name[64];
    hotspot_read_string(jvm, blob_field(h, l->blob_name, 8), name, sizeof name);
    blob->name = output_allocated(&jvm->collector->out, (void *)intern(&jvm->names, name));
    blob->kind = kind_of(name);
    blob->identity = identity_of(h, blob->kind);
    blob->code.start = part_of_blob(h, l->blob_code);
    blob->code.end = part_of_blob(h, jvm->version < 25 ? l->blob_code_end : l->blob_data);
    if (!blob->name || !*name || blob->code.start < h->blob ||
        blob->code.end - h->blob > blob->identity.size)
        return false;
    if (address < blob->code.start || address >= blob->code.end)
        return false;

    /* Either is negative where it does not apply. */
    const uint64_t words = blob_field(h, l->blob_frame_size, 4);
    blob->frame_size = words <= FRAME_WORDS_MAX ? 8 * words : 0;
    blob->frame_complete = (int16_t)blob_field(h, l->blob_frame_complete, 2);
    if (is_compiled(blob->kind) && !read_nmethod(jvm, h, blob))
        return false;
    if (blob->kind == BLOB_NMETHOD) {
        blob->has_all_scopes = has_all_scopes(h, blob);
        blob->may_hide_loops = jvm->loops_lack_safepoints && !blob->has_all_scopes;
    }
    return true;
}

void hotspot_free_blob(struct blob *blob)
{
    map_free(&blob->known);
    free(blob->pcs);
    free(blob);
}

/* Remove the cached blobs that overlap a new one. Returns when a compiled one among them was last
 * seen, or 0. */
static uint64_t evict(struct jvm *jvm, struct range code)
{
    uint64_t seen = 0;
    struct blob *old;
    while ((old = (struct blob *)ranges_find(&jvm->blobs, code.start, code.end).value)) {
        seen = is_compiled(old->kind) ? MAX(seen, old->seen.read) : seen;
        ranges_remove(&jvm->blobs, old->code.start);
    }
    return seen;
}

static struct blob *add_blob(struct jvm *jvm, uint64_t address)
{
    struct output *out = &jvm->collector->out;
    struct headers h;
    if (!read_headers(jvm, find_block(jvm, address), &h))
        return NULL;

    struct blob *blob = output_allocated(out, calloc(1, sizeof *blob));
    if (!blob)
        return NULL;
    if (!read_blob(jvm, &h, address, blob) || output_failed(out, vec_push(&jvm->all_blobs, blob))) {
        hotspot_free_blob(blob);
        return NULL;
    }
    jvm->cached_bytes += sizeof *blob + blob->pc_count * sizeof *blob->pcs;

    const uint64_t replaced = evict(jvm, blob->code);
    if (replaced && replaced + REPLACEMENT_DOUBT >= out->time)
        blob->since = collector_now(jvm->collector);
    if (!ranges_add(&jvm->blobs, blob->code, (uintptr_t)blob))
        output_failed(out, fail_memory());
    return blob;
}

static bool is_still_there(const struct jvm *jvm, const struct blob *blob)
{
    struct headers h;
    return read_headers(jvm, blob->identity.address - jvm->layout.block_size, &h) &&
           describes(&h, blob);
}

struct blob *hotspot_blob(struct jvm *jvm, uint64_t address, bool must_be_fresh)
{
    struct blob *blob = (struct blob *)ranges_find(&jvm->blobs, address, address + 1).value;
    if (blob && blob->kind == BLOB_INTERPRETER)
        return blob;

    if (!blob || !hotspot_is_recent(jvm, blob->seen, must_be_fresh ? 0 : BLOB_GRACE)) {
        const struct sighting now = hotspot_sighting(jvm);
        if (!blob || !is_still_there(jvm, blob)) {
            /* If nothing is there any more, the cached one was there last. */
            if (!(blob = add_blob(jvm, address) ?: blob))
                return NULL;
            /* Unloading frees code at once, so other code may have come and gone. */
            const uint64_t unloaded = is_compiled(blob->kind) ? hotspot_last_unloading(jvm) : 0;
            blob->since = MAX(blob->since, unloaded);
        }
        blob->seen = now;
    }
    return hotspot_covers_sample(jvm, blob->since) ? blob : NULL;
}

/* Scopes. */

const struct pc_scope *hotspot_next_scope(const struct blob *nmethod, uint64_t address)
{
    const uint64_t offset = address - nmethod->code.start;
    const size_t index = count_leading(i, nmethod->pc_count, nmethod->pcs[i].offset < offset);
    return index < nmethod->pc_count ? &nmethod->pcs[index] : NULL;
}

static bool add_scope_frame(struct jvm *jvm, uint64_t address, int32_t bci)
{
    struct java_method *method = hotspot_method(jvm, address);
    const uint32_t frame = method ? hotspot_method_frame(jvm, method, bci) : 0;
    return frame && !output_failed(&jvm->collector->out, vec_push(&jvm->scope_frames, frame));
}

static bool add_doubtful_frame(struct jvm *jvm, uint64_t address)
{
    const struct java_method *method = hotspot_method(jvm, address);
    const uint32_t frame = method ? hotspot_doubtful_frame(jvm, method) : 0;
    return frame && !output_failed(&jvm->collector->out, vec_push(&jvm->scope_frames, frame));
}

/* A scope begins with the offset of the one around it, its method's place in the nmethod's metadata
 * and its bci. The last two are stored plus one. */
static bool add_scope_frames(struct jvm *jvm, const struct blob *nmethod, uint32_t scope)
{
    if (scope == SCOPE_UNKNOWN && !add_doubtful_frame(jvm, nmethod->method))
        return false;
    if (!scope || scope == SCOPE_UNKNOWN)
        return add_scope_frame(jvm, nmethod->method, -1);

    uint64_t method = 0;
    for (int depth = 0; scope && depth < INLINING_DEPTH_MAX; depth++) {
        uint8_t bytes[15];
        struct cursor in =
            cursor_over(bytes, hotspot_read(jvm, nmethod->scopes + scope, bytes, sizeof bytes));
        scope = hotspot_take_number(jvm, &in);
        const uint64_t index = hotspot_take_number(jvm, &in);
        const uint32_t bci = hotspot_take_number(jvm, &in);
        method = hotspot_read_word(jvm, nmethod->metadata + 8 * (index - 1));
        /* The entry of a method has the bci -1. */
        if (in.overrun || !index || !add_scope_frame(jvm, method, bci ? (int32_t)(bci - 1) : 0))
            return false;
    }
    return !scope && method == nmethod->method;
}

const uint32_t *hotspot_scope_frames(struct jvm *jvm, struct blob *nmethod, uint32_t scope,
                                     size_t *count)
{
    /* This is the index of the first frame, which follows the count. */
    uint64_t first = map_get(&nmethod->known, map_pair(KNOWN_SCOPE_FRAMES, scope));
    if (!first) {
        if (output_failed(&jvm->collector->out, vec_push(&jvm->scope_frames, 0)))
            return NULL;
        first = jvm->scope_frames.count;
        const bool has_read_scopes = scope && scope != SCOPE_UNKNOWN;
        if (!add_scope_frames(jvm, nmethod, scope) ||
            (has_read_scopes && !is_still_there(jvm, nmethod))) {
            jvm->has_doubted = true;
            jvm->scope_frames.count = first - 1;
            return NULL;
        }
        jvm->scope_frames.at[first - 1] = jvm->scope_frames.count - first;
        jvm->cached_bytes += (jvm->scope_frames.count - first) * sizeof(uint32_t);
        hotspot_remember(jvm, nmethod, KNOWN_SCOPE_FRAMES, scope, first);
    }
    *count = jvm->scope_frames.at[first - 1];
    return jvm->scope_frames.at + first;
}
