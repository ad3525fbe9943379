/* Reading a JVM's memory, and judging whether what is there now was there at the sample's time. */
#include "base/cursor.h"
#include "collect/code_reader.h"
#include "collect/providers/hotspot/hotspot.h"

size_t hotspot_read(const struct jvm *jvm, uint64_t address, void *out, size_t size)
{
    return code_reader_read_process(jvm->follower.process, address, out, size);
}

uint64_t hotspot_read_word(const struct jvm *jvm, uint64_t address)
{
    uint64_t word;
    return hotspot_read(jvm, address, &word, sizeof word) == sizeof word ? word : 0;
}

void hotspot_read_string(const struct jvm *jvm, uint64_t address, char *out, size_t size)
{
    out[hotspot_read(jvm, address, out, size - 1)] = '\0';
}

bool hotspot_read_snapshot(const struct jvm *jvm, uint64_t address, struct snapshot *out)
{
    size_t size = address % 4 ? 0 : hotspot_read(jvm, address, out->bytes, sizeof out->bytes);
    memset(out->bytes + size, 0, sizeof out->bytes - size);
    return size;
}

uint64_t hotspot_field(const struct snapshot *snapshot, uint64_t offset, size_t size)
{
    uint64_t value = 0;
    if (offset <= sizeof snapshot->bytes - size)
        memcpy(&value, snapshot->bytes + offset, size);
    return value;
}

/* HotSpot calls this UNSIGNED5. Each of up to five bytes counts 64 times as much as the one before,
 * and one below 192 is the last. Since JDK 20 each is stored plus one, so that none is 0. */
uint32_t hotspot_take_number(const struct jvm *jvm, struct cursor *in)
{
    const uint32_t bias = jvm->version >= 20;
    uint32_t value = 0;
    for (int i = 0; i < 5; i++) {
        const uint32_t byte = cursor_read(in, uint8_t);
        value += (byte - bias) << 6 * i;
        if (byte < 192)
            break;
    }
    return value;
}

struct sighting hotspot_sighting(const struct jvm *jvm)
{
    return (struct sighting){jvm->collector->out.time, collector_now(jvm->collector)};
}

bool hotspot_is_recent(const struct jvm *jvm, struct sighting seen, uint64_t grace)
{
    const uint64_t sampled = jvm->collector->out.time;
    return seen.read >= sampled || (seen.read + grace >= sampled && seen.sampled >= jvm->unloaded);
}

uint64_t hotspot_last_unloading(struct jvm *jvm)
{
    /* Without the counter, any variable shows whether the process is still there. */
    uint64_t count;
    const uint64_t address = jvm->unload_counter ?: jvm->layout.code_heaps;
    jvm->is_unreadable = hotspot_read(jvm, address, &count, sizeof count) != sizeof count;
    if (!jvm->is_unreadable && jvm->unload_counter && count != jvm->unload_count) {
        jvm->unload_count = count;
        jvm->unloaded = collector_now(jvm->collector);
    }
    return jvm->unloaded;
}

bool hotspot_covers_sample(struct jvm *jvm, uint64_t since)
{
    const bool covers = since <= jvm->collector->out.time;
    jvm->has_doubted |= !covers;
    return covers;
}
