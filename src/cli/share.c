/* ownperf share: lead the host's shared counters until told to stop. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "http.h"
#include "supervise.h"

struct job {
    char *events;
    const char *socket, **cgroups;
    size_t cgroup_count;
    struct ownperf_leader_options options;
    struct listener listener;
};

static bool parse_mode(const char *text, unsigned *mode)
{
    char *end;
    unsigned long value = strtoul(text, &end, 8);
    if (!value || value > 0777 || end[strspn(end, " \t\r\n")])
        return cli_fail(false, "--mode takes an octal mode such as 660, not \"%s\".", text);
    *mode = value;
    return true;
}

static bool take_option(struct job *job, int option, char **argv)
{
    long threads;
    switch (option) {
    case 'e':
        cli_allow_repeats();
        return cli_add_events(&job->events, optarg);
    case OPTION_SOCKET:
        return (job->socket = optarg);
    case OPTION_GROUP:
        return (job->options.group = optarg);
    case OPTION_MODE:
        return parse_mode(optarg, &job->options.mode);
    case 'G':
        cli_allow_repeats();
        return (job->cgroups[job->cgroup_count++] = optarg);
    case OPTION_THREADS_PER_USER:
        return cli_integer("--threads-per-user", optarg, 1, OWNPERF_SHARED_THREADS_MAX, &threads) &&
               (job->options.threads_per_user = threads);
    default:
        return listener_take_option(&job->listener, option) || cli_bad_option(false, option, argv);
    }
}

/* Returns -1 to go on, or else the exit status. */
static int parse(struct job *job, int argc, char **argv)
{
    for (int option; (option = cli_getopt(argc, argv)) != -1;) {
        if (option == 'h')
            return cli_help();
        if (!take_option(job, option, argv))
            return EXIT_USAGE;
    }
    if (optind < argc)
        return cli_fail(EXIT_USAGE,
                        "share does not take \"%s\". Join events with commas, after -e.",
                        argv[optind]);
    if (!job->events)
        return cli_fail(EXIT_USAGE, "say what to count, as in `ownperf share -e task-clock`.");
    return -1;
}

static int write_metrics(void *context, struct http_request *request, FILE *out)
{
    const struct job *job = context;
    return ownperf_shared_metrics(job->socket, out)
               ? http_refuse(request, 500, "%s", ownperf_error())
               : 200;
}

static bool serve_until_stopped(struct job *job)
{
    static const struct http_page pages[] = {
        {"/metrics", OWNPERF_METRICS_CONTENT_TYPE, NULL,
         "the totals of the host and its cgroups, for Prometheus", write_metrics},
        {0},
    };
    struct http_server *server = NULL;
    if (job->listener.address && !(server = http_start(&job->listener, pages, job)))
        return false;
    cli_fail(0, "sharing counters at %s%s%s%s", job->socket, server ? " and " : "",
             job->listener.url, server ? "/metrics" : "");
    supervise_until(-1);
    http_stop(server);
    return true;
}

static int run_leader(struct job *job)
{
    struct ownperf_leader *leader;
    if (!listener_open(&job->listener) || !supervise_start())
        return 1;
    supervise_raise_file_limit();
    job->options.cgroups = job->cgroups;
    if (ownperf_leader_start(job->socket, job->events, &job->options, &leader))
        return cli_fail(1, "%s", ownperf_error());
    job->socket = ownperf_leader_socket(leader);
    bool good = serve_until_stopped(job);
    ownperf_leader_stop(leader);
    return !good;
}

int cli_share(int argc, char **argv)
{
    struct job job = {.cgroups = calloc(argc, sizeof *job.cgroups),
                      .options.size = sizeof job.options};
    int status = job.cgroups ? parse(&job, argc, argv) : cli_fail(1, "out of memory");
    if (status < 0)
        status = run_leader(&job);
    free(job.cgroups);
    free(job.events);
    return status;
}
