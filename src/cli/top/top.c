/* ownperf top. A continuous profile delivers a period each interval, on a thread of the library's.
 * This thread shows the window of periods, on the screen or as plain tables. */
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "../cli.h"
#include "../supervise.h"
#include "../target.h"
#include "command_output.h"
#include "screen.h"
#include "terminal.h"

enum {
    DEFAULT_RATE = 199,
    DEFAULT_ROWS = 20,
};

/* In seconds. */
#define INTERVAL_MIN 0.1
#define DEFAULT_WINDOW 5.0
#define HISTORY 60.0 /* which is also the longest interval and window */

struct top {
    struct cli_target target;
    char **command; /* or NULL */
    struct ownperf_recording_options options;
    struct query query;
    bool names_measure, names_window;
    double interval, window_seconds;
    long rows;
    bool is_plain;

    struct ownperf_recording *recording;
    struct ownperf_profile *profile;
    /* The delivering thread leaves a period here, and then writes to the descriptor. */
    struct period *_Atomic delivered;
    int delivery_fd;
    _Atomic bool is_out_of_memory;

    struct window window;
    bool has_gap; /* a pause has parted the window from the next period */
    bool has_printed, has_warned;
    struct screen screen;
};

/* Why the main loop ended. */
enum ending {
    ENDED_BY_TARGET, /* or by the duration, or a failure of the recording */
    ENDED_BY_SIGNAL,
    ENDED_BY_KEY,
    ENDED_BY_FAILURE, /* to write, or to get memory */
};

static bool check_seconds(const char *option, double seconds)
{
    return (seconds >= INTERVAL_MIN && seconds <= HISTORY) ||
           cli_fail(false, "%s takes a time from 100ms to 60s, not %gs.", option, seconds);
}

static bool take_grouping(struct query *query)
{
    int found = cli_keyword(optarg, grouping_names, GROUPINGS);
    if (found < 0)
        return cli_fail(false, "--by takes function, program, process, thread or unit, not \"%s\".",
                        optarg);
    query->by = found;
    return true;
}

static bool take_measure(struct top *top)
{
    static const char *const with_hyphen[] = {"cpu", "off-cpu", "wall"};
    int found = cli_keyword(optarg, strchr(optarg, '-') ? with_hyphen : measure_names, MEASURES);
    if (found < 0)
        return cli_fail(false, "--measure takes cpu, off_cpu or wall, not \"%s\".", optarg);
    top->query.measure = found;
    top->names_measure = true;
    top->options.flags |= found == MEASURE_SAMPLED ? 0 : OWNPERF_RECORDING_WALL;
    return true;
}

static bool take_option(struct top *top, int option, char **argv)
{
    long rate;
    double seconds;
    switch (option) {
    case OPTION_BY:
        return take_grouping(&top->query);
    case OPTION_MEASURE:
        return take_measure(top);
    case OPTION_WALL:
        top->options.flags |= OWNPERF_RECORDING_WALL;
        return true;
    case 'e':
        top->options.event = optarg;
        return true;
    case 'F':
        if (!cli_rate("-F", optarg, OWNPERF_RATE_MAX, &rate))
            return false;
        top->options.rate = (int32_t)rate;
        return rate || cli_fail(false, "-F takes a rate above zero.");
    case 'I':
        return cli_interval("-I", optarg, &top->interval);
    case OPTION_WINDOW:
        top->names_window = true;
        return cli_seconds("--window", optarg, &top->window_seconds);
    case 'd':
        if (!cli_seconds("-d", optarg, &seconds))
            return false;
        top->options.duration = (uint64_t)(seconds * 1e9);
        return top->options.duration || cli_fail(false, "-d takes a time above zero.");
    case OPTION_PLAIN:
        top->is_plain = true;
        return true;
    case 'n':
        return cli_integer("-n", optarg, 1, INT_MAX, &top->rows);
    default:
        return cli_target_has_option(option) ? cli_target_take_option(&top->target, option)
                                             : cli_bad_option(false, option, argv);
    }
}

static bool has_units(const struct top *top)
{
    return top->target.target.cgroup || top->target.target.flags & OWNPERF_TARGET_MACHINE;
}

static bool settle_options(struct top *top)
{
    if (!check_seconds("-I", top->interval) ||
        (top->names_window && !check_seconds("--window", top->window_seconds)))
        return false;
    bool has_target = cli_target_is_given(&top->target);
    if (has_target && top->command)
        return cli_fail(false, "give either a command or a target that is running, not both.");
    /* A script says what it means, or an empty variable would have it sample everyone. */
    if (!has_target && !top->command && !isatty(STDOUT_FILENO))
        return cli_fail(false, "without a terminal, say what to show: a command after --, -p PID, "
                               "--cgroup PATH, or -a for the whole machine.");
    if (!has_target && !top->command)
        cli_target_take_option(&top->target, 'a');
    if (!cli_target_check(&top->target))
        return false;
    if (top->query.by == BY_UNIT && !has_units(top))
        return cli_fail(false, "--by unit needs --cgroup or -a.");
    if (top->options.flags & OWNPERF_RECORDING_WALL && !top->names_measure)
        top->query.measure = MEASURE_WALL;

    const char *term = getenv("TERM") ?: "";
    top->is_plain |= !isatty(STDOUT_FILENO) || !*term || !strcmp(term, "dumb");
    top->is_plain = top->is_plain || !terminal_load();
    return true;
}

/* A period that the main thread has not taken by now is dropped, as when its output is blocked. */
static void deliver(void *context, struct ownperf_profile *profile)
{
    struct top *top = context;
    struct period *period = period_make(profile);
    ownperf_profile_free(profile);
    if (period)
        period_free(atomic_exchange(&top->delivered, period));
    else
        top->is_out_of_memory = true;
    eventfd_write(top->delivery_fd, 1);
}

static void add_to_window(struct top *top, struct period *period)
{
    double seconds = top->window_seconds ?: (top->is_plain ? 0 : DEFAULT_WINDOW);
    size_t most = top->has_gap ? 1 : (size_t)lround(seconds / top->interval);
    window_add(&top->window, period, most);
    top->has_gap = top->screen.is_table_current = false;
}

static bool print_table(struct top *top)
{
    const char *caveats = top->window.newest->caveats;
    if (caveats && !top->has_warned)
        fprintf(stderr, "ownperf: %s", caveats);
    top->has_warned |= caveats != NULL;
    top->has_printed = true;

    struct table table = {0};
    if (table_build(&table, &top->window, &top->query, 0))
        table_print(&table, &top->window, &top->query, top->rows, stdout);
    else
        top->is_out_of_memory = true;
    table_free(&table);
    return fflush(stdout) == 0;
}

/* False if the output has failed. */
static bool take_delivery(struct top *top)
{
    eventfd_t count;
    eventfd_read(top->delivery_fd, &count);
    struct period *period = atomic_exchange(&top->delivered, NULL);
    if (period && top->screen.is_paused) {
        period_free(period);
        top->has_gap = true;
    } else if (period) {
        add_to_window(top, period);
        return !top->is_plain || print_table(top);
    }
    return true;
}

/* Draw, and again after each key that waits, since a key acts on what is shown. False to quit. */
static bool update_screen(struct top *top)
{
    for (int key = 0;;) {
        if (key && !screen_take_key(&top->screen, key))
            return false;
        if (!screen_draw(&top->screen)) {
            top->is_out_of_memory = true;
            return true;
        }
        if (!(key = terminal_key()))
            return true;
    }
}

static enum ending show_until_end(struct top *top)
{
    enum {
        RECORDING,
        STOP,
        DELIVERY,
        KEYS,
        OUTPUT,
        DESCRIPTORS
    };
    struct pollfd polls[DESCRIPTORS] = {
        [RECORDING] = {ownperf_recording_fd(top->recording), POLLIN, 0},
        [STOP] = {supervise_stop_fd(), POLLIN, 0},
        [DELIVERY] = {top->delivery_fd, POLLIN, 0},
        [KEYS] = {top->is_plain ? -1 : terminal_fd(), POLLIN, 0},
    };
    const sigset_t *mask = top->is_plain ? NULL : terminal_waiting_mask();

    for (bool has_news = true;;) {
        if (has_news && !top->is_plain && !update_screen(top))
            return ENDED_BY_KEY;
        if (top->is_out_of_memory)
            return ENDED_BY_FAILURE;
        polls[OUTPUT] = (struct pollfd){command_output_fd(), POLLIN, 0};
        int ready = ppoll(polls, DESCRIPTORS, NULL, mask);
        if (ready < 0 && errno != EINTR)
            top->is_out_of_memory = true; /* its only other failure */
        has_news = ready < 0 || polls[DELIVERY].revents || polls[KEYS].revents;
        if (ready < 0)
            continue;

        if (polls[STOP].revents)
            return ENDED_BY_SIGNAL;
        if (polls[KEYS].revents & ~POLLIN) /* the terminal is gone */
            return ENDED_BY_SIGNAL;
        if (polls[RECORDING].revents)
            return ENDED_BY_TARGET;
        if (polls[OUTPUT].revents)
            command_output_take();
        if (polls[DELIVERY].revents && !take_delivery(top))
            return ENDED_BY_FAILURE;
    }
}

/* The screen is gone by now, so leave a table of what it would have shown. */
static void print_last_table(struct top *top)
{
    top->screen.is_paused = false;
    take_delivery(top);
    struct period *period = period_make(top->profile);
    if (!period) {
        top->is_out_of_memory = true;
    } else if (top->has_printed && !period->figures.samples) {
        period_free(period);
    } else {
        add_to_window(top, period);
        print_table(top);
    }
}

static void name_target(const struct top *top, char name[LINE_MAX_BYTES])
{
    char running[CLI_TARGET_NAME_MAX];
    size_t length = 0;
    if (!top->command)
        snprintf(name, LINE_MAX_BYTES, "%s", cli_target_name(&top->target, running));
    for (char **word = top->command; word && *word && length < LINE_MAX_BYTES; word++)
        length += snprintf(name + length, LINE_MAX_BYTES - length, "%s ", *word);
}

/* Returns false after a message, if ownperf itself has failed. */
static bool show(struct top *top, enum ending *ending)
{
    bool has_waits = top->options.flags & OWNPERF_RECORDING_WALL;
    struct ownperf_profile_options options = {
        .size = sizeof options,
        .flags = has_waits ? OWNPERF_PROFILE_WALL : 0,
        .recording = top->recording,
        .period = (uint64_t)(top->interval * 1e9),
        .deliver = deliver,
        .context = top,
        .history = top->is_plain ? 0 : (uint64_t)(HISTORY * 1e9),
    };
    int err = ownperf_profile_start(NULL, &options, &top->profile);
    if (err) {
        command_output_release();
        /* The first means that the target has ended already. */
        return err == -ESRCH || cli_fail(false, "%s", ownperf_error());
    }

    char target[LINE_MAX_BYTES];
    name_target(top, target);
    top->query.event = top->options.event;
    top->screen = (struct screen){target,    &top->window,   top->profile,
                                  has_waits, has_units(top), .pages[0].query = top->query};
    top->is_plain = top->is_plain || !terminal_open();
    if (top->is_plain)
        command_output_release();
    *ending = show_until_end(top);
    if (!top->is_plain) {
        terminal_close();
        command_output_release();
    }
    if (command_output_fd() >= 0)
        command_output_take();

    bool good = ownperf_profile_stop(top->profile) == 0 || cli_fail(false, "%s", ownperf_error());
    if (good && (*ending == ENDED_BY_TARGET || (*ending == ENDED_BY_SIGNAL && top->is_plain)))
        print_last_table(top);
    screen_free(&top->screen);
    window_free(&top->window);
    period_free(top->delivered);
    ownperf_profile_free(top->profile);
    return top->is_out_of_memory ? cli_fail(false, "out of memory") : good;
}

static bool show_and_stop(struct top *top, enum ending *ending)
{
    *ending = ENDED_BY_TARGET;
    bool good = show(top, ending);
    if (ownperf_recording_stop(top->recording) && good)
        return cli_fail(false, "%s", ownperf_error());
    return good;
}

static int show_command(struct top *top)
{
    if (!top->is_plain && !command_output_divert())
        return EXIT_OWN_FAILURE;
    pid_t pid;
    int err = ownperf_recording_spawn(NULL, top->command, &top->options, &pid, &top->recording);
    command_output_restore();
    if (err)
        return cli_fail(pid ? cli_exec_status(-err) : EXIT_OWN_FAILURE, "%s", ownperf_error());
    supervise_child(pid);
    supervise_raise_file_limit(); /* only now, so that the command keeps its own */

    enum ending ending;
    bool good = show_and_stop(top, &ending);
    if (ending == ENDED_BY_KEY) {
        kill(pid, SIGTERM);
        command_output_follow(pid, 1);
    }
    supervise_say_waiting("sampling has ended");
    command_output_follow(pid, 0);
    command_output_hand_on();
    int status = supervise_reap(NULL);
    if (ending == ENDED_BY_KEY && status == 128 + SIGTERM)
        status = 0;
    return good ? status : EXIT_OWN_FAILURE;
}

static int show_running(struct top *top)
{
    supervise_raise_file_limit();
    if (ownperf_recording_attach_to(NULL, &top->target.target, &top->options, &top->recording))
        return cli_fail(EXIT_OWN_FAILURE, "%s", ownperf_error());
    enum ending ending;
    return show_and_stop(top, &ending) ? 0 : EXIT_OWN_FAILURE;
}

int cli_top(int argc, char **argv)
{
    struct top top = {
        .options = {sizeof top.options, OWNPERF_RECORDING_NO_WRITER, .rate = DEFAULT_RATE,
                    .notice = cli_notice},
        .interval = 1,
        .rows = DEFAULT_ROWS,
    };
    for (int option; (option = cli_getopt(argc, argv)) != -1;) {
        if (option == 'h')
            return cli_help();
        if (!take_option(&top, option, argv))
            return EXIT_OWN_FAILURE;
    }
    top.command = optind < argc ? argv + optind : NULL;
    if (!settle_options(&top) || !supervise_start())
        return EXIT_OWN_FAILURE;
    if ((top.delivery_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return cli_fail(EXIT_OWN_FAILURE, "cannot wait for samples: %m");
    return top.command ? supervise_finish(show_command(&top)) : show_running(&top);
}
