#include "sources/perf_data/survey.h"

struct surveying {
    struct perf_data *file;
    struct survey *survey;
    bool has_samples;
};

static void count_sample(struct surveying *s, struct perf_data_record *r)
{
    s->has_samples = true;
    if (!cursor_left(&r->sample.counters))
        r->event->samples++;
    for (struct perf_data_counter counter; perf_data_next_counter(s->file, r, &counter);)
        if (counter.event)
            counter.event->samples++;
}

/* The name of the kernel's mapping ends with a symbol, whose address stands in for the offset. */
static void see_kernel(struct survey *survey, const struct perf_data_record *r)
{
    if (strncmp(r->name, PERF_DATA_KERNEL, strlen(PERF_DATA_KERNEL)) != 0)
        return;
    snprintf(survey->kernel_symbol, sizeof survey->kernel_symbol, "%s",
             r->name + strlen(PERF_DATA_KERNEL));
    survey->kernel_address = r->mapping.offset;
    build_id_format(survey->kernel_build_id, r->mapping.build_id, r->mapping.build_id_size);
}

static void see_mapped_file(struct perf_data *file, const struct perf_data_record *r)
{
    const struct perf_data_mapping *m = &r->mapping;
    struct perf_data_build_id *id = perf_data_build_id(file, r->name);
    if (!id || !m->inode)
        return;
    id->is_ambiguous |= (id->inode && id->inode != m->inode) ||
                        (id->generation && m->generation && id->generation != m->generation);
    id->inode = m->inode;
    id->generation = m->generation ?: id->generation;
}

static int visit(void *context, struct perf_event_header header, struct cursor body)
{
    struct surveying *s = context;
    struct survey *survey = s->survey;
    struct perf_data_record r;
    if (header.type == PERF_DATA_FINISHED_ROUND)
        return 0;
    int err = perf_data_parse(s->file, header, body, &r);
    if (err)
        return err;

    if (r.time && (!survey->first_time || r.time < survey->first_time))
        survey->first_time = r.time;
    if (r.time > survey->last_time)
        survey->last_time = r.time;
    if (r.type == PERF_RECORD_SAMPLE && r.event)
        count_sample(s, &r);
    else if (r.type == PERF_RECORD_MMAP && r.mode == PERF_RECORD_MISC_KERNEL)
        see_kernel(survey, &r);
    else if (r.type == PERF_RECORD_MMAP && !(r.misc & PERF_RECORD_MISC_MMAP_DATA))
        see_mapped_file(s->file, &r);
    return 0;
}

int survey_file(struct perf_data *file, struct survey *survey)
{
    struct surveying s = {file, survey};
    *survey = (struct survey){0};
    int err = perf_data_read(file, visit, &s);
    if (err)
        return err;
    if (!s.has_samples && file->has_hardware_trace)
        return fail(ENODATA, "it has a hardware trace and no samples. `perf inject --itrace` "
                             "makes samples of that.");
    if (!s.has_samples)
        return fail(ENODATA, "it has no samples. Record for longer or at a higher rate, and with "
                             "`perf record` rather than `perf stat record`.");
    if (survey->last_time > INT64_MAX / 2)
        return perf_data_damaged("a record's time makes no sense");

    const struct perf_data_build_id *id = perf_data_build_id(file, PERF_DATA_KERNEL);
    if (id && !*survey->kernel_build_id)
        build_id_format(survey->kernel_build_id, id->bytes, id->size);
    return 0;
}
