/* Choosing the subcommand, and the helpers for processes and files that several share. */
#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>

#include "cli.h"

int cli_exec_status(int code)
{
    return code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int cli_remove_tree(const char *path)
{
    return nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void usage(FILE *out)
{
    fputs("Usage: ownperf SUBCOMMAND [OPTIONS]\n\n", out);
    for (const struct cli_subcommand *s = cli_subcommands; s->name; s++)
        fprintf(out, "  %-8s %s\n", s->name, s->summary);
    fputs("\n`ownperf SUBCOMMAND --help` lists the options.\n", out);
}

static int run(int argc, char **argv)
{
    const char *name = argv[0];
    if (!strcasecmp(name, "help") && argc > 1)
        return run(2, (char *[]){argv[1], "--help", NULL});
    if (!strcmp(name, "--help") || !strcmp(name, "-h") || !strcasecmp(name, "help")) {
        usage(stdout);
        return 0;
    }
    if (!strcmp(name, "--version") || !strcmp(name, "-V")) {
        printf("ownperf %s\n", ownperf_version());
        return 0;
    }
    for (const struct cli_subcommand *s = cli_subcommands; s->name; s++)
        if (!strcasecmp(name, s->name))
            return cli_run(s, argc, argv);
    if (strchr(name, '/'))
        return cli_fail(EXIT_USAGE,
                        "\"%s\" is not a subcommand. To profile it: ownperf record -- %s", name,
                        name);
    return cli_fail(EXIT_USAGE, "\"%s\" is not a subcommand. See `ownperf --help`.", name);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        usage(stderr);
        return EXIT_USAGE;
    }
    int status = run(argc - 1, argv + 1);
    if ((fflush(stdout) || ferror(stdout)) && !status)
        return cli_fail(1, "cannot write to standard output: %m");
    return status;
}
