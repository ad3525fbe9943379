#include "serve.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "http.h"
#include "supervise.h"
#include "target.h"

enum {
    DEFAULT_RATE = 99,
    DEFAULT_DISK_BYTES = 256 << 20,
    DEFAULT_SECONDS = 30,
    SECONDS_MAX = 600,
    PROFILES_MAX = 8,
};

bool serve_has_option(int option)
{
    return option == OPTION_COUNTERS || option == OPTION_LISTEN || option == OPTION_TOKEN_FILE ||
           option == OPTION_NO_AUTH;
}

bool serve_take_option(struct service *service, int option,
                       struct ownperf_recording_options *options)
{
    return listener_take_option(&service->listener, option) ||
           cli_append(&options->counters, service->counters, optarg);
}

bool serve_prepare(struct service *service, const char *directory,
                   struct ownperf_recording_options *options)
{
    if (!service->listener.address)
        return cli_fail(false, "say where to listen, as in `ownperf serve --listen 9464 -- "
                               "COMMAND`.");
    options->flags |= OWNPERF_RECORDING_METRICS;
    service->wall = options->flags & OWNPERF_RECORDING_WALL;
    options->rate = options->rate ?: DEFAULT_RATE;
    service->traces_by_default = !options->tracepoints;
    options->tracepoints = options->tracepoints ?: "*";
    /* Even a session that chooses none would keep the program from recording its own. */
    if (!strcmp(options->tracepoints, "!*"))
        options->tracepoints = NULL;
    if (directory && !options->disk_bytes)
        options->disk_bytes = DEFAULT_DISK_BYTES;
    return listener_open(&service->listener);
}

int serve_attach(const struct service *service, const char *directory,
                 const struct ownperf_target *target,
                 const struct ownperf_recording_options *options,
                 struct ownperf_recording **recording)
{
    /* Only processes can be traced. */
    if (target->processes || !service->traces_by_default) {
        int err = ownperf_recording_attach_to(directory, target, options, recording);
        if (!err || !service->traces_by_default)
            return err;
    }
    struct ownperf_recording_options untraced = *options;
    untraced.tracepoints = NULL;
    int err = ownperf_recording_attach_to(directory, target, &untraced, recording);
    if (!err && target->processes && !service->quiet)
        cli_fail(0, "the metrics have no spans. For those, start the program under ownperf, or "
                    "with OWNPERF_ATTACH=1.");
    return err;
}

static int write_metrics(void *context, struct http_request *request, FILE *out)
{
    const struct service *service = context;
    return ownperf_recording_metrics(service->recording, out)
               ? http_refuse(request, 500, "%s", ownperf_error())
               : 200;
}

/* A whole number from 0 to `most`; 0 if there is none. -1 for anything else. */
static long number_in(const struct http_request *request, const char *name, long most)
{
    const char *text = http_argument(request, name) ?: "";
    char *end;
    long value = strtol(text, &end, 10);
    return value < 0 || value > most || end[strspn(end, " \t\r\n")] ? -1 : value;
}

static int take_profile(struct http_request *request, const struct ownperf_profile_options *options,
                        long seconds, FILE *out)
{
    struct ownperf_profile *profile = NULL;
    void *bytes = NULL;
    size_t size;
    int err = ownperf_profile_start(NULL, options, &profile);
    if (!err)
        http_wait(request, (double)seconds);
    err = err ?: ownperf_profile_stop(profile)
              ?: ownperf_profile_save_to_memory(profile, "pprof", &bytes, &size);
    int status = err ? http_refuse(request, 500, "%s", ownperf_error()) : 200;
    if (!err)
        fwrite(bytes, 1, size, out);
    free(bytes);
    ownperf_profile_free(profile);
    return status;
}

static int write_profile(void *context, struct http_request *request, FILE *out)
{
    struct service *service = context;
    long seconds = number_in(request, "seconds", SECONDS_MAX),
         lines = number_in(request, "lines", 1);
    if (seconds < 0)
        return http_refuse(
            request, 400,
            "\"seconds\" takes a whole number from 1 to %d, or 0 for the default of %d.",
            SECONDS_MAX, DEFAULT_SECONDS);
    if (lines < 0)
        return http_refuse(request, 400, "\"lines\" takes 0 or 1.");

    struct ownperf_profile_options options = {
        sizeof options, lines ? OWNPERF_PROFILE_DEBUG_INFO : 0, .recording = service->recording};
    options.flags |= service->wall ? OWNPERF_PROFILE_WALL : 0;
    int status = ++service->profiles > PROFILES_MAX
                     ? http_refuse(request, 429, "%d profiles are being taken already. Try later.",
                                   PROFILES_MAX)
                     : take_profile(request, &options, seconds ?: DEFAULT_SECONDS, out);
    service->profiles--;
    return status;
}

static int write_totals(const struct service *service, const char *name,
                        struct http_request *request, FILE *out)
{
    long lines = number_in(request, "lines", 1);
    if (lines < 0)
        return http_refuse(request, 400, "\"lines\" takes 0 or 1.");
    /* Go would give the change over that time, so totals would be taken for one. */
    if (number_in(request, "seconds", SECONDS_MAX))
        return http_refuse(request, 400,
                           "This profile counts from the start, and takes no \"seconds\". For a "
                           "change, fetch it twice and use `go tool pprof -base`.");
    int err = ownperf_recording_pprof(service->recording, name,
                                      lines ? OWNPERF_PROFILE_DEBUG_INFO : 0, out);
    return err ? http_refuse(request, err == -ENOENT ? 404 : 500, "%s", ownperf_error()) : 200;
}

#define TOTALS_PAGE(name)                                                           \
    static int write_##name(void *service, struct http_request *request, FILE *out) \
    {                                                                               \
        return write_totals(service, #name, request, out);                          \
    }

TOTALS_PAGE(heap)
TOTALS_PAGE(allocs)
TOTALS_PAGE(mutex)
TOTALS_PAGE(block)

bool serve_until_end(struct service *service, struct ownperf_recording *recording)
{
    static const struct http_page pages[] = {
        {"/metrics", OWNPERF_METRICS_CONTENT_TYPE, NULL,
         "counters, spans, and ownperf's losses and cost, for Prometheus", write_metrics},
        {"/debug/pprof/profile", "application/octet-stream", "profile",
         "a profile of the next ?seconds=N (default: 30); &lines=1 adds source lines",
         write_profile},
        {"/debug/pprof/heap", "application/octet-stream", "heap",
         "with --heap: the memory in use, by who allocated it", write_heap},
        {"/debug/pprof/allocs", "application/octet-stream", "allocs",
         "with --heap: all allocations since the start", write_allocs},
        {"/debug/pprof/mutex", "application/octet-stream", "mutex",
         "with --locks: waits for locks since the start, by who held them", write_mutex},
        {"/debug/pprof/block", "application/octet-stream", "block",
         "with --locks: the same, by who waited", write_block},
        {0},
    };
    service->recording = recording;
    struct http_server *server = http_start(&service->listener, pages, service);
    if (!server)
        return false;
    if (!service->quiet || service->listener.chose_port)
        cli_fail(0, "serving %s/metrics and /debug/pprof/profile", service->listener.url);
    supervise_until(ownperf_recording_fd(recording));
    http_stop(server);
    return true;
}
