/* Hands spans and labels from one thread to another. It is C and C++ alike. */
#include <ownperf/ownperf.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static struct job {
    int id;
    struct ownperf_labels labels;
} job;

/* Prints the calling thread's labels, which a hand-over of some other span only copies. */
static void show_labels(const char *when)
{
    struct ownperf_labels labels = {0, {0}};
    OWNPERF_HAND_OVER("peek", job.id, &labels);
    printf("%s:", when);
    for (uint32_t i = 0; i < labels.length; i++)
        putchar(labels.text[i] == '\n' ? ';' : labels.text[i]);
    putchar('\n');
}

static __attribute__((noinline)) void work_on_request(void)
{
    OWNPERF_FUNCTION_SPAN();
    if (ownperf_sample_now())
        puts(ownperf_error());
}

static void *second_stage(void *unused)
{
    ownperf_label_set("pool", "io");
    OWNPERF_TAKE_OVER("request", job.id, &job.labels);
    show_labels("taken");
    work_on_request();
    OWNPERF_SPAN_BEGIN("query", &job);
    OWNPERF_SPAN_END("query", &job);
    show_labels("after an inner span");
    ownperf_label_set("stage", "2");
    OWNPERF_HAND_OVER("request", job.id, &job.labels);
    show_labels("handed on");
    return unused;
}

static void *last_stage(void *unused)
{
    OWNPERF_TAKE_OVER("request", job.id, &job.labels);
    show_labels("taken again");
    OWNPERF_SPAN_END("request", job.id);
    show_labels("ended");

    memset(&job.labels, 0xff, sizeof job.labels);
    OWNPERF_TAKE_OVER("peek", 0, &job.labels);
    show_labels("never filled");
    OWNPERF_TAKE_OVER("peek", 0, NULL);
    return unused;
}

/* A worker takes over two spans, and hands the first on while it has the labels of the second. */
static void *batch(void *unused)
{
    struct ownperf_labels first, second;
    ownperf_label_set("tenant", "east");
    OWNPERF_HAND_OVER("peek", 1, &first);
    ownperf_label_set("tenant", "west");
    OWNPERF_HAND_OVER("peek", 2, &second);
    ownperf_label_clear();
    OWNPERF_TAKE_OVER("peek", 1, &first);
    OWNPERF_TAKE_OVER("peek", 2, &second);
    OWNPERF_HAND_OVER("peek", 1, &first);
    OWNPERF_HAND_OVER("peek", 2, &second);
    OWNPERF_TAKE_OVER("peek", 1, &first);
    show_labels("first of a batch");
    return unused;
}

static int run_thread(void *(*function)(void *))
{
    pthread_t thread;
    return pthread_create(&thread, NULL, function, NULL) || pthread_join(thread, NULL);
}

int main(void)
{
    const char *path = "/cart";
    int evaluated = 0;
    job.id = 7;
    ownperf_label_set("tenant", "north");
    OWNPERF_SPAN_BEGIN("request", job.id, path);
    OWNPERF_VALUE("depth", 1);
    OWNPERF_HAND_OVER("request", job.id + evaluated++, &job.labels);
    ownperf_label_clear();
    OWNPERF_VALUE("depth", -0.5);
    return run_thread(second_stage) || run_thread(last_stage) || run_thread(batch) ||
           evaluated != 1;
}
