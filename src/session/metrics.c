/* The public face of a recording's metrics. */
#include <ownperf/metrics.h>
#include <unistd.h>

#include "base/memory_stream.h"
#include "os/cpus.h"
#include "output/metrics/exposition.h"
#include "session/recorder.h"

struct scrape {
    struct ownperf_recording *recording;
    char *text;
};

void recorder_fetch_totals(struct ownperf_recording *r)
{
    struct output *out = &r->collector->out;
    if (r->metrics && r->link_to_writer && !r->ended && !out->error)
        output_failed(out, writer_link_fetch_totals(r->link_to_writer, r->metrics));
}

/* Returns whether they are up to date. */
static bool update_traced_totals(struct ownperf_recording *r)
{
    pthread_mutex_lock(&r->lock);
    recorder_fetch_totals(r);
    bool is_current = !r->collector->out.error;
    pthread_mutex_unlock(&r->lock);
    return is_current;
}

/* On the worker, which has the counters but not the caller's stream. */
static int write_to_memory(void *argument)
{
    struct scrape *scrape = argument;
    struct ownperf_recording *r = scrape->recording;
    size_t size;
    if (worker_lost_descriptors(&r->worker))
        return fail(EBADF, "the program closed ownperf's descriptors");
    FILE *out = memory_stream_open(&scrape->text, &size);
    if (!out)
        return fail_memory();
    bool is_current = !r->link_to_writer || update_traced_totals(r);
    int err = metrics_write(r->metrics, is_current && !r->ended, out);
    return fclose(out) && !err ? fail_memory() : err;
}

int ownperf_recording_metrics(struct ownperf_recording *r, FILE *out)
{
    if (r->recorder != getpid())
        return fail(ECHILD, "the recording belongs to the process that started it, %d",
                    r->recorder);
    if (!r->metrics)
        return fail(EINVAL,
                    "the recording keeps no metrics. Start it with OWNPERF_RECORDING_METRICS.");
    struct scrape scrape = {r};
    int err = worker_call(&r->worker, write_to_memory, &scrape);
    if (!err)
        fputs(scrape.text, out);
    free(scrape.text);
    return err ?: exposition_end(out);
}

void ownperf_thread_housekeeping(void)
{
    char name[16] = "";
    pthread_getname_np(pthread_self(), name, sizeof name);
    cpus_do_housekeeping(name, NULL);
}
