/* Reading the tables in which HotSpot describes its own structures, and finding its code heaps. */
#include "base/scope.h"
#include "collect/providers/hotspot/hotspot.h"

#define ABSENT UINT64_MAX

enum {
    TABLE_BYTES_MAX = 128 << 10,
    COUNTERS_BYTES_MAX = 64 << 10,
    VAIN_LOOKS_MAX = 100,
};

const char *const hotspot_export_names[JVM_EXPORTS] = {
    [EXPORT_FIELDS] = "gHotSpotVMStructs",
    [EXPORT_FIELD_STRIDE] = "gHotSpotVMStructEntryArrayStride",
    [EXPORT_FIELD_TYPE] = "gHotSpotVMStructEntryTypeNameOffset",
    [EXPORT_FIELD_NAME] = "gHotSpotVMStructEntryFieldNameOffset",
    [EXPORT_FIELD_OFFSET] = "gHotSpotVMStructEntryOffsetOffset",
    [EXPORT_FIELD_ADDRESS] = "gHotSpotVMStructEntryAddressOffset",
    [EXPORT_TYPES] = "gHotSpotVMTypes",
    [EXPORT_TYPE_STRIDE] = "gHotSpotVMTypeEntryArrayStride",
    [EXPORT_TYPE_NAME] = "gHotSpotVMTypeEntryTypeNameOffset",
    [EXPORT_TYPE_SIZE] = "gHotSpotVMTypeEntrySizeOffset",
};

/* The versions that we know. The tables do not give encodings or the layouts of frames, so another
 * version could be misread even if it had every field. */
enum {
    JDK_17 = 1,
    JDK_21 = 2,
    JDK_25 = 4,
    ALL = JDK_17 | JDK_21 | JDK_25,
};

static unsigned version_bit(uint32_t version)
{
    switch (version) {
    case 17:
        return JDK_17;
    case 21:
        return JDK_21;
    case 25:
        return JDK_25;
    default:
        return 0;
    }
}

#define AT(member) offsetof(struct jvm_layout, member)

const struct wanted_field hotspot_wanted[] = {
    {"Abstract_VM_Version", "_vm_major_version", AT(major_version), ALL},
    {"CodeCache", "_heaps", AT(code_heaps), ALL},
    {"StubRoutines", "_call_stub_return_address", AT(call_stub_return), ALL},
    {"PerfMemory", "_start", AT(counters_start), ALL},
    {"PerfDataEntry", "", AT(counter_size), ALL},
    {"PerfDataEntry", "data_offset", AT(counter_value), ALL},
    {"JVMFlag", "flags", AT(flag_table), ALL},
    {"JVMFlag", "numFlags", AT(flag_count), ALL},
    {"JVMFlag", "", AT(flag_size), ALL},
    {"JVMFlag", "_name", AT(flag_name), ALL},
    {"JVMFlag", "_addr", AT(flag_value), ALL},
    {"JVMFlag", "_flags", AT(flag_attributes), ALL},
    {"GrowableArrayBase", "_len", AT(array_length), ALL},
    {"GrowableArray<int>", "_data", AT(array_data), ALL},
    {"CodeHeap", "_memory", AT(heap_memory), ALL},
    {"CodeHeap", "_segmap", AT(heap_segment_map), ALL},
    {"CodeHeap", "_log2_segment_size", AT(heap_segment_shift), ALL},
    {"VirtualSpace", "_low_boundary", AT(space_start), ALL},
    {"VirtualSpace", "_high_boundary", AT(space_end), ALL},
    {"HeapBlock", "", AT(block_size), ALL},
    {"HeapBlock::Header", "_used", AT(block_is_used), ALL},

    {"CodeBlob", "_name", AT(blob_name), ALL},
    {"CodeBlob", "_size", AT(blob_size), ALL},
    {"CodeBlob", "_frame_size", AT(blob_frame_size), ALL},
    {"CodeBlob", "_frame_complete_offset", AT(blob_frame_complete), ALL},
    {"CodeBlob", "_oop_maps", AT(blob_oop_maps), ALL},
    {"ImmutableOopMapSet", "_count", AT(oop_map_count), ALL},
    {"nmethod", "_compile_id", AT(nmethod_id), ALL},
    {"nmethod", "_state", AT(nmethod_state), ALL},
    {"nmethod", "_stub_offset", AT(nmethod_stubs), ALL},
    {"nmethod", "_scopes_pcs_offset", AT(nmethod_pcs), ALL},
    {"nmethod", "_orig_pc_offset", AT(nmethod_original_pc), ALL},
    {"PcDesc", "", AT(pc_size), ALL},
    {"PcDesc", "_pc_offset", AT(pc_offset), ALL},
    {"PcDesc", "_scope_decode_offset", AT(pc_scope), ALL},

    {"CodeBlob", "_code_begin", AT(blob_code), JDK_17 | JDK_21},
    {"CodeBlob", "_code_end", AT(blob_code_end), JDK_17 | JDK_21},
    {"CompiledMethod", "_method", AT(nmethod_method), JDK_17 | JDK_21},
    {"CompiledMethod", "_scopes_data_begin", AT(nmethod_scopes), JDK_17 | JDK_21},
    {"CompiledMethod", "_deopt_handler_begin", AT(nmethod_deopt_handler), JDK_17 | JDK_21},
    {"CompiledMethod", "_deopt_mh_handler_begin", AT(nmethod_handle_deopt_handler),
     JDK_17 | JDK_21},
    {"nmethod", "_metadata_offset", AT(nmethod_metadata), JDK_17 | JDK_21},
    {"nmethod", "_dependencies_offset", AT(nmethod_pcs_end), JDK_17 | JDK_21},

    {"CodeBlob", "_code_offset", AT(blob_code), JDK_25},
    {"CodeBlob", "_mutable_data", AT(blob_mutable_data), JDK_25},
    {"CodeBlob", "_relocation_size", AT(blob_relocation_size), JDK_25},
    {"CodeBlob", "_data_offset", AT(blob_data), JDK_25},
    {"nmethod", "_method", AT(nmethod_method), JDK_25},
    {"nmethod", "_immutable_data", AT(nmethod_immutable_data), JDK_25},
    {"nmethod", "_scopes_data_offset", AT(nmethod_scopes), JDK_25},
    {"nmethod", "_deopt_handler_offset", AT(nmethod_deopt_handler), JDK_25},
    {"nmethod", "_deopt_mh_handler_offset", AT(nmethod_handle_deopt_handler), JDK_25},

    {"Method", "_constMethod", AT(method_body), ALL},
    {"ConstMethod", "", AT(body_size), ALL},
    {"ConstMethod", "_constMethod_size", AT(body_words), ALL},
    {"ConstMethod", "_constants", AT(body_pool), ALL},
    {"ConstMethod", "_flags", AT(body_flags), JDK_17},
    {"ConstMethod", "_flags._flags", AT(body_flags), JDK_21 | JDK_25},
    {"ConstMethod", "_code_size", AT(body_code_size), ALL},
    {"ConstMethod", "_name_index", AT(body_name), ALL},
    {"ConstantPool", "", AT(pool_size), ALL},
    {"ConstantPool", "_length", AT(pool_length), ALL},
    {"ConstantPool", "_pool_holder", AT(pool_class), ALL},
    {"ConstantPool", "_source_file_name_index", AT(pool_source_file), ALL},
    {"Klass", "_name", AT(class_name), ALL},
    {"Symbol", "_length", AT(symbol_length), ALL},
    {"Symbol", "_body", AT(symbol_text), ALL},
    {NULL},
};

static uint64_t *slot_of(struct jvm *jvm, const struct wanted_field *entry)
{
    return (uint64_t *)((char *)&jvm->layout + entry->at);
}

static bool is_wanted_type(const char *type)
{
    for (const struct wanted_field *wanted = hotspot_wanted; wanted->type; wanted++)
        if (!strcmp(wanted->type, type))
            return true;
    return false;
}

static void take_entry(struct jvm *jvm, const char *type, const char *name, uint64_t value)
{
    for (const struct wanted_field *wanted = hotspot_wanted; wanted->type; wanted++)
        if (!strcmp(wanted->type, type) && !strcmp(wanted->name, name))
            *slot_of(jvm, wanted) = value;
}

/* Either table is an array that ends with an entry whose type has no name. `shape` holds the values
 * of the exported variables. */
static void read_table(struct jvm *jvm, const uint64_t *shape, bool has_fields, uint8_t *buffer)
{
    const uint64_t stride = shape[has_fields ? EXPORT_FIELD_STRIDE : EXPORT_TYPE_STRIDE];
    const uint64_t start = shape[has_fields ? EXPORT_FIELDS : EXPORT_TYPES];
    struct snapshot entry = {0};
    if (stride < 16 || stride > sizeof entry.bytes)
        return;
    const size_t size = hotspot_read(jvm, start, buffer, TABLE_BYTES_MAX);

    char type[32] = "", name[32];
    uint64_t last_type = 0;
    for (size_t at = 0; at + stride <= size; at += stride) {
        memcpy(entry.bytes, buffer + at, stride);
        const uint64_t type_at =
            hotspot_field(&entry, shape[has_fields ? EXPORT_FIELD_TYPE : EXPORT_TYPE_NAME], 8);
        if (!type_at)
            return;
        if (type_at != last_type)
            hotspot_read_string(jvm, type_at, type, sizeof type);
        last_type = type_at;

        if (!has_fields) {
            take_entry(jvm, type, "", hotspot_field(&entry, shape[EXPORT_TYPE_SIZE], 8));
        } else if (is_wanted_type(type)) {
            hotspot_read_string(jvm, hotspot_field(&entry, shape[EXPORT_FIELD_NAME], 8), name,
                                sizeof name);
            /* Only a static field has an address. */
            const uint64_t address = hotspot_field(&entry, shape[EXPORT_FIELD_ADDRESS], 8);
            take_entry(jvm, type, name,
                       address ?: hotspot_field(&entry, shape[EXPORT_FIELD_OFFSET], 8));
        }
    }
}

static void read_tables(struct jvm *jvm)
{
    uint64_t shape[JVM_EXPORTS];
    for (size_t i = 0; i < JVM_EXPORTS; i++)
        shape[i] = hotspot_read_word(jvm, jvm->exports[i]);
    for (const struct wanted_field *wanted = hotspot_wanted; wanted->type; wanted++)
        *slot_of(jvm, wanted) = ABSENT;

    scoped_free uint8_t *buffer = output_allocated(&jvm->collector->out, malloc(TABLE_BYTES_MAX));
    if (!buffer)
        return;
    read_table(jvm, shape, true, buffer);
    read_table(jvm, shape, false, buffer);
}

static bool has_all_needed(struct jvm *jvm)
{
    const unsigned version = version_bit(jvm->version);
    for (const struct wanted_field *wanted = hotspot_wanted; wanted->type; wanted++)
        if ((wanted->needed_by & version) && *slot_of(jvm, wanted) == ABSENT)
            return false;
    return version;
}

static bool find_code_heaps(struct jvm *jvm)
{
    const struct jvm_layout *l = &jvm->layout;
    struct snapshot array, heap;
    hotspot_read_snapshot(jvm, hotspot_read_word(jvm, l->code_heaps), &array);
    const uint64_t count = hotspot_field(&array, l->array_length, 4);
    if (!count || count > CODE_HEAPS_MAX)
        return false;

    for (size_t i = 0; i < count; i++) {
        const uint64_t element = hotspot_field(&array, l->array_data, 8) + 8 * i;
        hotspot_read_snapshot(jvm, hotspot_read_word(jvm, element), &heap);
        struct code_heap *found = &jvm->heaps[i];
        *found = (struct code_heap){{hotspot_field(&heap, l->heap_memory + l->space_start, 8),
                                     hotspot_field(&heap, l->heap_memory + l->space_end, 8)},
                                    hotspot_field(&heap, l->heap_segment_map + l->space_start, 8),
                                    hotspot_field(&heap, l->heap_segment_shift, 4)};
        if (found->range.start >= found->range.end || found->segment_shift > 16)
            return false;
    }
    jvm->heap_count = count;
    return true;
}

/* This is one of the counters that jstat shows, which -XX:-UsePerfData turns off. Each has a
 * header, then its name, and then its value. */
static void find_unload_counter(struct jvm *jvm)
{
    static const char name[] = "java.cls.unloadedClasses";
    const struct jvm_layout *l = &jvm->layout;
    const uint64_t start = hotspot_read_word(jvm, l->counters_start);
    scoped_free uint8_t *bytes = output_allocated(&jvm->collector->out, malloc(COUNTERS_BYTES_MAX));
    const size_t size = bytes && start ? hotspot_read(jvm, start, bytes, COUNTERS_BYTES_MAX) : 0;
    const uint8_t *found = size ? memmem(bytes, size, name, sizeof name) : NULL;
    if (!found)
        return;

    const uint64_t header = start + (found - bytes) - l->counter_size;
    const uint32_t offset = hotspot_read_word(jvm, header + l->counter_value);
    jvm->unload_counter = offset ? header + offset : 0;
    jvm->unload_count = hotspot_read_word(jvm, jvm->unload_counter);
}

/* The library's constructors fill in the tables. They are complete once the JVM has generated its
 * call stub, and by then it has also made its code heaps and counters. */
enum jvm_state hotspot_start(struct jvm *jvm)
{
    struct jvm_layout *l = &jvm->layout;
    uint64_t word;
    jvm->is_unreadable = !hotspot_read(jvm, jvm->exports[EXPORT_FIELDS], &word, sizeof word);
    if (jvm->is_unreadable)
        return JVM_STARTING;

    if (!l->call_stub_return || l->call_stub_return == ABSENT)
        read_tables(jvm);
    if (l->call_stub_return == ABSENT)
        return ++jvm->vain_looks < VAIN_LOOKS_MAX ? JVM_STARTING : JVM_UNSUPPORTED;
    jvm->call_stub_return = hotspot_read_word(jvm, l->call_stub_return);
    if (!jvm->call_stub_return)
        return JVM_STARTING;

    jvm->version = hotspot_read_word(jvm, l->major_version);
    if (!has_all_needed(jvm)) {
        read_tables(jvm);
        jvm->version = hotspot_read_word(jvm, l->major_version);
    }
    if (has_all_needed(jvm) && find_code_heaps(jvm)) {
        find_unload_counter(jvm);
        return JVM_RUNNING;
    }
    /* The process may have ended meanwhile. */
    jvm->is_unreadable = !hotspot_read(jvm, jvm->exports[EXPORT_FIELDS], &word, sizeof word);
    return jvm->is_unreadable ? JVM_STARTING : JVM_UNSUPPORTED;
}
