/* The Profiler.Profile of Chrome's DevTools protocol. It knows one thread and no weights: a sample
 * lasts until the next. So the samples are laid end to end, thread after thread, and a reader that
 * adds up their times gets their weights. */
#include <inttypes.h>

#include "base/error.h"
#include "base/scope.h"
#include "output/formats.h"
#include "output/json_stream.h"
#include "output/summary.h"
#include "output/thread_samples.h"

struct links {
    uint32_t first_child, next_sibling;
    uint64_t hits;
};

static void put_call_frame(const struct thread_samples *s, const struct call *node, FILE *out)
{
    const struct ownperf_profile *p = s->paths.profile;
    bool is_thread = s->under_threads && node->depth == 1;
    uint32_t function = is_thread ? 0 : node->function;
    const char *url = *p->code.functions.at[function].file ? p->code.functions.at[function].file
                                                           : profile_module_name(p, function);
    fputs("\"callFrame\":{\"functionName\":\"", out);
    if (is_thread)
        thread_samples_put_name(p, node->function, out);
    else
        put_escaped(out, node->depth ? p->code.functions.at[function].name : "(root)");
    /* Readers tell functions of one name apart by their scripts. */
    fprintf(out, "\",\"scriptId\":\"%u\",\"url\":", function ? intern_number(url) : 0);
    put_string(out, url);
    fputs(",\"lineNumber\":-1,\"columnNumber\":-1}", out);
}

static int put_nodes(const struct thread_samples *s, FILE *out)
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

    for (size_t i = 0; i < count; i++) {
        fprintf(out, "%s\n{\"id\":%zu,", i ? "," : "", i + 1);
        put_call_frame(s, &nodes[i], out);
        fprintf(out, ",\"hitCount\":%" PRIu64 ",\"children\":[", links[i].hits);
        for (uint32_t child = links[i].first_child; child; child = links[child].next_sibling)
            fprintf(out, "%u%s", child + 1, links[child].next_sibling ? "," : "");
        fputs("]}", out);
    }
    return 0;
}

static void put_samples(const struct thread_samples *s, FILE *out)
{
    const char *comma = "";
    for (size_t t = 0; t < s->paths.profile->tasks.threads.count; t++)
        vec_each (sample, &s->threads[t].samples) {
            fprintf(out, "%s%u", comma, sample->node + 1);
            comma = ",";
        }
}

/* Returns the end, in microseconds. An event that is not time counts as one. */
static uint64_t put_deltas(const struct thread_samples *s, FILE *out)
{
    uint64_t scale = s->paths.profile->measure->kind == UNIT_IS_TIME ? 1000 : 1, weight = 0,
             last = 0;
    const char *comma = "";
    for (size_t t = 0; t < s->paths.profile->tasks.threads.count; t++)
        vec_each (sample, &s->threads[t].samples) {
            fprintf(out, "%s%" PRIu64, comma, weight / scale - last);
            last = weight / scale;
            weight += sample->weight;
            comma = ",";
        }
    return weight / scale;
}

int export_cpuprofile(const struct ownperf_profile *p, FILE *out)
{
    scoped(thread_samples_free) struct thread_samples s;
    int err = thread_samples_build(p, true, &s);
    scoped_free char *summary = summary_text(p);
    if (err || !summary)
        return err ?: fail_memory();

    fputs("{\"nodes\":[", out);
    err = put_nodes(&s, out);
    fputs("],\n\"samples\":[", out);
    put_samples(&s, out);
    fputs("],\n\"timeDeltas\":[", out);
    uint64_t length = put_deltas(&s, out), start = p->begin / 1000;
    fprintf(out, "],\n\"startTime\":%" PRIu64 ",\"endTime\":%" PRIu64 ",\"title\":", start,
            start + length);
    put_string(out, summary_title(p));
    fputs(",\"summary\":", out);
    put_lines(out, summary);
    fputs("}\n", out);
    return err;
}
