#include "recording/metadata.h"

#include <fcntl.h>
#include <inttypes.h>

#include "base/error.h"
#include "base/scope.h"
#include "base/text.h"
#include "os/clock.h"
#include "recording/access.h"
#include "recording/format1.h"

#define FIRST_LINE "/* CTF 1.8 */\n"
#define VERSION_KEY "ownperf_format = "
#define LAST_LINE "/* end of ownperf metadata */\n"
/* CTF readers pass over hidden files. */
#define NEXT_FILE ".metadata"

static const char preamble[] = FIRST_LINE
    "env { " VERSION_KEY "%ld; tracer_name = \"ownperf\"; ownperf_version = \"" OWNPERF_VERSION
    "\"; };\n"
    "typealias integer { size = 8; align = 8; } := u8;\n"
    "typealias integer { size = 16; align = 8; } := u16;\n"
    "typealias integer { size = 32; align = 8; } := u32;\n"
    "typealias integer { size = 64; align = 8; } := u64;\n"
    "typealias integer { size = 64; align = 8; base = 16; } := x64;\n"
    "typealias integer { size = 64; align = 8; signed = true; } := s64;\n"
    "trace { major = 1; minor = 8; byte_order = le;\n"
    "  packet.header := struct { u32 magic; u32 stream_id; }; };\n"
    "clock { name = monotonic_raw; freq = 1000000000; absolute = true;\n"
    "  offset_s = %" PRId64 "; offset = %" PRId64 "; };\n"
    "typealias integer { size = 32; align = 8; map = clock.monotonic_raw.value; } := time32;\n"
    "typealias integer { size = 64; align = 8; map = clock.monotonic_raw.value; } := time64;\n"
    "stream { id = 0;\n"
    "  packet.context := struct { u32 content_size; u32 packet_size; time64 timestamp_begin;\n"
    "    time64 timestamp_end; u64 events_discarded; } align(256);\n"
    "  event.header := struct { u8 id; time32 timestamp; }; };\n";

static const char trace_preamble[] =
    "typealias integer { size = 8; align = 8; signed = true; } := s8;\n"
    "typealias integer { size = 16; align = 8; signed = true; } := s16;\n"
    "typealias integer { size = 32; align = 8; signed = true; } := s32;\n"
    "typealias integer { size = 8; align = 8; base = 16; } := x8;\n"
    "typealias floating_point { exp_dig = 8; mant_dig = 24; align = 8; } := f32;\n"
    "typealias floating_point { exp_dig = 11; mant_dig = 53; align = 8; } := f64;\n"
    "stream { id = 1;\n"
    "  packet.context := struct { u32 content_size; u32 packet_size; time64 timestamp_begin;\n"
    "    time64 timestamp_end; u64 events_discarded; u32 pid; u32 tid; } align(256);\n"
    "  event.header := struct { u16 id; time32 timestamp; }; };\n";

/* Readers drop a field name's leading underscore, which keeps it apart from CTF's keywords. */
static void describe_class(FILE *out, int kind, size_t field_count)
{
    static const char *const types[] = {
        [FIELD_U8] = "u8",       [FIELD_U32] = "u32", [FIELD_U64] = "u64",
        [FIELD_ADDRESS] = "x64", [FIELD_S64] = "s64", [FIELD_STRING] = "string"};
    const struct event_class *class = &event_classes[kind];

    fprintf(out, "event { name = \"ownperf:%s\"; id = %d; stream_id = 0; fields := struct {",
            class->name, kind);
    for (const struct field *f = class->fields; f->type && field_count--; f++)
        if (f->type == FIELD_IDS)
            fprintf(out, " u16 count; u32 _%s[count];", f->name);
        else if (f->type == FIELD_WORDS)
            fprintf(out, " u8 count; x64 _%s[count];", f->name);
        else
            fprintf(out, " %s _%s;", types[f->type], f->name);
    fputs(" }; };\n", out);
}

static bool describe_shape(FILE *out, const struct shape *shape)
{
    static const char *const suffixes[PHASES] = {
        [PHASE_POINT] = "",
        [PHASE_BEGIN] = ":begin",
        [PHASE_END] = ":end",
        [PHASE_FLOW_BEGIN] = ":span_begin",
        [PHASE_HAND_OVER] = ":hand_over",
        [PHASE_TAKE_OVER] = ":take_over",
        [PHASE_FLOW_END] = ":span_end",
        [PHASE_VALUE] = ":value",
    };
    scoped_free char *name = text_printable(shape->name);
    if (!name)
        return false;
    fputs("event { name = \"", out);
    for (const char *c = name; *c; c++)
        fprintf(out, "%s%c", *c == '"' || *c == '\\' ? "\\" : "", *c);
    fprintf(out, "%s\"; id = %u; stream_id = 1; fields := struct {", suffixes[shape->phase],
            shape->id);
    for (int i = 0; i < shape->field_count; i++)
        fprintf(out, " %s _%s;",
                shape->types[i] == OWNPERF_INLINE_BLOB
                    ? "struct { u64 size; u16 kept; x8 bytes[kept]; }"
                    : field_kinds[shape->types[i]].name,
                shape->names[i]);
    fputs(" }; };\n", out);
    return true;
}

int metadata_write(int folder, const struct metadata *m)
{
    scoped_file FILE *out =
        file_from_fd(openat(folder, NEXT_FILE,
                            O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, PRIVATE_FILE),
                     "w");
    if (!out)
        return fail_errno("cannot write the recording's metadata");
    access_follow_events(folder, fileno(out));

    int64_t epoch_offset = m->epoch_offset > 0 ? m->epoch_offset : 0;
    fprintf(out, preamble, m->version, epoch_offset / (int64_t)NS_PER_S,
            epoch_offset % (int64_t)NS_PER_S);
    for (int kind = 0; kind < EVENT_KINDS; kind++) {
        const struct layout *layout = m->layouts ? &m->layouts->of[kind] : NULL;
        if (!event_classes[kind].name || (m->version > 1 && is_only_in_format1(kind)))
            continue;
        if (!layout || layout->is_defined)
            describe_class(out, kind, layout ? layout->known : SIZE_MAX);
    }
    fputs(trace_preamble, out);
    bool whole = true;
    vec_each (shape, &m->catalog->shapes)
        whole &= describe_shape(out, *shape);
    fputs(LAST_LINE, out);

    if (!whole || fflush(out) || ferror(out) ||
        renameat(folder, NEXT_FILE, folder, METADATA_FILE)) {
        int err = fail_errno("cannot write the recording's metadata");
        unlinkat(folder, NEXT_FILE, 0);
        return err;
    }
    return 0;
}

static int unreadable(void)
{
    return is_shortage(errno) ? -errno : METADATA_DAMAGED;
}

int metadata_inspect(int folder, long *version)
{
    char head[64] = "", tail[sizeof LAST_LINE] = "";
    *version = 0;
    scoped_fd int fd = openat(folder, METADATA_FILE, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    ssize_t size = fd < 0 ? -1 : read(fd, head, sizeof head - 1);
    if (size < 0)
        return unreadable();
    if (size != sizeof head - 1)
        return METADATA_DAMAGED;

    const char *key = strstr(head, VERSION_KEY);
    if (!key)
        return METADATA_FOREIGN;
    long stated = strtol(key + strlen(VERSION_KEY), NULL, 10);
    if (stated < 1)
        return METADATA_DAMAGED;
    *version = stated;

    if (lseek(fd, -(off_t)strlen(LAST_LINE), SEEK_END) < 0 || read(fd, tail, sizeof tail - 1) < 0)
        return unreadable();
    return strcmp(tail, LAST_LINE) ? METADATA_DAMAGED : METADATA_WHOLE;
}
