/* The memory of a made-up JVM, and a stand-in system that reads it.
 *
 * Its structures are laid out quite unlike HotSpot's, and its tables say so. Work.main() is
 * interpreted and calls Work.outer(), which is compiled and has Work.inner() inlined. */
#pragma once

#include <sys/param.h>

#include "collect/providers/hotspot/hotspot.h"
#include "support/check.h"

enum {
    IMAGE_ADDRESS = 0x1000000,
    LAUNCHER = 0x2000000, /* native code that has called Work.main() */
    JAVA_STACK = 0x3000000,
    BLOCK_BYTES = 512,
    NMETHOD_FRAME = 48,
    CALL_IN_INNER = 32, /* offsets in the nmethod's code */
    CALL_IN_OUTER = 48,
};

enum {
    MAIN,
    OUTER,
    INNER,
    IMAGE_METHODS
};
enum {
    INTERPRETER_BLOCK,
    STUBS_BLOCK,
    ADAPTERS_BLOCK,
    NMETHOD_BLOCK,
    IMAGE_BLOCKS
};

struct image_symbol {
    uint16_t length;
    char text[30];
};

struct image_method {
    uint64_t body_address;
    struct image_body {
        uint64_t pool;
        uint16_t words, unused, flags, code_size, name, padding[3];
    } body;
    uint8_t code[8], lines[16];
    struct image_pool {
        uint64_t holder;
        uint32_t length, source_file;
    } pool;
    uint64_t constants[3], class_name;
    struct image_symbol symbols[3];
};

struct image_blob {
    uint64_t name, size, code_start, code_end, frame_words, frame_complete;
    uint64_t method, id, state, stubs, original_pc, deopt_handler;
    uint64_t metadata_at, scopes_at, pcs_at, pcs_end, mutable_data, relocation_size, immutable_data;
    uint64_t oop_maps, oop_map_count;
    char name_text[24];
    uint8_t code[128];
    uint64_t metadata[2];
    struct pc_scope pcs[3];
    uint8_t scopes[16];
};

static struct image {
    uint64_t exports[JVM_EXPORTS];
    uint64_t version, heaps_address, call_stub_return, counters_address;
    uint64_t heap_count, heaps_data, heap_address;
    uint64_t heap_start, heap_end, segment_map_address, segment_shift;
    struct image_counter {
        uint32_t value_at;
        char name[28];
        uint64_t value;
    } unloaded;
    uint8_t segment_map[4 * IMAGE_BLOCKS];
    struct image_method methods[IMAGE_METHODS];
    union image_block {
        struct {
            uint64_t is_used;
            struct image_blob blob;
        };
        uint8_t bytes[BLOCK_BYTES];
    } blocks[IMAGE_BLOCKS];
    struct image_entry {
        uint64_t type, name, offset, address;
    } fields[80], types[12];
    char strings[2560];
} image;

static uint64_t image_now;
static bool image_is_gone;

static inline uint64_t address_of(const void *in_image)
{
    return IMAGE_ADDRESS + ((const char *)in_image - (const char *)&image);
}

static inline uint64_t code_of(int block)
{
    return address_of(image.blocks[block].blob.code);
}

static inline void set_symbol(struct image_symbol *symbol, const char *text)
{
    symbol->length = strlen(text);
    memcpy(symbol->text, text, symbol->length);
}

/* Its lines are 300 from bci 0, and 301 from bci 4. */
static inline void set_method(int index, const char *name)
{
    struct image_method *m = &image.methods[index];
    const uint8_t bias = image.version >= 20;
    const size_t size = sizeof m->body + sizeof m->code + sizeof m->lines;
    *m = (struct image_method){
        address_of(&m->body),
        {address_of(&m->pool), size / 8, 0, 1, sizeof m->code, 1},
        .lines = {0xff, bias, 216 + bias, 6 + bias, 4 << 3 | 1},
        .pool = {address_of(&m->class_name), 3, 2},
        .constants = {0, address_of(&m->symbols[0]), address_of(&m->symbols[1])},
        .class_name = address_of(&m->symbols[2])};
    set_symbol(&m->symbols[0], name);
    set_symbol(&m->symbols[1], "Work.java");
    set_symbol(&m->symbols[2], "Work");
}

/* JDK 25 has offsets where the others have addresses. */
static inline uint64_t part_of(const struct image_blob *blob, const void *part)
{
    return address_of(part) - (image.version == 25 ? address_of(blob) : 0);
}

static inline struct image_blob *set_blob(int block, const char *name)
{
    struct image_blob *b = &image.blocks[block].blob;
    image.blocks[block].is_used = 1;
    *b = (struct image_blob){address_of(b->name_text), sizeof *b, part_of(b, b->code),
                             part_of(b, b->code + sizeof b->code)};
    strcpy(b->name_text, name);
    for (int i = 0; i < 4; i++)
        image.segment_map[4 * block + i] = i > 0;
    return b;
}

static inline void set_nmethod(uint32_t id, int method, int inlined)
{
    struct image_blob *b = set_blob(NMETHOD_BLOCK, "nmethod");
    b->frame_words = NMETHOD_FRAME / 8;
    b->frame_complete = 8;
    b->method = b->metadata[0] = address_of(&image.methods[method]);
    b->metadata[1] = address_of(&image.methods[inlined]);
    b->id = id;
    b->oop_maps = address_of(&b->oop_map_count);
    b->oop_map_count = 2;
    b->stubs = offsetof(struct image_blob, code) + 96;
    b->deopt_handler = part_of(b, b->code + 100);
    b->metadata_at = b->relocation_size = offsetof(struct image_blob, metadata);
    b->mutable_data = b->immutable_data = address_of(b);
    b->scopes_at = part_of(b, b->scopes);
    b->pcs_at = offsetof(struct image_blob, pcs);
    b->pcs_end = offsetof(struct image_blob, scopes);

    static const uint8_t scopes[] = {0, 0, 1, 1, 1, 2, 5};
    for (size_t i = 0; i < sizeof scopes; i++)
        b->scopes[i] = scopes[i] + (image.version >= 20);
    b->pcs[0] = (struct pc_scope){UINT32_MAX, 0};
    b->pcs[1] = (struct pc_scope){CALL_IN_INNER, 4};
    b->pcs[2] = (struct pc_scope){CALL_IN_OUTER, 1};
}

static inline struct jvm_layout image_layout(void)
{
#define IN(type, member) offsetof(struct image_##type, member)
    // clang-format off
    return (struct jvm_layout){
        address_of(&image.version), address_of(&image.heaps_address),
        address_of(&image.call_stub_return), address_of(&image.counters_address),
        .counter_size = IN(counter, name), .array_data = 8,
        .heap_segment_map = 16, .heap_segment_shift = 24, .space_end = 8, .block_size = 8,
        .blob_size = IN(blob, size), .blob_code = IN(blob, code_start),
        .blob_code_end = IN(blob, code_end), .blob_data = IN(blob, code_end),
        .blob_frame_size = IN(blob, frame_words), .blob_frame_complete = IN(blob, frame_complete),
        .blob_mutable_data = IN(blob, mutable_data),
        .blob_relocation_size = IN(blob, relocation_size),
        .blob_oop_maps = IN(blob, oop_maps),
        .nmethod_method = IN(blob, method), .nmethod_id = IN(blob, id),
        .nmethod_state = IN(blob, state), .nmethod_stubs = IN(blob, stubs),
        .nmethod_metadata = IN(blob, metadata_at), .nmethod_scopes = IN(blob, scopes_at),
        .nmethod_immutable_data = IN(blob, immutable_data),
        .nmethod_pcs = IN(blob, pcs_at), .nmethod_pcs_end = IN(blob, pcs_end),
        .nmethod_deopt_handler = IN(blob, deopt_handler),
        .nmethod_handle_deopt_handler = IN(blob, deopt_handler),
        .nmethod_original_pc = IN(blob, original_pc),
        .pc_size = 8, .pc_scope = 4,
        .body_size = sizeof(struct image_body), .body_words = IN(body, words),
        .body_flags = IN(body, flags), .body_code_size = IN(body, code_size),
        .body_name = IN(body, name),
        .pool_size = sizeof(struct image_pool), .pool_length = IN(pool, length),
        .pool_source_file = IN(pool, source_file), .symbol_text = IN(symbol, text)};
    // clang-format on
#undef IN
}

static inline void set_tables(void)
{
    const struct jvm_layout layout = image_layout();
    struct image_entry *field = image.fields, *type = image.types;
    char *text = image.strings;
    for (const struct wanted_field *wanted = hotspot_wanted; wanted->type; wanted++) {
        const uint64_t value = *(const uint64_t *)((const char *)&layout + wanted->at);
        char *name = stpcpy(text, wanted->type) + 1;
        *(*wanted->name ? field++ : type++) = (struct image_entry){
            address_of(text), address_of(name), value, value >= IMAGE_ADDRESS ? value : 0};
        text = stpcpy(name, wanted->name) + 1;
    }
    CHECK(field < image.types && text < image.strings + sizeof image.strings);

    const uint64_t stride = sizeof *field;
    const uint64_t exports[JVM_EXPORTS] = {address_of(image.fields), stride, 0, 8, 16, 24,
                                           address_of(image.types),  stride, 0, 16};
    memcpy(image.exports, exports, sizeof exports);
}

static inline void image_build(uint32_t version)
{
    image = (struct image){
        .version = version,
        address_of(&image.heap_count),
        code_of(STUBS_BLOCK) + 16,
        address_of(&image.unloaded),
        .heap_count = 1,
        address_of(&image.heap_address),
        address_of(&image.heap_start),
        .heap_start = address_of(image.blocks),
        address_of(image.blocks + IMAGE_BLOCKS),
        address_of(image.segment_map),
        7,
        .unloaded = {offsetof(struct image_counter, value), "java.cls.unloadedClasses"}};
    image_is_gone = false;
    set_tables();
    set_method(MAIN, "main");
    set_method(OUTER, "outer");
    set_method(INNER, "inner");
    set_blob(INTERPRETER_BLOCK, "Interpreter");
    set_blob(STUBS_BLOCK, "StubRoutines");
    set_blob(ADAPTERS_BLOCK, "I2C/C2I adapters");
    set_nmethod(1, OUTER, INNER);
}

static inline size_t image_read(const struct system *self, uint32_t tid, uint64_t address,
                                void *out, size_t size)
{
    const uint64_t offset = address - IMAGE_ADDRESS;
    (void)self, (void)tid;
    if (image_is_gone || offset >= sizeof image)
        return 0;
    size = MIN(size, sizeof image - offset);
    memcpy(out, (const char *)&image + offset, size);
    return size;
}

static inline uint64_t image_time(const struct system *self)
{
    (void)self;
    return image_now;
}

static const struct system image_system = {.now = image_time, .read_memory = image_read};

/* As if the process had mapped a libjvm.so with the image's exports. */
static inline struct jvm *image_follow(struct collector *c, struct process *process)
{
    tasks_map_code(&c->tasks, process, NULL,
                   &(struct code){LAUNCHER, LAUNCHER + 0x1000, .path = "/made-up/libjvm.so"});
    struct jvm *jvm =
        (struct jvm *)provider_follower(providers_find(c, &hotspot_provider), process);
    CHECK(jvm);
    for (size_t i = 0; i < JVM_EXPORTS; i++)
        jvm->exports[i] = address_of(&image.exports[i]);
    return jvm;
}

struct java_sample {
    uint64_t registers[REGISTER_COUNT];
    uint64_t words[32];
};

enum {
    INNERMOST_RETURN = NMETHOD_FRAME / 8 - 1, /* indexes of `words` */
    INTERPRETED_FP = 24,
    CALL_STUB_FP = 28,
};

/* The nmethod runs at an offset in its code, and has called itself. */
static inline struct java_sample image_sample(uint32_t offset)
{
    struct java_sample s = {
        {[REGISTER_SP] = JAVA_STACK, [REGISTER_PC] = code_of(NMETHOD_BLOCK) + offset}};
    s.words[INNERMOST_RETURN] = code_of(NMETHOD_BLOCK) + CALL_IN_OUTER;
    s.words[2 * NMETHOD_FRAME / 8 - 2] = JAVA_STACK + 8 * INTERPRETED_FP;
    s.words[2 * NMETHOD_FRAME / 8 - 1] = code_of(INTERPRETER_BLOCK) + 8;

    uint64_t *fp = &s.words[INTERPRETED_FP];
    fp[HAS_LINK_REGISTER ? -9 : -8] = address_of(image.methods[MAIN].code + 5);
    fp[-3] = address_of(&image.methods[MAIN]);
    fp[-2] = JAVA_STACK + 2 * NMETHOD_FRAME;
    fp[-1] = JAVA_STACK + 8 * (INTERPRETED_FP + 2);
    fp[0] = JAVA_STACK + 8 * CALL_STUB_FP;
    fp[1] = image.call_stub_return;
    s.words[CALL_STUB_FP + 1] = LAUNCHER + 8;
    return s;
}

static inline void image_take_sample(struct collector *c, struct process *process,
                                     const struct java_sample *s)
{
    collector_sample(c, &(struct capture){tasks_thread(&c->tasks, process, process->pid),
                                          1,
                                          s->registers,
                                          {JAVA_STACK, (const void *)s->words, sizeof s->words}});
}
