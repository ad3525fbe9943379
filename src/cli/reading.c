#include "reading.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "seconds.h"

static bool take_time(const char *option, uint64_t *nanoseconds, uint64_t least)
{
    double seconds;
    if (!cli_seconds(option, optarg, &seconds))
        return false;
    *nanoseconds = (uint64_t)(seconds * 1e9) ?: least;
    return true;
}

/* Names have commas in them, so each pattern gets a line. */
static bool take_pattern(const char **field, char patterns[PATTERNS_MAX])
{
    size_t used = strlen(patterns);
    cli_allow_repeats();
    if (used + strlen(optarg) + 2 > PATTERNS_MAX)
        return cli_fail(false, "patterns may be at most %d bytes long.", PATTERNS_MAX - 2);
    snprintf(patterns + used, PATTERNS_MAX - used, "%s\n", optarg);
    *field = patterns;
    return true;
}

int reading_option(struct reading *r, int option, char **argv)
{
    struct ownperf_load_options *o = &r->options;
    switch (option) {
    case OPTION_THREAD:
        return cli_append(&o->threads, r->threads, optarg) ? 0 : EXIT_USAGE;
    case OPTION_PROCESS:
        return cli_append(&o->processes, r->processes, optarg) ? 0 : EXIT_USAGE;
    case OPTION_LABEL:
        return cli_append(&o->labels, r->labels, optarg) ? 0 : EXIT_USAGE;
    case OPTION_FOCUS:
        return take_pattern(&o->focus, r->focus) ? 0 : EXIT_USAGE;
    case OPTION_HIDE:
        return take_pattern(&o->hide, r->hide) ? 0 : EXIT_USAGE;
    case OPTION_INTERNALS:
        o->flags |= OWNPERF_LOAD_INTERNALS;
        return 0;
    case OPTION_FROM:
        return take_time("--from", &o->from, 0) ? 0 : EXIT_USAGE;
    case OPTION_TO:
        return take_time("--to", &o->to, 1) ? 0 : EXIT_USAGE;
    case OPTION_MEASURE:
        o->measure = optarg;
        return 0;
    case OPTION_SYMBOLS:
        o->symbols = optarg;
        return 0;
    case OPTION_NO_DEBUG_INFO:
        o->flags |= OWNPERF_LOAD_NO_DEBUG_INFO;
        return 0;
    case OPTION_SOURCE_MAP:
        return cli_append(&o->source_map, r->source_map, optarg) ? 0 : EXIT_USAGE;
    case OPTION_ARGUMENTS:
        o->flags |= OWNPERF_LOAD_EXPORT_ARGUMENTS;
        return 0;
    default:
        return cli_bad_option(EXIT_USAGE, option, argv);
    }
}

const char *reading_directory(int argc, char **argv)
{
    if (argc - optind <= 1)
        return optind < argc ? argv[optind] : DEFAULT_DIRECTORY;
    cli_fail(0, "%s takes one recording, so \"%s\" is one too many.", argv[0], argv[optind + 1]);
    return NULL;
}

void print_path(const char *path, FILE *out)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._/+-";
    const char *quote = path[strspn(path, plain)] ? "'" : "";
    fprintf(out, "%s%s", quote, *path == '-' ? "./" : "");
    for (const char *c = path; *c; c++)
        if (*c == '\'')
            fputs("'\\''", out);
        else
            fputc(*c, out);
    fputs(quote, out);
}

bool print_summary(const struct ownperf_profile *profile,
                   const struct ownperf_report_options *options, const char *prefix)
{
    char *text;
    size_t size;
    FILE *out;
    int err = ownperf_output_open_memory(&text, &size, &out);
    if (!err)
        err = ownperf_profile_report(profile, options, out);
    bool is_whole = out && fclose(out) == 0;
    if (err || !is_whole)
        cli_fail(0, "cannot sum the recording up: %s",
                 is_whole ? ownperf_error() : "out of memory");
    else
        fprintf(stderr, "%s%s", prefix, text);
    free(text);
    return !err && is_whole;
}

struct meter {
    double next; /* time to draw */
    bool drawn;
};

static void draw_meter(void *context, const char *task, double done)
{
    struct meter *meter = context;
    if (now() < meter->next)
        return;
    fprintf(stderr, "\r\033[K%s: %.0f%%", task, 100 * done);
    *meter = (struct meter){now() + 0.1, true};
}

int reading_load(struct reading *r, int argc, char **argv, struct ownperf_profile **profile)
{
    const char *directory = reading_directory(argc, argv);
    return directory ? reading_load_directory(r, directory, profile) : EXIT_USAGE;
}

int reading_load_directory(const struct reading *r, const char *directory,
                           struct ownperf_profile **profile)
{
    struct meter meter = {now() + 0.2, false};
    struct ownperf_load_options options = r->options;
    options.size = sizeof options;
    if (isatty(STDERR_FILENO))
        options.progress = (struct ownperf_progress){draw_meter, &meter};
    int err = ownperf_profile_load(directory, &options, profile);
    if (meter.drawn)
        fputs("\r\033[K", stderr);
    if (!err)
        return 0;
    /* These are the errors of a measure or a filter that the recording does not fit. */
    if (r->is_of_several && (err == -ESRCH || err == -ERANGE))
        cli_fail(0, "%s: %s", directory, ownperf_error());
    else
        cli_fail(0, "%s", ownperf_error());
    if (err == -EACCES && access(directory, F_OK) == 0) {
        fputs("To read it, use sudo, or make it yours:\n"
              "  sudo chown -R \"$USER\" ",
              stderr);
        print_path(directory, stderr);
        fputc('\n', stderr);
    }
    return 1;
}
