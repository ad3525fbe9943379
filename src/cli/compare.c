/* ownperf compare: run two commands in pairs under the profiler, until it is clear which is slower.
 */
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "compare_order.h"
#include "compare_runner.h"
#include "comparing.h"
#include "seconds.h"
#include "supervise.h"

enum {
    DEFAULT_SECONDS = 60,
    DEFAULT_LEAST_PAIRS = 10,
    RUNS_MAX = 1000000,
    OUTPUT_SHOWN = 16 << 10, /* bytes, from the end of a failed command's */
    BAR_WIDTH = 30,
    CPU_TIME_GRAIN = 20000000, /* nanoseconds by which a recording's figure may be off */
};

static const char *const task_names[TASKS] = {"old", "new", "preparing"};

struct job {
    struct comparing comparing;
    struct runner runner;
    long runs, warmup, least_pairs;
    double time_limit;
    uint64_t load_flags;
    char tracepoints[CLI_LIST_MAX];

    double start;
    long pairs; /* that count, so far */
    struct pair_order order;
    bool has_bar;
    bool has_warned_of_leftovers[TASKS];
    int status; /* to exit with, once a step has failed */
};

static bool take_option(struct job *job, int option, char **argv)
{
    long rate;
    switch (option) {
    case 'd':
        if (!cli_seconds("--time-limit", optarg, &job->time_limit))
            return false;
        return job->time_limit > 0 || cli_fail(false, "--time-limit takes a time above zero.");
    case 'r':
        return cli_integer("--runs", optarg, 2, RUNS_MAX, &job->runs);
    case OPTION_WARMUP:
        return cli_integer("--warmup", optarg, 0, RUNS_MAX, &job->warmup);
    case OPTION_PREPARE:
        job->runner.commands[TASK_PREPARE] = optarg;
        return true;
    case 'F':
        if (!cli_rate("-F", optarg, OWNPERF_RATE_MAX, &rate))
            return false;
        job->runner.recording.rate = rate ? (int32_t)rate : OWNPERF_RATE_OFF;
        return true;
    case OPTION_TRACE:
        return cli_append(&job->runner.recording.tracepoints, job->tracepoints, optarg);
    case OPTION_HEAP:
        job->runner.recording.flags |= OWNPERF_RECORDING_HEAP;
        return true;
    case OPTION_INTERNALS:
        job->load_flags |= OWNPERF_LOAD_INTERNALS;
        return true;
    case OPTION_ARGUMENTS:
        job->load_flags |= OWNPERF_LOAD_EXPORT_ARGUMENTS;
        return true;
    default:
        if (comparing_has_option(option))
            return comparing_take_option(&job->comparing, option);
        return cli_bad_option(false, option, argv);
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
    if (argc - optind != 2)
        return cli_fail(
            EXIT_USAGE,
            "compare takes two commands, each in quotes: the old one, then the new one.");
    for (enum task task = TASK_OLD; task <= TASK_NEW; task++) {
        const char *command = job->runner.commands[task] = argv[optind + task];
        if (!command[strspn(command, " \t\r\n")])
            return cli_fail(EXIT_USAGE, "the %s command is empty.", task_names[task]);
    }
    if (job->runs && job->time_limit > 0)
        return cli_fail(EXIT_USAGE, "give --runs or --time-limit, not both.");
    job->least_pairs = job->time_limit > 0 ? 1 : DEFAULT_LEAST_PAIRS;
    job->time_limit = job->time_limit ?: DEFAULT_SECONDS;
    return -1;
}

static void draw_bar(struct job *job, const char *stage)
{
    if (!isatty(STDERR_FILENO))
        return;
    double elapsed = now() - job->start;
    double done =
        job->runs ? (double)job->pairs / (double)job->runs
                  : MIN(elapsed / job->time_limit, (double)job->pairs / (double)job->least_pairs);
    char bar[BAR_WIDTH + 1] = "";
    memset(bar, '#', (size_t)(MIN(done, 1) * BAR_WIDTH));
    fprintf(stderr, "\r\033[K[%-*s] %s: %ld pairs in %.0f s", BAR_WIDTH, bar, stage, job->pairs,
            elapsed);
    /* A message from a worker then starts at the margin. */
    fputc('\r', stderr);
    job->has_bar = true;
}

static void erase_bar(struct job *job)
{
    if (job->has_bar)
        fputs("\r\033[K", stderr);
    job->has_bar = false;
}

static void show_output(const char *log)
{
    char text[OUTPUT_SHOWN];
    FILE *file = fopen(log, "re");
    if (!file) {
        cli_fail(0, "cannot read its output: %m");
        return;
    }
    bool is_cut = fseek(file, -(long)sizeof text, SEEK_END) == 0;
    size_t size = fread(text, 1, sizeof text, file);
    fclose(file);
    if (!size)
        return;
    fputs(is_cut ? "Its output ended with:\n" : "Its output:\n", stderr);
    fwrite(text, 1, size, stderr);
    if (text[size - 1] != '\n')
        fputc('\n', stderr);
}

static bool check_status(struct job *job, enum task task)
{
    int status = runner_result(&job->runner, task)->wait_status;
    if (status == 0)
        return true;

    erase_bar(job);
    if (WIFSIGNALED(status))
        cli_fail(0, "the %s command died (%s): %s", task_names[task], strsignal(WTERMSIG(status)),
                 job->runner.commands[task]);
    else
        cli_fail(0, "the %s command failed with status %d: %s", task_names[task],
                 WEXITSTATUS(status), job->runner.commands[task]);
    show_output(job->runner.logs[task]);

    /* In a gate, a command's status of 1 would pass for a regression. */
    job->status = supervise_status(status);
    if (!WIFSIGNALED(status) && job->comparing.options.threshold != 0)
        job->status = EXIT_TROUBLE;
    return false;
}

static bool run_batch(struct job *job, struct batch batch)
{
    if (runner_stop_signal(&job->runner) || !runner_run(&job->runner, batch) ||
        runner_stop_signal(&job->runner))
        return false;
    for (size_t i = 0; i < batch.count; i++)
        if (!check_status(job, batch.tasks[i]))
            return false;
    return true;
}

static bool prepare(struct job *job)
{
    return !job->runner.commands[TASK_PREPARE] || run_batch(job, (struct batch){1, {TASK_PREPARE}});
}

static bool run_pair(struct job *job, bool old_first)
{
    enum task first = old_first ? TASK_OLD : TASK_NEW, second = old_first ? TASK_NEW : TASK_OLD;
    if (job->comparing.options.flags & OWNPERF_DIFF_TOGETHER)
        return prepare(job) && run_batch(job, (struct batch){2, {first, second}});
    return prepare(job) && run_batch(job, (struct batch){1, {first}}) && prepare(job) &&
           run_batch(job, (struct batch){1, {second}});
}

static void warn_of_leftovers(struct job *job, enum task task)
{
    if (!runner_result(&job->runner, task)->left_processes || job->has_warned_of_leftovers[task])
        return;
    job->has_warned_of_leftovers[task] = true;
    erase_bar(job);
    cli_fail(0,
             "the %s command left processes running. What they do after its end is not counted, "
             "and may disturb the next run. Have it wait for them.",
             task_names[task]);
}

static bool add_run(struct job *job, enum task task)
{
    warn_of_leftovers(job, task);
    const struct task_result *result = runner_result(&job->runner, task);
    struct ownperf_run run = {sizeof run, job->runner.commands[task], result->cpu_time,
                              result->peak_memory, result->instructions};
    struct ownperf_load_options options = {sizeof options, job->load_flags};
    if (job->runner.recording.flags & OWNPERF_RECORDING_HEAP)
        options.measure = "cpu"; /* for the table of functions */
    struct ownperf_profile *profile;
    int err = ownperf_profile_load(job->runner.recordings[task], &options, &profile);
    if (err)
        return cli_fail(false, "%s", ownperf_error());

    /* The kernel's figure is the more precise one, but lacks children that nobody could wait for.
     */
    struct ownperf_profile_info info = {.size = sizeof info};
    err = ownperf_profile_describe(profile, &info);
    if (info.cpu_time > run.cpu_time + run.cpu_time / 10 + CPU_TIME_GRAIN)
        run.cpu_time = info.cpu_time;
    err = err
              ?: ownperf_comparison_add(job->comparing.comparison, (enum ownperf_side)task, profile,
                                        &run);
    ownperf_profile_free(profile);
    return !err || cli_fail(false, "%s", ownperf_error());
}

/* Whether another pair, as long as those so far, would end past the limit. */
static bool time_is_up(const struct job *job)
{
    double elapsed = now() - job->start;
    return job->pairs >= job->least_pairs &&
           elapsed + elapsed / (double)(job->pairs + job->warmup) > job->time_limit;
}

static bool run_pairs(struct job *job)
{
    job->start = now();
    uint64_t seed = (uint64_t)(job->start * 1e9);
    memcpy(job->order.random, &seed, sizeof job->order.random);
    for (long i = 0; i < job->warmup; i++) {
        if (!run_pair(job, true))
            return false;
        draw_bar(job, "warming up");
    }

    for (;;) {
        if (job->pairs || job->warmup) /* the first run may print notices */
            draw_bar(job, "comparing");
        bool old_first = old_goes_first(&job->order, job->runs ? job->runs - job->pairs : 0);
        if (!run_pair(job, old_first) || !add_run(job, TASK_OLD) || !add_run(job, TASK_NEW))
            return false;
        job->pairs++;
        if (job->runs ? job->pairs == job->runs : time_is_up(job))
            return true;

        int can_stop = job->runs ? 0 : ownperf_comparison_can_stop(job->comparing.comparison);
        if (can_stop)
            return can_stop > 0 || cli_fail(false, "%s", ownperf_error());
    }
}

/* Checked first, so that a mistyped directory does not cost all the runs. A pipe is not tried,
 * since closing it would end it for its reader. */
static bool can_write_outputs(const struct comparing *c)
{
    for (size_t i = 0; i < c->output_count; i++) {
        struct stat st;
        struct ownperf_output *trial;
        FILE *stream;
        if (stat(c->outputs[i], &st) == 0 && S_ISFIFO(st.st_mode))
            continue;
        if (ownperf_output_open(c->outputs[i], OWNPERF_OUTPUT_PRIVATE, &trial, &stream))
            return cli_fail(false, "%s", ownperf_error());
        ownperf_output_close(trial, false);
    }
    return true;
}

static int run(struct job *job)
{
    supervise_occupy_standard_descriptors();
    if (!comparing_start(&job->comparing) || !can_write_outputs(&job->comparing))
        return EXIT_USAGE;
    bool is_done = runner_start(&job->runner) && run_pairs(job);
    erase_bar(job);
    runner_stop(&job->runner);
    if (is_done)
        job->status = comparing_finish(&job->comparing);

    int signal = runner_stop_signal(&job->runner);
    if (signal == SIGINT && !is_done && job->pairs > 1) {
        cli_fail(0, "interrupted. The figures so far:");
        ownperf_comparison_report(job->comparing.comparison, stdout);
    }
    return signal ? supervise_status(W_EXITCODE(0, signal)) : job->status;
}

int cli_compare(int argc, char **argv)
{
    /* Reading debug information would take longer than many a run. */
    struct job job = {.comparing.options.flags = OWNPERF_DIFF_PAIRED,
                      .warmup = 1,
                      .load_flags = OWNPERF_LOAD_NO_DEBUG_INFO,
                      .status = EXIT_TROUBLE};
    int status = parse(&job, argc, argv);
    if (status < 0)
        status = run(&job);
    ownperf_comparison_free(job.comparing.comparison);
    return supervise_finish(status);
}
