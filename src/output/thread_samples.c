#include "output/thread_samples.h"

#include "base/scope.h"
#include "output/summary.h"

static int on_sample(struct timeline_consumer *self, const struct timed_sample *sample)
{
    struct thread_samples *s = (struct thread_samples *)self;
    struct sample_list *list = &s->threads[sample->thread];
    uint32_t top = s->under_threads ? paths_child(&s->paths, 0, sample->thread, sample->thread) : 0;
    struct listed_sample listed = {paths_of_stack(&s->paths, top, sample->stack), sample->weight};
    list->weight += sample->weight;
    return s->paths.error ?: vec_push(&list->samples, listed);
}

static void thread_samples_free(struct thread_samples *s)
{
    for (size_t i = 0; s->threads && i < s->paths.profile->tasks.threads.count; i++)
        vec_free(&s->threads[i].samples);
    free(s->threads);
    free(s->summary);
    paths_free(&s->paths);
}

int thread_samples_export(const struct ownperf_profile *p, bool apart,
                          int (*put)(struct thread_samples *samples, struct json_writer *j),
                          FILE *out)
{
    size_t sampled = 0;
    vec_each (thread, &p->tasks.threads)
        sampled += thread->kept.weight > 0;
    scoped(thread_samples_free) struct thread_samples s = {
        {on_sample}, {p}, .under_threads = apart && sampled > 1};
    s.threads = calloc(p->tasks.threads.count + 1, sizeof *s.threads);
    s.summary = summary_text(p);
    if (!s.threads || !s.summary || paths_start(&s.paths))
        return fail_memory();
    int err = timeline_play(p, &s.consumer);
    if (err)
        return err;

    struct json_writer j;
    json_start(&j, out, 0);
    json_open_object(&j, NULL);
    err = put(&s, &j);
    json_close(&j);
    json_finish(&j);
    return err;
}

void json_add_thread_name(struct json_writer *j, const struct profile_thread *thread)
{
    json_add_text(j, thread->name);
    json_add_text(j, " (thread ");
    json_add_unsigned(j, thread->tid);
    json_add_text(j, ")");
}
