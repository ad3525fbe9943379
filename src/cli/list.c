/* ownperf list: the events that have a name, and which of them can be counted here. They are
 * gathered as JSON, from which the text is printed too. */
#include <errno.h>
#include <getopt.h>

#include "cli.h"
#include "stat_report.h"

enum {
    LINE_WIDTH = 100,
    NAMES_SHOWN = 24
};

/* A vendor's description may not be UTF-8, and is then left out. */
static json_t *description_json(const char *text)
{
    errno = 0;
    json_t *description = json_string(text);
    return description || errno == ENOMEM ? description : json_string("");
}

static int collect(void *events, const struct ownperf_listed_event *event)
{
    json_auto_t *entry =
        event->info ? event_json(event->info) : json_pack("{ss}", "name", event->name);
    json_t *rest = json_pack("{ss so sb ss?}", "kind", event->kind, "description",
                             description_json(event->description), "usable", !event->problem,
                             "problem", event->problem);
    return json_object_update_new(entry, rest) || json_array_append(events, entry);
}

static const char *field(const json_t *event, const char *key)
{
    return json_string_value(json_object_get(event, key));
}

static void print_usable(const json_t *events)
{
    size_t i, shown = 0;
    const json_t *event;
    json_array_foreach (events, i, event) {
        if (field(event, "problem"))
            continue;
        if (!shown++)
            printf("%-36s %-11s %-11s %s\n", "Usable here", "kind", "path", "counts");
        printf("  %-34s %-11s %-11s %s%s\n", field(event, "name"), field(event, "kind"),
               field(event, "path"), field(event, "description"),
               json_is_true(json_object_get(event, "kernel")) ? "" : " (user mode only)");
    }
}

static void print_names(const json_t *names, bool all)
{
    size_t i, column = 0;
    const json_t *name;
    json_array_foreach (names, i, name) {
        if (i == NAMES_SHOWN && !all) {
            printf("\n  and %zu more: see --all", json_array_size(names) - i);
            break;
        }
        if (column && column + 2 + json_string_length(name) > LINE_WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += printf("  %s", json_string_value(name));
    }
    putchar('\n');
}

/* Each problem once, with the events that have it. */
static int print_unusable(const json_t *events, bool all)
{
    json_auto_t *by_problem = json_object();
    size_t i;
    json_t *event, *names;
    const char *problem;
    json_array_foreach (events, i, event) {
        if (!(problem = field(event, "problem")))
            continue;
        if (!json_object_get(by_problem, problem))
            json_object_set_new(by_problem, problem, json_array());
        if (json_array_append(json_object_get(by_problem, problem), json_object_get(event, "name")))
            return cli_fail(1, "out of memory");
    }
    json_object_foreach (by_problem, problem, names) {
        printf("\nNot usable: %s\n", problem);
        print_names(names, all);
    }
    return 0;
}

static int list(const char *pattern, bool json, bool all)
{
    json_auto_t *events = json_array();
    int err = events ? ownperf_events_visit(pattern, collect, events) : 1;
    if (err)
        return cli_fail(1, "%s", err < 0 ? ownperf_error() : "out of memory");
    if (json) {
        bool failed = json_dumpf(events, stdout, JSON_INDENT(1)) || putchar('\n') < 0;
        return failed ? cli_fail(1, "cannot write the list: %m") : 0;
    }
    if (!json_array_size(events))
        return cli_fail(1, "no event matches \"%s\". `ownperf list` shows them all.", pattern);
    print_usable(events);
    return print_unusable(events, all);
}

int cli_list(int argc, char **argv)
{
    bool all = false, json = false;
    for (int option; (option = cli_getopt(argc, argv)) != -1;) {
        if (option == 'h')
            return cli_help();
        if (option == OPTION_ALL)
            all = true;
        else if (option == OPTION_JSON)
            json = true;
        else
            return cli_bad_option(EXIT_USAGE, option, argv);
    }
    if (argc - optind > 1)
        return cli_fail(EXIT_USAGE, "list takes one pattern. Quote it if it has a *.");
    return list(argv[optind], json, all);
}
