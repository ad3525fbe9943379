/* pprof's format: the message of pprof.proto, compressed with gzip. It has every measure. */
#include <string.h>
#include <zlib.h>

#include "base/error.h"
#include "base/scope.h"
#include "output/formats.h"
#include "output/pprof.pb-c.h"
#include "output/summary.h"

/* Owns every part of the message. After a failed allocation all further ones fail too. */
struct builder {
    const struct ownperf_profile *profile;
    Pprof__Profile message;
    struct intern strings;
    struct map function_by_place;
    struct map location_by_program; /* by the number of its name */
    VEC(void *) blocks;
    bool failed;
};

static void builder_free(struct builder *b)
{
    vec_each (block, &b->blocks)
        free(*block);
    vec_free(&b->blocks);
    intern_free(&b->strings);
    map_free(&b->function_by_place);
    map_free(&b->location_by_program);
}

static void *allocate(struct builder *b, size_t count, size_t size)
{
    scoped_free void *block = b->failed ? NULL : reallocarray(NULL, count + 1, size);
    b->failed = !block || vec_push(&b->blocks, block);
    return b->failed ? NULL : take_ptr(block);
}

/* An array of pointers to as many fresh messages, which is how protobuf-c holds a list. */
static void *messages(struct builder *b, size_t count, const ProtobufCMessageDescriptor *type)
{
    void **list = allocate(b, count, sizeof *list + type->sizeof_message);
    for (size_t i = 0; list && i < count; i++) {
        list[i] = (char *)(list + count) + i * type->sizeof_message;
        protobuf_c_message_init(type, list[i]);
    }
    return list;
}

static int64_t string(struct builder *b, const char *text)
{
    const char *copy = intern_printable(&b->strings, text);
    b->failed |= !copy;
    return copy ? intern_number(copy) : 0;
}

/* The first type counts the samples of the measure that is shown. Each measure has one after it. */
static void add_types(struct builder *b)
{
    const struct ownperf_profile *p = b->profile;
    Pprof__Profile *m = &b->message;
    m->sample_types = messages(b, 1 + p->measures.all.count, &pprof__value_type__descriptor);
    if (!m->sample_types)
        return;
    m->sample_types[0]->type = string(b, "samples");
    m->sample_types[0]->unit = string(b, UNIT_COUNT);
    m->n_sample_types = 1;
    m->period = (int64_t)p->measure->period;
    vec_each (measure, &p->measures.all) {
        Pprof__ValueType *type = m->sample_types[m->n_sample_types++];
        type->type = string(b, measure->name);
        type->unit = string(b, measure->unit);
    }
    m->period_type = m->sample_types[1 + (p->measure - p->measures.all.at)];
    /* Without this, pprof shows the last. */
    if (p->measure != vec_last(&p->measures.all))
        m->default_sample_type = string(b, p->measure->name);
    m->unix_nanoseconds = (int64_t)(p->origin.unix_time + p->filter.from);
    uint64_t end =
        p->filter.to && p->filter.to < p->end - p->begin ? p->filter.to : p->end - p->begin;
    m->duration_nanoseconds = (int64_t)(end - p->filter.from);
}

static void add_comments(struct builder *b)
{
    Pprof__Profile *m = &b->message;
    scoped_free char *text = summary_text(b->profile);
    b->failed |= !text;
    m->comments = allocate(b, text ? strlen(text) : 0, sizeof *m->comments);
    for (char *rest = text, *line; m->comments && (line = strsep(&rest, "\n")) && *line;)
        m->comments[m->n_comments++] = string(b, line);
}

/* pprof takes the first mapping for the program. Each is marked as named, so that pprof does not
 * look for the file. */
static void add_mappings(struct builder *b)
{
    const struct ownperf_profile *p = b->profile;
    Pprof__Profile *m = &b->message;
    m->mappings =
        messages(b, m->n_mappings = p->code.modules.count - 1, &pprof__mapping__descriptor);
    for (size_t i = 0; m->mappings && i < m->n_mappings; i++) {
        const struct profile_module *module = &p->code.modules.at[i + 1];
        Pprof__Mapping *mapping = m->mappings[i];
        mapping->id = i + 1;
        mapping->limit = UINT64_C(1) << 40;
        mapping->file = string(b, module->path);
        mapping->build_id = string(b, module->build_id);
        mapping->has_functions = true;
        if (p->tasks.processes.count > 1 &&
            !strncmp(module->name, p->tasks.processes.at[1].name, 15)) {
            m->mappings[i] = m->mappings[0];
            m->mappings[0] = mapping;
        }
    }
}

/* In pprof a line takes its file from its function. */
static uint64_t function_id(struct builder *b, const struct profile_line *line)
{
    Pprof__Profile *m = &b->message;
    uint64_t key = map_pair(line->function, intern_number(line->file));
    uint64_t id = map_get(&b->function_by_place, key);
    if (id)
        return id;

    const struct profile_function *from = &b->profile->code.functions.at[line->function];
    Pprof__Function *function = m->functions[m->n_functions++];
    function->id = m->n_functions;
    function->name = string(b, from->name);
    /* Where the two are equal, pprof strips what look like template arguments. */
    function->symbol = from->symbol == from->name ? 0 : string(b, from->symbol);
    function->file = string(b, line->file);
    b->failed |= map_put(&b->function_by_place, key, function->id) != 0;
    return function->id;
}

static void add_locations(struct builder *b)
{
    const struct ownperf_profile *p = b->profile;
    Pprof__Profile *m = &b->message;
    size_t programs = p->programs.all.count; /* for add_programs() */
    m->functions = messages(b, p->code.lines.count + programs, &pprof__function__descriptor);
    m->locations = messages(b, p->code.frames.count + programs, &pprof__location__descriptor);
    Pprof__Line **lines = messages(b, p->code.lines.count, &pprof__line__descriptor);
    for (size_t i = 1; lines && i < p->code.frames.count; i++) {
        const struct profile_frame *frame = &p->code.frames.at[i];
        if (!frame->line_count)
            continue;
        Pprof__Location *location = m->locations[m->n_locations++];
        location->id = i;
        location->mapping = p->code.symbols.at[frame->symbol].module;
        location->address = frame->address;
        location->lines = lines + frame->first_line;
        for (uint32_t j = frame->line_count; j--;) {
            const struct profile_line *from = &p->code.lines.at[frame->first_line + j];
            Pprof__Line *line = location->lines[location->n_lines++];
            line->function = function_id(b, from);
            line->number = from->number;
        }
    }
}

/* pprof merges functions by name. A made-up outermost frame keeps each program's stacks apart. */
static void add_programs(struct builder *b)
{
    const struct ownperf_profile *p = b->profile;
    Pprof__Profile *m = &b->message;
    Pprof__Line **lines = messages(b, p->programs.all.count, &pprof__line__descriptor);
    for (size_t i = 0; lines && i < p->programs.all.count; i++) {
        const char *name = p->programs.all.at[i].name;
        Pprof__Function *function = m->functions[m->n_functions++];
        lines[i]->function = function->id = m->n_functions;
        function->name = string(b, name);

        Pprof__Location *location = m->locations[m->n_locations++];
        location->id = p->code.frames.count + i;
        location->lines = lines + i;
        location->n_lines = 1;
        b->failed |= map_put(&b->location_by_program, intern_number(name), location->id) != 0;
    }
}

enum {
    LABELS = 4
};

static const char *const own_keys[LABELS] = {"process", "thread", "pid", "tid"};

static void fill_labels(struct builder *b, const struct profile_thread *thread,
                        Pprof__Label **labels)
{
    const struct profile_process *process = &b->profile->tasks.processes.at[thread->process];
    for (int i = 0; i < LABELS; i++)
        labels[i]->key = string(b, own_keys[i]);
    labels[0]->text = string(b, process->name);
    labels[1]->text = string(b, thread->name);
    labels[2]->number = process->pid;
    labels[3]->number = thread->tid;
}

static bool is_own_key(const char *key)
{
    for (int i = 0; i < LABELS; i++)
        if (!strcmp(key, own_keys[i]))
            return true;
    return false;
}

/* The program's labels, as `all` of the profile has them. */
static Pprof__Label **program_labels(struct builder *b)
{
    const struct labels *from = &b->profile->labels;
    Pprof__Label **labels = messages(b, from->all.count, &pprof__label__descriptor);
    for (size_t i = 0; labels && i < from->all.count; i++) {
        const struct profile_label *label = &from->all.at[i];
        char apart[32];
        snprintf(apart, sizeof apart, "label.%.20s", label->key);
        labels[i]->key = string(b, is_own_key(label->key) ? apart : label->key);
        labels[i]->text = string(b, label->value);
    }
    return labels;
}

static void append_labels(struct builder *b, Pprof__Sample *sample, Pprof__Label **more,
                          size_t count)
{
    Pprof__Label **all = count ? allocate(b, sample->n_labels + count, sizeof *all) : NULL;
    if (!all)
        return;
    memcpy(mempcpy(all, sample->labels, sample->n_labels * sizeof *all), more, count * sizeof *all);
    sample->labels = all;
    sample->n_labels += count;
}

static void fill_sample(struct builder *b, const struct profile_tally *tally, Pprof__Sample *sample)
{
    const struct ownperf_profile *p = b->profile;
    const struct profile_stack *stacks = p->code.stacks.at;
    size_t depth = 0;
    for (uint32_t s = tally->stack; s; s = stacks[s].parent)
        depth++;
    int64_t *values = allocate(b, b->message.n_sample_types + depth + 1, sizeof *values);
    if (!values)
        return;

    sample->values = values;
    sample->n_values = b->message.n_sample_types;
    *values++ = measure_includes(p->measure, tally->measure) ? (int64_t)tally->amount.samples : 0;
    vec_each (measure, &p->measures.all)
        *values++ = measure_includes(measure, tally->measure) ? (int64_t)tally->amount.weight : 0;
    sample->locations = (uint64_t *)values;
    for (uint32_t s = tally->stack; s; s = stacks[s].parent)
        sample->locations[sample->n_locations++] = stacks[s].frame;
    const char *program = p->tasks.processes.at[p->tasks.threads.at[tally->thread].process].name;
    uint64_t root = map_get(&b->location_by_program, intern_number(program));
    if (root)
        sample->locations[sample->n_locations++] = root;
}

static void add_samples(struct builder *b)
{
    const struct ownperf_profile *p = b->profile;
    Pprof__Profile *m = &b->message;
    m->n_samples = p->tallies.count + p->other_tallies.count;
    m->samples = messages(b, m->n_samples, &pprof__sample__descriptor);
    Pprof__Label **labels = messages(b, LABELS * p->tasks.threads.count, &pprof__label__descriptor);
    for (size_t i = 1; labels && i < p->tasks.threads.count; i++)
        fill_labels(b, &p->tasks.threads.at[i], labels + LABELS * i);

    Pprof__Label **given = program_labels(b);
    for (size_t i = 0; labels && given && i < m->n_samples; i++) {
        const struct profile_tally *tally =
            i < p->tallies.count ? &p->tallies.at[i] : &p->other_tallies.at[i - p->tallies.count];
        Pprof__Sample *sample = m->samples[i];
        fill_sample(b, tally, sample);
        sample->labels = labels + LABELS * tally->thread;
        sample->n_labels = LABELS;
        const struct label_set *set = &p->labels.sets.at[tally->labels];
        append_labels(b, sample, given + set->first, set->count);
    }
}

static int write_gzip(const uint8_t *data, size_t size, FILE *out)
{
    z_stream z = {.next_in = (Bytef *)data, .avail_in = size};
    if (size > UINT32_MAX)
        return fail(EFBIG, "the profile is too large for pprof: filter it by time or thread");
    if (deflateInit2(&z, Z_DEFAULT_COMPRESSION, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY))
        return fail_memory();
    for (int result = Z_OK; result == Z_OK;) {
        uint8_t chunk[16 << 10];
        z.next_out = chunk;
        z.avail_out = sizeof chunk;
        result = deflate(&z, Z_FINISH);
        fwrite(chunk, 1, sizeof chunk - z.avail_out, out);
    }
    deflateEnd(&z);
    return 0;
}

/* Programs that scrape Go's profiles know each by its sample types and the type of its period. */
static void reduce_to_go_form(struct builder *b)
{
    enum {
        DROPPED_TYPES = 2
    }; /* the count of samples, and the sampler's measure */
    Pprof__Profile *m = &b->message;
    if (b->failed)
        return;
    bool is_heap = b->profile->measure->kind == UNIT_IS_BYTES;
    m->period_type = m->sample_types[0];
    m->period_type->type = string(b, is_heap ? "space" : "contentions");
    m->period_type->unit = string(b, is_heap ? UNIT_BYTES : UNIT_COUNT);
    m->sample_types += DROPPED_TYPES;
    m->n_sample_types -= DROPPED_TYPES;
    m->unix_nanoseconds += m->duration_nanoseconds;
    m->duration_nanoseconds = 0;
    m->n_comments = 0;
    for (size_t i = 0; i < m->n_samples; i++) {
        m->samples[i]->values += DROPPED_TYPES;
        m->samples[i]->n_values -= DROPPED_TYPES;
        m->samples[i]->n_labels = 0;
    }
}

static int write_pprof(const struct ownperf_profile *profile, bool is_go_form, FILE *out)
{
    scoped(builder_free) struct builder b = {profile, .message = PPROF__PROFILE__INIT};
    Pprof__Profile *m = &b.message;
    string(&b, "");
    add_types(&b);
    add_comments(&b);
    add_mappings(&b);
    add_locations(&b);
    if (profile->programs.are_several)
        add_programs(&b);
    add_samples(&b);
    if (is_go_form)
        reduce_to_go_form(&b);

    m->strings = allocate(&b, b.strings.all.count, sizeof *m->strings);
    if (!m->strings)
        return fail_memory();
    vec_each (entry, &b.strings.all)
        m->strings[m->n_strings++] = (*entry)->text;
    uint8_t *packed = allocate(&b, pprof__profile__get_packed_size(m), 1);
    return packed ? write_gzip(packed, pprof__profile__pack(m, packed), out) : fail_memory();
}

int export_pprof(const struct ownperf_profile *profile, FILE *out)
{
    return write_pprof(profile, false, out);
}

int export_go_pprof(const struct ownperf_profile *profile, FILE *out)
{
    return write_pprof(profile, true, out);
}
