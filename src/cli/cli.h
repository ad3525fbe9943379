/* What the subcommands share. Each is `int cli_NAME(argc, argv)`, with its name in argv[0]. */
#pragma once

#include <getopt.h>
#include <ownperf/ownperf.h>
#include <stdbool.h>

#include "flags.h" /* made from reference/commands.txt, which describes every flag */

enum {
    EXIT_USAGE = 2,
    /* For subcommands that pass on a command's status, as env(1) does. */
    EXIT_OWN_FAILURE = 125,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
};

#define DEFAULT_DIRECTORY "ownperf.data"
#define CLI_COUNT(array) (sizeof(array) / sizeof *(array))

struct cli_subcommand {
    const char *name, *summary;
    int (*run)(int argc, char **argv);
    const char *letters; /* this and the next are for getopt_long() */
    const struct option *options;
    const char *help;
};

/* Ends with one that has no name. */
extern const struct cli_subcommand cli_subcommands[];

/* Run a subcommand. From then on cli_getopt() and cli_help() know its flags. */
int cli_run(const struct cli_subcommand *subcommand, int argc, char **argv);

/* Print the subcommand's help, and return the status to exit with. */
int cli_help(void);

/* Print "ownperf: ..." and a newline on standard error, and return `status`. */
__attribute__((format(printf, 2, 3))) int cli_fail(int status, const char *format, ...);

/* The same as a recording's `notice` callback. */
void cli_notice(void *context, const char *text);

/* The status to exit with, as a shell chooses it, when a command's exec has failed with `code`. */
int cli_exec_status(int code);

/* Remove a file, or a folder with all that is in it. Returns 0, or -1 with errno set. */
int cli_remove_tree(const char *path);

/* getopt_long() for every subcommand. It returns '?' too for an option that is given again with
 * another value, which would drop the first, unless cli_allow_repeats() was called for it. */
int cli_getopt(int argc, char **argv);

/* The option that cli_getopt() just returned adds to a list. cli_append() says this by itself. */
void cli_allow_repeats(void);

/* Explain the '?' or ':' that cli_getopt() just returned, and return `status`. */
int cli_bad_option(int status, int returned, char **argv);

enum {
    CLI_LIST_MAX = 4096
};

/* Add a repeated option's value to its list, after a comma, and point *field at that. */
bool cli_append(const char **field, char list[CLI_LIST_MAX], const char *text);

/* These read an option's value in any letter case and with spaces around it. On bad input they
 * print why, naming `option`, and return false. */
bool cli_integer(const char *option, const char *text, long min, long max, long *value);
bool cli_seconds(const char *option, const char *text, double *seconds); /* 1.5, 250ms, 1m30s, 1d */
bool cli_bytes(const char *option, const char *text, long min, long max, long *bytes); /* 32K */
bool cli_rate(const char *option, const char *text, long max, long *hz);               /* 1kHz */
bool cli_percent(const char *option, const char *text, int max, double *percent);      /* 2.5% */

/* As cli_seconds(), but a number without a unit is of milliseconds. */
bool cli_interval(const char *option, const char *text, double *seconds);

/* The place in `names` of the one word that `text` has, in any letter case, or -1. Prints nothing.
 */
int cli_keyword(const char *text, const char *const *names, size_t count);

/* Cut the spaces off the end of a file's name, in place, where its extension has to be. */
const char *cli_output_name(char *text);

/* Append another -e to a malloc'ed list, which starts as NULL. */
bool cli_add_events(char **events, const char *more);
