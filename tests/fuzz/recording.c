/* A recording is loaded, written in every form, compared with another, and repaired. */
#include "fuzz/recording.h"
#include "recording/layouts.h"

#include <fcntl.h>
#include <jansson.h>
#include <ownperf/ownperf.h>
#include <sys/param.h>

#include "recording/metadata.h"
#include "recording/pt_files.h"

#define FOLDER "recording"

static struct file {
    size_t size, packet; /* where the open one begins */
    uint64_t time;
    uint8_t bytes[8 * INPUT_MAX];
} files[FILES];

static struct file usual_metadata;
static struct ownperf_profile *baseline;

/* A checksum of 0 stands for the right one. */
bool __real_pt_file_holds(const struct pt_file *file, uint64_t at, uint64_t size, uint32_t sum);
bool __wrap_pt_file_holds(const struct pt_file *file, uint64_t at, uint64_t size, uint32_t sum);
bool __wrap_pt_file_holds(const struct pt_file *file, uint64_t at, uint64_t size, uint32_t sum)
{
    if (!sum && at < file->size && size <= file->size - at)
        sum = pt_checksum(file->bytes + at, size);
    return __real_pt_file_holds(file, at, size, sum);
}

static void add(struct file *f, const void *bytes, size_t size)
{
    size = MIN(size, sizeof f->bytes - f->size);
    memcpy(f->bytes + f->size, bytes, size);
    f->size += size;
}

static void add_rest(struct file *f, struct cursor in)
{
    add(f, in.at, cursor_left(&in));
}

static void end_packet(struct file *f)
{
    struct packet_header *h = (void *)(f->bytes + f->packet);
    size_t size = f->size - f->packet;
    if (size < sizeof *h)
        return;
    h->magic = h->magic ?: CTF_MAGIC;
    h->stream_id = h->stream_id ?: f != &files[FILE_EVENTS];
    h->ownperf_magic = h->ownperf_magic ?: OWNPERF_MAGIC;
    h->version = h->version ?: FORMAT_VERSION;
    h->packet_bits = h->packet_bits ?: 8 * size;
    h->content_bits = h->content_bits ?: h->packet_bits;
    h->checksum = h->checksum ?: packet_checksum(h, MAX(MIN(size, h->packet_bits / 8), sizeof *h));
    f->packet = f->size;
}

static void begin_packet(struct file *f, struct cursor in, size_t header_size)
{
    struct trace_packet packet = take_value(&in, struct trace_packet);
    end_packet(f);
    f->time = packet.header.begin = packet.header.begin ?: f->time;
    add(f, &packet, header_size);
}

static void add_event(struct file *f, struct cursor in)
{
    static uint8_t padded[INPUT_MAX + 256], encoded[EVENT_MAX];
    size_t size = MIN(cursor_left(&in), INPUT_MAX) + 256;
    take_padded(&in, padded, size);
    struct event event = {0};
    if (!event_decode(&(struct cursor){padded, padded + size}, &event))
        return;
    event.time = f->time += event.time;
    char types[LAYOUT_FIELDS_MAX + 1];
    struct event declaration;
    if (layout_declaration(event_stored_kind(&event), types, &declaration)) {
        declaration.time = event.time;
        add(f, encoded, event_encode(&declaration, encoded));
    }
    add(f, encoded, event_encode(&event, encoded));
}

static void add_traced(struct file *f, struct cursor in)
{
    uint16_t id = take_value(&in, uint16_t);
    uint32_t time = f->time += take_value(&in, uint32_t);
    add(f, &id, sizeof id);
    add(f, &time, sizeof time);
    add_rest(f, in);
}

static void damage(struct damage d)
{
    struct file *f = &files[d.file % FILES];
    if (!d.from_end || d.from_end > f->size)
        return;
    if (d.how == 0)
        f->size -= d.from_end;
    else if (d.how == 1)
        memset(f->bytes + f->size - d.from_end, 0, d.from_end);
    else
        f->bytes[f->size - d.from_end] ^= d.how;
}

static void assemble(struct cursor input, struct choices *choices)
{
    struct file *trace = &files[FILE_TRACE];
    for (struct part p; next_part(&input, &p);)
        if (p.tag == PART_OPTIONS)
            *choices = take_value(&p.bytes, struct choices);
        else if (p.tag == PART_PACKET)
            begin_packet(&files[FILE_EVENTS], p.bytes, sizeof(struct packet_header));
        else if (p.tag == PART_EVENT)
            add_event(&files[FILE_EVENTS], p.bytes);
        else if (p.tag == PART_RAW)
            add_rest(&files[FILE_EVENTS], p.bytes);
        else if (p.tag == PART_TRACE_PACKET && cursor_left(&p.bytes)) {
            trace = &files[FILE_TRACE + cursor_read(&p.bytes, uint8_t) % 2];
            begin_packet(trace, p.bytes, sizeof(struct trace_packet));
        } else if (p.tag == PART_TRACED)
            add_traced(trace, p.bytes);
        else if (p.tag == PART_KERNEL_TEXT)
            add_rest(&files[FILE_KERNEL_TEXT], p.bytes);
        else if (p.tag == PART_KERNEL_SYMBOLS)
            add_rest(&files[FILE_KERNEL_SYMBOLS], p.bytes);
        else if (p.tag == PART_PT)
            add_rest(&files[FILE_PT], p.bytes);
        else if (p.tag == PART_METADATA)
            add_rest(&files[FILE_METADATA], p.bytes);
}

static struct choices write_recording(struct cursor input)
{
    static const char *const paths[FILES] = {
        FOLDER "/" EVENTS_FILE,   FOLDER "/" TRACE_PREFIX "0", FOLDER "/" TRACE_PREFIX "1",
        FOLDER "/" METADATA_FILE, FOLDER "/" PT_TEXT_FILE,     FOLDER "/" PT_SYMBOLS_FILE,
        FOLDER "/kernel/1.pt"};
    struct choices choices = {0};
    for (int i = 0; i < FILES; i++)
        files[i].size = files[i].packet = files[i].time = 0;
    assemble(input, &choices);
    for (int i = FILE_EVENTS; i <= FILE_OTHER_TRACE; i++)
        end_packet(&files[i]);
    if (!files[FILE_METADATA].size)
        add(&files[FILE_METADATA], usual_metadata.bytes, usual_metadata.size);
    for (struct part p; next_part(&input, &p);)
        if (p.tag == PART_DAMAGE)
            damage(take_value(&p.bytes, struct damage));
    for (int i = 0; i < FILES; i++)
        write_file(paths[i], files[i].bytes, files[i].size);
    return choices;
}

struct output {
    char *text;
    size_t size;
    FILE *stream;
};

static FILE *begin_output(struct output *out)
{
    CHECK(out->stream = open_memstream(&out->text, &out->size));
    return out->stream;
}

static void check_output(char *text, size_t size, bool is_json)
{
    json_error_t error;
    json_t *parsed = is_json ? json_loadb(text, size, JSON_DECODE_INT_AS_REAL, &error) : NULL;
    if (is_json && !parsed)
        FAIL("%s, at: %.200s", error.text, text + MAX(error.position - 100, 0));
    CHECK(size < 32 << 20);
    json_decref(parsed);
    free(text);
}

static void end_output(struct output *out, bool is_json)
{
    CHECK(!fclose(out->stream));
    check_output(out->text, out->size, is_json);
}

static int visit(void *context, const struct ownperf_call *call)
{
    *(size_t *)context += strlen(call->function) + strlen(call->module) + strlen(call->file);
    return 0;
}

static int visit_sample(void *context, const struct ownperf_sample *sample)
{
    CHECK(sample->depth && sample->start <= sample->end);
    for (uint64_t i = 0; i < sample->depth; i++)
        *(size_t *)context += strlen(sample->stack[i]);
    for (uint64_t i = 0; i < sample->label_count; i++)
        *(size_t *)context += strlen(sample->label_keys[i]) + strlen(sample->label_values[i]);
    return 0;
}

/* What loads can be written in any form. Only a function or span that is asked for may be absent.
 */
static void report(const struct ownperf_profile *p, uint64_t rows)
{
    const uint64_t all = 2 * OWNPERF_REPORT_ALL - 1 - OWNPERF_REPORT_SUMMARY;
    const struct ownperf_report_options views[] = {
        {0},
        {.flags = all},
        {.flags = all | OWNPERF_REPORT_JSON},
        {.flags = OWNPERF_REPORT_SUMMARY | OWNPERF_REPORT_TRACES | OWNPERF_REPORT_SYSCALLS},
        {.function = "parse", .span = "request"},
        {.flags = OWNPERF_REPORT_JSON, .function = "parse"},
    };
    for (size_t i = 0; i < COUNT_OF(views); i++) {
        struct output out;
        struct ownperf_report_options o = views[i];
        o.size = sizeof o;
        o.rows = rows;
        int err = ownperf_profile_report(p, &o, begin_output(&out));
        OK(o.function ? 0 : err);
        end_output(&out, !err && o.flags & OWNPERF_REPORT_JSON);
    }
    struct output listing;
    ownperf_profile_annotate(p, "fib", (double)(rows % 2), begin_output(&listing));
    end_output(&listing, false);
    OK(ownperf_profile_describe(
        p, &(struct ownperf_profile_info){sizeof(struct ownperf_profile_info)}));
    OK(ownperf_profile_visit(p, visit, &(size_t){0}));
    OK(ownperf_profile_visit_samples(p, visit_sample, &(size_t){0}));
}

static void export(const struct ownperf_profile *p)
{
    static const char *const formats[] = {"html",       "folded",          "pprof",
                                          "cpuprofile", "speedscope.json", "trace.json"};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        void *bytes;
        size_t size;
        OK(ownperf_profile_save_to_memory(p, formats[i], &bytes, &size));
        check_output(bytes, size, i >= 3);
    }
}

static void compare(const struct ownperf_profile *before, const struct ownperf_profile *after,
                    uint64_t flags, const char *path)
{
    struct output out;
    struct ownperf_diff_options options = {sizeof options, flags};
    int result = ownperf_diff_report(before, after, &options, begin_output(&out));
    end_output(&out, result >= 0 && flags & OWNPERF_DIFF_JSON);
    options.flags &= ~OWNPERF_DIFF_JSON;
    ownperf_diff_save(before, after, &options, path);
    unlink(path);
}

/* Returns whether the trace, if any, is sound. */
static bool decode(const struct ownperf_profile *p)
{
    bool sound = true;
    for (int view = 0; view <= OWNPERF_DECODE_PACKETS; view++)
        for (int format = 0; format <= (view ? OWNPERF_DECODE_JSON : OWNPERF_DECODE_TIMELINE);
             format++) {
            struct output out;
            struct ownperf_decode_options o = {sizeof o, (view + format + 1) % 2, view, format,
                                               .jobs = 1};
            int err = ownperf_profile_decode(p, &o, begin_output(&out));
            bool absent = err == -ENODATA || err == -EOPNOTSUPP;
            OK(absent || err == -EBADMSG ? 0 : err);
            end_output(&out, !absent && format != OWNPERF_DECODE_TEXT);
            sound &= absent || !err;
        }
    return sound;
}

static int load(struct choices c, struct ownperf_profile **p)
{
    struct ownperf_load_options options = {sizeof options,
                                           .threads = c.by_thread ? "work*" : NULL,
                                           .processes = c.by_process ? "100" : NULL,
                                           .labels = c.by_label ? "user=a*" : NULL,
                                           .focus = c.by_process ? "a" : NULL,
                                           .hide = c.by_thread ? "main\n[" : NULL,
                                           .from = c.from,
                                           .to = c.to};
    return ownperf_profile_load(FOLDER, &options, p);
}

/* One repair leaves nothing for a second. */
static void repair(void)
{
    struct ownperf_repair done = {sizeof done};
    if (ownperf_recording_repair(FOLDER, &done) || !(done.bytes_trimmed || done.metadata_rewritten))
        return;
    OK(ownperf_recording_repair(FOLDER, &done));
    CHECK(!done.bytes_trimmed && !done.metadata_rewritten);
    remove_tree(FOLDER "/" TRIMMED_FOLDER);
}

static bool run(struct cursor input)
{
    struct ownperf_profile *p;
    struct choices choices = write_recording(input);
    bool valid = !load(choices, &p);
    if (valid) {
        report(p, choices.rows);
        export(p);
        compare(baseline, p, OWNPERF_DIFF_TOTALS, "diff.html");
        compare(p, baseline, OWNPERF_DIFF_SHARES | OWNPERF_DIFF_JSON, "diff.folded");
        valid = decode(p);
    }
    ownperf_profile_free(p);
    repair();
    return valid;
}

static void take_baseline(const uint8_t *bytes, size_t size)
{
    if (baseline)
        return;
    write_recording(cursor_over(bytes, size));
    CHECK(!rename(FOLDER, "baseline"));
    OK(ownperf_profile_load("baseline", NULL, &baseline));
}

static void set_up(void)
{
    struct catalog none = {0};
    struct metadata described = {FORMAT_VERSION, .catalog = &none};
    OK(metadata_write(AT_FDCWD, &described));
    scoped_fd int fd = open(METADATA_FILE, O_RDONLY);
    usual_metadata.size = read(fd, usual_metadata.bytes, sizeof usual_metadata.bytes);
    seeds_visit(take_baseline);
}

const struct fuzz_target fuzz_target = {set_up, recording_sow, run, 300};
