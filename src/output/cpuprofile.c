/* The Profiler.Profile of Chrome's DevTools protocol. It knows one thread and no weights: a sample
 * lasts until the next. So the samples are laid end to end, thread after thread, and a reader that
 * adds up their times gets their weights. */
#include "base/scope.h"
#include "output/formats.h"
#include "output/summary.h"
#include "output/thread_samples.h"

struct links {
    uint32_t first_child, next_sibling;
    uint64_t hits;
};

static void put_call_frame(const struct thread_samples *s, const struct call *node,
                           struct json_writer *j)
{
    const struct ownperf_profile *p = s->paths.profile;
    bool is_thread = s->under_threads && node->depth == 1;
    uint32_t index = is_thread ? 0 : node->function;
    const struct profile_function *function = &p->code.functions.at[index];
    const char *url = *function->file ? function->file : profile_module_name(p, index);

    json_open_object(j, "callFrame");
    json_open_string(j, "functionName");
    if (is_thread)
        json_add_thread_name(j, &p->tasks.threads.at[node->function]);
    else
        json_add_text(j, node->depth ? function->name : "(root)");
    json_close_string(j);
    /* Readers tell functions of one name apart by their scripts. */
    json_open_string(j, "scriptId");
    json_add_unsigned(j, intern_number(url));
    json_close_string(j);
    json_put_string(j, "url", url);
    json_put_signed(j, "lineNumber", -1);
    json_put_signed(j, "columnNumber", -1);
    json_close(j);
}

static int put_nodes(const struct thread_samples *s, struct json_writer *j)
{
    const struct call *nodes = s->paths.nodes.at;
    size_t count = s->paths.nodes.count;
    scoped_free struct links *links = calloc(count + 1, sizeof *links);
    if (!links)
        return fail_memory();
    for (size_t i = count - 1; i > 0; i--) {
        links[i].next_sibling = links[nodes[i].parent].first_child;
        links[nodes[i].parent].first_child = i;
    }
    for (size_t t = 0; t < s->paths.profile->tasks.threads.count; t++)
        vec_each (sample, &s->threads[t].samples)
            links[sample->node].hits++;

    json_open_array(j, "nodes");
    for (size_t i = 0; i < count; i++) {
        json_newline(j);
        json_open_object(j, NULL);
        json_put_unsigned(j, "id", i + 1);
        put_call_frame(s, &nodes[i], j);
        json_put_unsigned(j, "hitCount", links[i].hits);
        json_open_array(j, "children");
        for (uint32_t child = links[i].first_child; child; child = links[child].next_sibling)
            json_put_unsigned(j, NULL, child + 1);
        json_close(j);
        json_close(j);
    }
    json_close(j);
    return 0;
}

static void put_samples(const struct thread_samples *s, struct json_writer *j)
{
    json_newline(j);
    json_open_array(j, "samples");
    for (size_t t = 0; t < s->paths.profile->tasks.threads.count; t++)
        vec_each (sample, &s->threads[t].samples)
            json_put_unsigned(j, NULL, sample->node + 1);
    json_close(j);
}

/* The format knows only microseconds, so a unit of anything but time counts as one. */
static void put_times(const struct thread_samples *s, struct json_writer *j)
{
    const struct ownperf_profile *p = s->paths.profile;
    uint64_t scale = p->measure->kind == UNIT_IS_TIME ? 1000 : 1, weight = 0, last = 0;
    json_newline(j);
    json_open_array(j, "timeDeltas");
    for (size_t t = 0; t < p->tasks.threads.count; t++)
        vec_each (sample, &s->threads[t].samples) {
            json_put_unsigned(j, NULL, weight / scale - last);
            last = weight / scale;
            weight += sample->weight;
        }
    json_close(j);
    json_newline(j);
    json_put_unsigned(j, "startTime", p->begin / 1000);
    json_put_unsigned(j, "endTime", p->begin / 1000 + weight / scale);
}

static int put_all(struct thread_samples *s, struct json_writer *j)
{
    int err = put_nodes(s, j);
    put_samples(s, j);
    put_times(s, j);
    json_put_string(j, "title", summary_title(s->paths.profile));
    json_put_lines(j, "summary", s->summary);
    return err;
}

int export_cpuprofile(const struct ownperf_profile *p, FILE *out)
{
    return thread_samples_export(p, true, put_all, out);
}
