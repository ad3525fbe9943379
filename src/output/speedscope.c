/* speedscope's own format, with a sampled profile for each thread. */
#include "output/formats.h"
#include "output/summary.h"
#include "output/thread_samples.h"

static void put_frames(const struct ownperf_profile *p, struct json_writer *j)
{
    json_open_array(j, "frames");
    for (uint32_t i = 1; i < p->code.functions.count; i++) {
        const struct profile_function *f = &p->code.functions.at[i];
        json_newline(j);
        json_open_object(j, NULL);
        json_put_string(j, "name", f->name);
        json_put_string(j, "file", *f->file ? f->file : profile_module_name(p, i));
        json_close(j);
    }
    json_close(j);
}

/* Each sample spells out its whole stack, so neighbours that share one are worth joining. */
static void join_repeats(struct sample_list *list)
{
    size_t count = 0;
    vec_each (sample, &list->samples)
        if (count && list->samples.at[count - 1].node == sample->node)
            list->samples.at[count - 1].weight += sample->weight;
        else
            list->samples.at[count++] = *sample;
    list->samples.count = count;
}

/* The indices of its frames, from the root. The paths' own scratch space holds them meanwhile. */
static int put_stack(struct paths *paths, uint32_t node, struct json_writer *j)
{
    for (; node; node = paths->nodes.at[node].parent)
        if (vec_push(&paths->path, paths->nodes.at[node].function - 1))
            return -ENOMEM;
    json_newline(j);
    json_open_array(j, NULL);
    while (paths->path.count)
        json_put_unsigned(j, NULL, paths->path.at[--paths->path.count]);
    json_close(j);
    return 0;
}

static int put_profile(struct thread_samples *s, uint32_t thread, struct json_writer *j)
{
    static const char *const units[] = {
        [UNIT_IS_COUNT] = "none", [UNIT_IS_TIME] = "nanoseconds", [UNIT_IS_BYTES] = "bytes"};
    const struct ownperf_profile *p = s->paths.profile;
    struct sample_list *list = &s->threads[thread];
    join_repeats(list);
    json_newline(j);
    json_open_object(j, NULL);
    json_put_string(j, "type", "sampled");
    json_open_string(j, "name");
    json_add_text(j, summary_title(p));
    if (thread) {
        json_add_text(j, ": ");
        json_add_thread_name(j, &p->tasks.threads.at[thread]);
    }
    json_close_string(j);
    json_put_string(j, "unit", units[p->measure->kind]);
    json_put_unsigned(j, "startValue", 0);
    json_put_unsigned(j, "endValue", list->weight);

    json_open_array(j, "samples");
    vec_each (sample, &list->samples)
        if (put_stack(&s->paths, sample->node, j))
            return -ENOMEM;
    json_close(j);
    json_newline(j);
    json_open_array(j, "weights");
    vec_each (sample, &list->samples)
        json_put_unsigned(j, NULL, sample->weight);
    json_close(j);
    json_close(j);
    return 0;
}

static int put_profiles(struct thread_samples *s, struct json_writer *j)
{
    uint32_t count = 0, heaviest = 0, active = 0;
    json_open_array(j, "profiles");
    for (uint32_t t = 1; t < s->paths.profile->tasks.threads.count; t++) {
        if (!s->threads[t].samples.count)
            continue;
        if (s->threads[t].weight > s->threads[heaviest].weight) {
            heaviest = t;
            active = count;
        }
        count++;
        if (put_profile(s, t, j))
            return -ENOMEM;
    }
    /* speedscope refuses a file with none. */
    if (!count && put_profile(s, 0, j))
        return -ENOMEM;
    json_close(j);
    json_newline(j);
    json_put_unsigned(j, "activeProfileIndex", active);
    return 0;
}

static int put_all(struct thread_samples *s, struct json_writer *j)
{
    json_put_string(j, "$schema", "https://www.speedscope.app/file-format-schema.json");
    json_newline(j);
    json_put_string(j, "exporter", "ownperf " OWNPERF_VERSION);
    json_put_string(j, "name", summary_title(s->paths.profile));
    json_put_lines(j, "summary", s->summary);
    json_newline(j);
    json_open_object(j, "shared");
    put_frames(s->paths.profile, j);
    json_close(j);
    json_newline(j);
    return put_profiles(s, j);
}

int export_speedscope(const struct ownperf_profile *p, FILE *out)
{
    return thread_samples_export(p, false, put_all, out);
}
