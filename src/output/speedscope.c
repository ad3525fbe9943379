/* speedscope's own format, with a sampled profile for each thread. */
#include <inttypes.h>

#include "base/error.h"
#include "base/scope.h"
#include "output/formats.h"
#include "output/json_stream.h"
#include "output/summary.h"
#include "output/thread_samples.h"

static void put_frames(const struct ownperf_profile *p, FILE *out)
{
    for (uint32_t i = 1; i < p->code.functions.count; i++) {
        const struct profile_function *f = &p->code.functions.at[i];
        fputs(i > 1 ? ",\n{\"name\":" : "\n{\"name\":", out);
        put_string(out, f->name);
        fputs(",\"file\":", out);
        put_string(out, *f->file ? f->file : profile_module_name(p, i));
        fputc('}', out);
    }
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

static int put_stack(const struct paths *paths, uint32_t node, FILE *out)
{
    enum {
        FRAME_TEXT_MAX = sizeof "4294967295"
    };
    size_t room = (size_t)paths->nodes.at[node].depth * FRAME_TEXT_MAX + 2;
    scoped_free char *text = malloc(room);
    if (!text)
        return fail_memory();
    /* The path leads from the leaf to the root, so the text is filled from its end. */
    char *at = text + room;
    for (*--at = ']'; node; node = paths->nodes.at[node].parent) {
        uint32_t frame = paths->nodes.at[node].function - 1;
        do
            *--at = (char)('0' + frame % 10);
        while (frame /= 10);
        if (paths->nodes.at[node].parent)
            *--at = ',';
    }
    *--at = '[';
    fwrite_unlocked(at, 1, text + room - at, out);
    return 0;
}

static int put_profile(struct thread_samples *s, uint32_t thread, FILE *out)
{
    const struct ownperf_profile *p = s->paths.profile;
    struct sample_list *list = &s->threads[thread];
    join_repeats(list);
    fputs("\n{\"type\":\"sampled\",\"name\":\"", out);
    put_escaped(out, summary_title(p));
    if (thread) {
        fputs(": ", out);
        thread_samples_put_name(p, thread, out);
    }
    fprintf(out, "\",\"unit\":\"%s\",\"startValue\":0,\"endValue\":%" PRIu64 ",\"samples\":[",
            p->measure->kind == UNIT_IS_TIME ? "nanoseconds" : "none", list->weight);
    int err = 0;
    for (size_t i = 0; !err && i < list->samples.count; i++) {
        fputs(i ? ",\n" : "\n", out);
        err = put_stack(&s->paths, list->samples.at[i].node, out);
    }
    fputs("],\n\"weights\":[", out);
    for (size_t i = 0; i < list->samples.count; i++)
        fprintf(out, "%s%" PRIu64, i ? "," : "", list->samples.at[i].weight);
    fputs("]}", out);
    return err;
}

static int put_profiles(struct thread_samples *s, FILE *out)
{
    uint32_t count = 0, heaviest = 0, active = 0;
    int err = 0;
    fputs("\"profiles\":[", out);
    for (uint32_t t = 1; !err && t < s->paths.profile->tasks.threads.count; t++) {
        if (!s->threads[t].samples.count)
            continue;
        if (s->threads[t].weight > s->threads[heaviest].weight) {
            heaviest = t;
            active = count;
        }
        fputs(count++ ? "," : "", out);
        err = put_profile(s, t, out);
    }
    /* speedscope refuses a file with none. */
    err = err ?: count ? 0 : put_profile(s, 0, out);
    fprintf(out, "],\n\"activeProfileIndex\":%u", active);
    return err;
}

int export_speedscope(const struct ownperf_profile *p, FILE *out)
{
    scoped(thread_samples_free) struct thread_samples s;
    int err = thread_samples_build(p, false, &s);
    scoped_free char *summary = summary_text(p);
    if (err || !summary)
        return err ?: fail_memory();

    fputs("{\"$schema\":\"https://www.speedscope.app/file-format-schema.json\",\n"
          "\"exporter\":\"ownperf " OWNPERF_VERSION "\",\"name\":",
          out);
    put_string(out, summary_title(p));
    fputs(",\"summary\":", out);
    put_lines(out, summary);
    fputs(",\n\"shared\":{\"frames\":[", out);
    put_frames(p, out);
    fputs("]},\n", out);
    err = put_profiles(&s, out);
    fputs("}\n", out);
    return err;
}
