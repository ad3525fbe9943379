/* ownperf record, and with serve.c, ownperf serve. */
#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <string.h>

#include "cli.h"
#include "init.h"
#include "reading.h"
#include "record_syscalls.h"
#include "serve.h"
#include "supervise.h"
#include "target.h"

enum {
    PIECE_DURATION_MIN = 100000000
};

struct job {
    struct ownperf_recording_options options;
    struct service *service; /* NULL unless this is `serve` */
    const char *directory;
    struct cli_target running;
    bool quiet;
    char threads[CLI_LIST_MAX], cpus[CLI_LIST_MAX], tracepoints[CLI_LIST_MAX];
    char syscalls[CLI_LIST_MAX];
};

static bool take_engine(enum ownperf_engine *engine)
{
    static const char *const names[] = {[OWNPERF_ENGINE_AUTO] = "auto",
                                        [OWNPERF_ENGINE_PERF] = "perf",
                                        [OWNPERF_ENGINE_TIMER] = "timer",
                                        [OWNPERF_ENGINE_PACED] = "paced"};
    int found = cli_keyword(optarg, names, CLI_COUNT(names));
    if (found < 0)
        return cli_fail(false, "--engine takes auto, perf, timer or paced, not \"%s\".", optarg);
    *engine = found;
    return true;
}

static bool take_duration(const char *option, uint64_t *duration)
{
    double seconds;
    if (!cli_seconds(option, optarg, &seconds))
        return false;
    *duration = (uint64_t)(seconds * 1e9);
    return *duration || cli_fail(false, "%s takes a time above zero.", option);
}

static bool take_size(const char *option, long most, uint64_t *bytes)
{
    long value = 0;
    bool good = cli_bytes(option, optarg, OWNPERF_BUFFER_BYTES_MIN, most, &value);
    *bytes = value;
    return good;
}

static bool take_trace_option(struct job *job, int option, char **argv)
{
    struct ownperf_recording_options *o = &job->options;
    switch (option) {
    case OPTION_THREADS:
        return cli_append(&o->threads, job->threads, optarg);
    case OPTION_CPUS:
        return cli_append(&o->cpus, job->cpus, optarg);
    case OPTION_TRACE:
        return cli_append(&o->tracepoints, job->tracepoints, optarg);
    case OPTION_TRACE_BUFFER:
        return take_size("--trace-buffer", OWNPERF_BUFFER_BYTES_MAX, &o->buffer_bytes);
    case OPTION_TRACE_MEMORY:
        return take_size("--trace-memory", 1L << 40, &o->memory_bytes);
    case OPTION_FLIGHT_RECORDER:
        o->snapshot_signal = SIGUSR1;
        o->flags |= OWNPERF_RECORDING_FLIGHT_RECORDER;
        return true;
    case OPTION_SYSTEM_CLOCK:
        o->flags |= OWNPERF_RECORDING_SYSTEM_CLOCK;
        return true;
    default:
        return take_syscall_option(o, job->syscalls, option, argv);
    }
}

static bool take_directory(struct job *job)
{
    static const char *const exports[] = {".html", ".svg", ".pprof", ".folded", ".json"};
    const char *extension = strrchr(optarg, '.') ?: "";
    for (size_t i = 0; i < CLI_COUNT(exports); i++)
        if (!strcasecmp(extension, exports[i]))
            return cli_fail(false,
                            "-o names the recording, which is a directory. Record without it, and "
                            "then make \"%s\" with `ownperf export`.",
                            optarg);
    job->directory = optarg;
    return true;
}

static bool take_option(struct job *job, int option, char **argv)
{
    long value = 0;
    bool good = true;
    if (cli_target_has_option(option))
        return cli_target_take_option(&job->running, option);
    switch (option) {
    case 'o':
        return take_directory(job);
    case 'e':
        job->options.event = optarg;
        break;
    case OPTION_LOCKS:
        job->options.flags |= OWNPERF_RECORDING_LOCKS;
        break;
    case OPTION_WALL:
        job->options.flags |= OWNPERF_RECORDING_WALL;
        break;
    case OPTION_HEAP:
        job->options.flags |= OWNPERF_RECORDING_HEAP;
        break;
    case OPTION_HEAP_INTERVAL:
        good = cli_bytes("--heap-interval", optarg, 1, 1L << 32, &value);
        job->options.heap_interval = value;
        break;
    case 'q':
        job->quiet = true;
        job->options.notice = NULL;
        break;
    case 'F':
        good = cli_rate("-F", optarg, OWNPERF_RATE_MAX, &value);
        job->options.rate = value ? (int32_t)value : OWNPERF_RATE_OFF;
        break;
    case OPTION_STACK_SIZE:
        good = cli_bytes("--stack-size", optarg, OWNPERF_STACK_BYTES_MIN, OWNPERF_STACK_BYTES_MAX,
                         &value);
        job->options.stack_bytes = value;
        break;
    case 'd':
        return take_duration("-d", &job->options.duration);
    case OPTION_ROTATE:
        return take_duration("--rotate", &job->options.piece_duration) &&
               (job->options.piece_duration >= PIECE_DURATION_MIN ||
                cli_fail(false, "--rotate takes 100 ms or more, not \"%s\".", optarg));
    case OPTION_MAX_SIZE:
        good = cli_bytes("--max-size", optarg, OWNPERF_DISK_BYTES_MIN, 1L << 50, &value);
        job->options.disk_bytes = value;
        break;
    case OPTION_ENGINE:
        return take_engine(&job->options.engine);
    default:
        return take_trace_option(job, option, argv);
    }
    return good;
}

static void print_directory(const char *directory)
{
    if (strcmp(directory, DEFAULT_DIRECTORY) != 0) {
        fputc(' ', stderr);
        print_path(directory, stderr);
    }
}

static void print_recording_summary(const struct job *job)
{
    const char *directory = job->directory;
    struct ownperf_load_options load = {sizeof load, .flags = OWNPERF_LOAD_FOR_SUMMARY};
    struct ownperf_report_options report = {
        sizeof report, OWNPERF_REPORT_SUMMARY | OWNPERF_REPORT_FUNCTIONS | OWNPERF_REPORT_TRACES,
        .rows = 5};
    struct ownperf_profile *profile;
    if (ownperf_profile_load(directory, &load, &profile)) {
        cli_fail(0, "cannot sum the recording up: %s", ownperf_error());
        return;
    }
    report.flags |= asks_for_syscalls(&job->options) ? OWNPERF_REPORT_SYSCALLS : 0;
    print_summary(profile, &report, "ownperf: ");
    ownperf_profile_free(profile);

    fputs("\nNext: ownperf report", stderr);
    print_directory(directory);
    fputs("\n  or: ownperf export", stderr);
    print_directory(directory);
    fputs(job->options.tracepoints ? " -o timeline.trace.json\n" : " -o flame.html\n", stderr);
}

/* Returns whether the recording succeeded. */
static bool record_until_end(const struct job *job, struct ownperf_recording *recording)
{
    if (!job->service || !serve_until_end(job->service, recording))
        supervise_until(ownperf_recording_fd(recording));
    if (ownperf_recording_stop(recording))
        return cli_fail(false, "%s\nThe recording ends there, and the program is not affected.",
                        ownperf_error());
    if (!job->quiet && !job->service) {
        supervise_work_is_saved();
        print_recording_summary(job);
    }
    return true;
}

/* Whether the user's options are at fault. Any other failure must not keep a service from starting.
 */
static bool is_usage_error(int err)
{
    return err == -EINVAL || err == -ENOENT || err == -E2BIG || err == -EEXIST;
}

static int record_command(const struct job *job, char **command)
{
    struct ownperf_recording *recording;
    pid_t pid;
    int err = ownperf_recording_spawn(job->directory, command, &job->options, &pid, &recording);
    if (err && !pid && (job->service || init_is_parent()) && !is_usage_error(err))
        return supervise_exec_unmeasured(command);
    if (err)
        return cli_fail(pid ? cli_exec_status(-err) : EXIT_OWN_FAILURE, "%s", ownperf_error());

    supervise_child(pid);
    supervise_release_descriptors();
    supervise_raise_file_limit(); /* only now, so that the command keeps its own */
    if (job->service)
        supervise_as_service();
    bool good = record_until_end(job, recording);
    int status = supervise_reap(job->quiet ? NULL : "the recording has ended");
    return good || job->service ? status : EXIT_OWN_FAILURE;
}

static int record_running(const struct job *job)
{
    struct ownperf_recording *recording;
    supervise_raise_file_limit();
    const struct ownperf_target *target = &job->running.target;
    char name[CLI_TARGET_NAME_MAX];
    int err = job->service
                  ? serve_attach(job->service, job->directory, target, &job->options, &recording)
                  : ownperf_recording_attach_to(job->directory, target, &job->options, &recording);
    if (err)
        return cli_fail(EXIT_OWN_FAILURE, "%s", ownperf_error());
    if (!job->quiet && !job->options.duration && !job->service)
        cli_fail(0, "recording %s until %sCtrl-C", cli_target_name(&job->running, name),
                 !target->processes               ? ""
                 : strchr(target->processes, ',') ? "they end, or "
                                                  : "it ends, or ");
    return record_until_end(job, recording) ? 0 : EXIT_OWN_FAILURE;
}

static int run(struct service *service, int argc, char **argv)
{
    struct job job = {{sizeof job.options, OWNPERF_RECORDING_NO_WRITER, .notice = cli_notice},
                      service,
                      .directory = service ? NULL : DEFAULT_DIRECTORY};
    for (int option; (option = cli_getopt(argc, argv)) != -1;) {
        if (option == 'h')
            return cli_help();
        if (service && serve_has_option(option) ? !serve_take_option(service, option, &job.options)
                                                : !take_option(&job, option, argv))
            return EXIT_OWN_FAILURE;
    }
    bool is_running = cli_target_is_given(&job.running);
    if (!cli_target_check(&job.running))
        return EXIT_OWN_FAILURE;
    if (is_running && optind < argc)
        return cli_fail(EXIT_OWN_FAILURE, "give either a command or one of -p, --cgroup and -a, "
                                          "not both. To stop after a time, give -d.");
    if (!is_running && optind == argc)
        return cli_fail(
            EXIT_OWN_FAILURE,
            "no command to record. Give one after --, or use -p PID, --cgroup PATH or -a.");

    if (service)
        service->quiet = job.quiet;
    if (!supervise_start() || (service && !serve_prepare(service, job.directory, &job.options)))
        return EXIT_OWN_FAILURE;
    if (job.options.snapshot_signal)
        supervise_release(job.options.snapshot_signal);
    return is_running ? record_running(&job)
                      : supervise_finish(record_command(&job, argv + optind));
}

int cli_record(int argc, char **argv)
{
    return run(NULL, argc, argv);
}

int cli_serve(int argc, char **argv)
{
    struct service service = {0};
    return run(&service, argc, argv);
}
