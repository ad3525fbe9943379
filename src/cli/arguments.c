/* Messages to the user, and reading options and their values as users type them. */
#include <ctype.h>
#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

#define SPACES " \t\r\n"
#define SECONDS_MAX 1e9

struct unit {
    const char *name;
    double scale;
};

/* The options with a value that cli_getopt() has returned so far, by their place in its table. */
enum {
    OPTIONS_MAX = 128
};
static struct given {
    const struct option *option;
    const char *value; /* NULL if an optional one was left out, or follows a space */
    bool may_repeat;
} given[OPTIONS_MAX], *latest;
static const struct given *repeated; /* the one that it has just refused */
static const struct cli_subcommand *running;

int cli_fail(int status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fputs("ownperf: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    return status;
}

void cli_notice(void *context, const char *text)
{
    (void)context;
    cli_fail(0, "%s", text);
}

/* Advice for a user who has typed an option of perf or of another subcommand, or "". */
static const char *advice_for(const char *subcommand, const char *option)
{
    static const struct {
        const char *subcommand, *option, *advice;
    } mistakes[] = {
        {"record", "-g", " Stacks are always recorded."},
        {"record", "--call-graph", " Stacks are always recorded."},
        {"record", "-G", " For a cgroup, use --cgroup PATH."},
        {"record", "--listen", " It is one of `ownperf serve`."},
        {"record", "--token-file", " It is one of `ownperf serve`."},
        {"record", "--no-auth", " It is one of `ownperf serve`."},
        {"record", "--counters", " It is one of `ownperf serve`."},
        {"report", "-i", " Name the recording without it."},
        {"report", "--stdio", " The report is always text."},
    };
    for (size_t i = 0; i < CLI_COUNT(mistakes); i++)
        if (!strcasecmp(subcommand, mistakes[i].subcommand) &&
            !strncmp(option, mistakes[i].option, strlen(mistakes[i].option)))
            return mistakes[i].advice;
    return "";
}

int cli_run(const struct cli_subcommand *subcommand, int argc, char **argv)
{
    running = subcommand;
    return subcommand->run(argc, argv);
}

int cli_help(void)
{
    return fputs(running->help, stdout) < 0;
}

int cli_getopt(int argc, char **argv)
{
    const struct option *options = running->options;
    int found = getopt_long(argc, argv, running->letters, options, NULL);
    size_t place = 0;
    while (options[place].name && options[place].val != found)
        place++;
    latest = NULL;
    repeated = NULL;
    if (!options[place].name || options[place].has_arg == no_argument || place >= OPTIONS_MAX)
        return found;

    latest = &given[place];
    bool is_same = latest->value && optarg && !strcmp(latest->value, optarg);
    if (latest->option && !latest->may_repeat && !is_same) {
        repeated = latest;
        return '?';
    }
    latest->option = &options[place];
    latest->value = optarg;
    return found;
}

void cli_allow_repeats(void)
{
    if (latest)
        latest->may_repeat = true;
}

static int refuse_repetition(int status, const char *subcommand)
{
    const struct option *option = repeated->option;
    char name[64];
    if (option->val < OPTION_BEFORE_FIRST)
        snprintf(name, sizeof name, "-%c (--%s)", option->val, option->name);
    else
        snprintf(name, sizeof name, "--%s", option->name);
    if (!repeated->value || !optarg)
        return cli_fail(status, "%s is given twice, but `ownperf %s` takes only one.", name,
                        subcommand);
    return cli_fail(status,
                    "%s is given twice, as \"%s\" and \"%s\", but `ownperf %s` takes only one.",
                    name, repeated->value, optarg, subcommand);
}

int cli_bad_option(int status, int returned, char **argv)
{
    if (repeated)
        return refuse_repetition(status, argv[0]);
    const char letter[] = {'-', (char)optopt, '\0'};
    const char *option = argv[optind - 1];
    if (strncmp(option, "--", 2) != 0 && isgraph((unsigned char)optopt))
        option = letter;
    return cli_fail(status, "%s %s.%s See `ownperf %s --help`.", option,
                    returned == ':' ? "needs a value" : "is not an option",
                    advice_for(argv[0], option), argv[0]);
}

bool cli_append(const char **field, char list[CLI_LIST_MAX], const char *text)
{
    size_t used = strlen(list);
    cli_allow_repeats();
    if (used + strlen(text) + 2 > CLI_LIST_MAX)
        return cli_fail(false, "a filter may be at most %d bytes long.", CLI_LIST_MAX - 2);
    sprintf(list + used, "%s%s", used ? "," : "", text);
    *field = list;
    return true;
}

bool cli_add_events(char **events, const char *more)
{
    char *joined;
    cli_allow_repeats();
    if (asprintf(&joined, "%s,%s", *events ?: "", more) < 0)
        return cli_fail(false, "out of memory");
    free(*events);
    *events = joined;
    return true;
}

int cli_keyword(const char *text, const char *const *names, size_t count)
{
    char word[16], more;
    if (sscanf(text, "%15s %c", word, &more) != 1)
        return -1;
    for (size_t i = 0; i < count; i++)
        if (names[i] && !strcasecmp(word, names[i]))
            return (int)i;
    return -1;
}

const char *cli_output_name(char *text)
{
    for (char *end = strchr(text, '\0'); end > text && isspace((unsigned char)end[-1]);)
        *--end = '\0';
    return text;
}

/* A number from min to max, followed by one of `units`, which end with a NULL name. */
static bool parse_quantity(const char *text, const struct unit *units, double min, double max,
                           double *value)
{
    char *end, unit[8] = "", more;
    double number = strtod(text, &end);
    if (end == text || sscanf(end, "%7s %c", unit, &more) == 2)
        return false;
    for (; units->name; units++)
        if (strcasecmp(unit, units->name) == 0) {
            *value = number * units->scale;
            return *value >= min && *value <= max;
        }
    return false;
}

static bool take_whole_number(const char *option, const char *text, const struct unit *units,
                              const char *what, long min, long max, long *value)
{
    double number;
    if (!parse_quantity(text, units, (double)min, (double)max, &number) ||
        number != (double)(long)number)
        return cli_fail(false, "%s takes %s from %ld to %ld, not \"%s\".", option, what, min, max,
                        text);
    *value = (long)number;
    return true;
}

bool cli_integer(const char *option, const char *text, long min, long max, long *value)
{
    static const struct unit none[] = {{"", 1}, {0}};
    return take_whole_number(option, text, none, "a whole number", min, max, value);
}

bool cli_bytes(const char *option, const char *text, long min, long max, long *bytes)
{
    static const struct unit units[] = {{"", 1},         {"B", 1},         {"K", 1 << 10},
                                        {"KB", 1 << 10}, {"KiB", 1 << 10}, {"M", 1 << 20},
                                        {"MB", 1 << 20}, {"MiB", 1 << 20}, {"G", 1 << 30},
                                        {"GB", 1 << 30}, {"GiB", 1 << 30}, {0}};
    return take_whole_number(option, text, units, "a size in bytes (or K, M, G)", min, max, bytes);
}

bool cli_rate(const char *option, const char *text, long max, long *hz)
{
    static const struct unit units[] = {{"", 1}, {"Hz", 1}, {"k", 1e3}, {"kHz", 1e3}, {0}};
    return take_whole_number(option, text, units, "a rate in whole Hz", 0, max, hz);
}

bool cli_percent(const char *option, const char *text, int max, double *percent)
{
    static const struct unit units[] = {{"", 1}, {"%", 1}, {0}};
    if (!parse_quantity(text, units, 0, max, percent))
        return cli_fail(false, "%s takes a number from 0 to %d, not \"%s\".", option, max, text);
    return true;
}

/* The seconds in the unit of time that `length` bytes of text name, or 0. */
static double time_unit(const char *text, size_t length)
{
    static const struct {
        const char *names[6];
        double seconds;
    } units[] = {
        {{"ns", "nsec"}, 1e-9},
        {{"us", "\u00b5s", "\u03bcs", "usec"}, 1e-6}, /* the micro sign, and the letter mu */
        {{"ms", "msec"}, 1e-3},
        {{"s", "sec", "secs", "second", "seconds"}, 1},
        {{"m", "min", "mins", "minute", "minutes"}, 60},
        {{"h", "hr", "hrs", "hour", "hours"}, 3600},
        {{"d", "day", "days"}, 86400},
    };
    for (size_t i = 0; i < CLI_COUNT(units); i++)
        for (const char *const *name = units[i].names; *name; name++)
            if (strlen(*name) == length && !strncasecmp(*name, text, length))
                return units[i].seconds;
    return 0;
}

/* A number of `bare_unit` seconds, or numbers that each have a smaller unit than the one before. */
static bool parse_time(const char *text, double bare_unit, double *seconds)
{
    double larger = INFINITY;
    *seconds = 0;
    do {
        char *end;
        double number = strtod(text, &end);
        /* To strtod(), "0x1d" is a number. */
        if (end == text || text + strspn(text, SPACES "0123456789.eE+-") < end || number < 0)
            return false;
        const char *name = end + strspn(end, SPACES);
        size_t length = strcspn(name, SPACES "0123456789.");
        text = name + length + strspn(name + length, SPACES);

        bool is_alone = !length && !*text && isinf(larger);
        double unit = is_alone ? bare_unit : time_unit(name, length);
        if (!unit || unit >= larger)
            return false;
        *seconds += number * unit;
        larger = unit;
    } while (*text);
    return *seconds <= SECONDS_MAX;
}

static bool take_time(const char *option, const char *text, double bare_unit, double *seconds)
{
    return parse_time(text, bare_unit, seconds) ||
           cli_fail(false, "%s takes a time such as %s, 250ms, 1m30s or 1d, not \"%s\".", option,
                    bare_unit == 1 ? "1.5" : "1.5s", text);
}

bool cli_seconds(const char *option, const char *text, double *seconds)
{
    return take_time(option, text, 1, seconds);
}

bool cli_interval(const char *option, const char *text, double *seconds)
{
    return take_time(option, text, 1e-3, seconds);
}
