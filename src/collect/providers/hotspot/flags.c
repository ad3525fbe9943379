/* The JVM's -XX flags, which decide how much its compilers record about inlined calls.
 *
 * By default they record a scope only at calls and safepoints, and with the serial and parallel
 * collectors a counted loop has neither. Nothing then says which inlined method it came from.
 *
 * DebugNonSafepoints makes them record a scope for all code, and changes nothing in the code
 * itself. Each compilation reads it once as it begins, so it may change at any time; the JVM does
 * the same for any agent that watches compilations. In a JVM that we have started we set it, by
 * writing its one byte. Unlike an option or a variable, that leaves no trace in the program's
 * arguments, environment or output. */
#include <fcntl.h>
#include <sys/param.h>

#include "base/scope.h"
#include "collect/providers/hotspot/hotspot.h"

#define RECORDS_ALL_SCOPES "DebugNonSafepoints"
#define LOOPS_HAVE_SAFEPOINTS "UseCountedLoopSafepoints"

enum {
    FLAG_TABLE_BYTES_MAX = 256 << 10,
    ORIGIN_MASK = 15, /* of a flag's attributes: who has set it, or 0 if nobody has */
};

struct flag {
    uint64_t name, value; /* their addresses; 0 if the JVM has no such flag */
    bool is_default;
};

struct known_flags {
    struct flag records_all_scopes, loops_have_safepoints;
};

static struct known_flags find_flags(struct jvm *jvm)
{
    const struct jvm_layout *l = &jvm->layout;
    struct known_flags found = {0};
    struct snapshot entry = {0};
    if (!l->flag_size || l->flag_size > sizeof entry.bytes)
        return found;
    scoped_free uint8_t *table =
        output_allocated(&jvm->collector->out, malloc(FLAG_TABLE_BYTES_MAX));
    if (!table)
        return found;
    const uint64_t count =
        MIN(hotspot_read_word(jvm, l->flag_count), FLAG_TABLE_BYTES_MAX / l->flag_size);
    const size_t size =
        hotspot_read(jvm, hotspot_read_word(jvm, l->flag_table), table, count * l->flag_size);

    for (size_t at = 0; at + l->flag_size <= size; at += l->flag_size) {
        memcpy(entry.bytes, table + at, l->flag_size);
        const struct flag flag = {hotspot_field(&entry, l->flag_name, 8),
                                  hotspot_field(&entry, l->flag_value, 8),
                                  !(hotspot_field(&entry, l->flag_attributes, 4) & ORIGIN_MASK)};
        char name[32];
        hotspot_read_string(jvm, flag.name, name, sizeof name);
        if (!strcmp(name, RECORDS_ALL_SCOPES))
            found.records_all_scopes = flag;
        else if (!strcmp(name, LOOPS_HAVE_SAFEPOINTS))
            found.loops_have_safepoints = flag;
    }
    return found;
}

/* The descriptor stays with the memory that it was opened on. So once it has shown the flag's name,
 * the write cannot reach another program, even after an exec. If it fails, the JVM is like one that
 * was running already. */
static bool record_all_scopes(const struct jvm *jvm, struct flag flag)
{
    char path[PROC_PATH_MAX], name[sizeof RECORDS_ALL_SCOPES];
    if (!SYSTEM_ASK(jvm->collector->system, path, jvm->follower.process->pid, "mem", path))
        return false;
    scoped_fd int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0 || pread(fd, name, sizeof name, (off_t)flag.name) != sizeof name ||
        memcmp(name, RECORDS_ALL_SCOPES, sizeof name) != 0)
        return false;
    return pwrite(fd, &(uint8_t){1}, 1, (off_t)flag.value) == 1;
}

void hotspot_prepare_flags(struct jvm *jvm, bool may_change)
{
    const struct known_flags flags = find_flags(jvm);
    if (may_change && flags.records_all_scopes.is_default)
        record_all_scopes(jvm, flags.records_all_scopes);

    uint8_t value;
    jvm->loops_lack_safepoints =
        hotspot_read(jvm, flags.loops_have_safepoints.value, &value, sizeof value) && !value;
}
