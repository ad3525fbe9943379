#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "reading.h"

static void say_written(const char *path)
{
    struct stat st;
    if (stat(path, &st) == 0 && S_ISREG(st.st_mode) && !st.st_size)
        fprintf(stderr, "%s is empty: there are no samples to write.\n", path);
    else
        fprintf(stderr, "Wrote %s.\n", path);
}

static int write_to_stdout(const struct ownperf_profile *profile, const char *format)
{
    void *bytes;
    size_t size;
    if (ownperf_profile_save_to_memory(profile, format, &bytes, &size))
        return cli_fail(1, "%s", ownperf_error());
    int status = 0;
    if (isatty(STDOUT_FILENO) && memchr(bytes, '\0', size))
        status = cli_fail(1, "that format is not text. Send it to a pipe or a file.");
    else if (fwrite(bytes, 1, size, stdout) != size || fflush(stdout))
        status = cli_fail(1, "cannot write to standard output: %m");
    free(bytes);
    return status;
}

/* Exactly one of `path` and `format` is NULL. */
static int write_out(const struct ownperf_profile *profile, const char *path, const char *format)
{
    if (path && ownperf_profile_save(profile, path))
        return cli_fail(1, "%s", ownperf_error());
    if (!path && write_to_stdout(profile, format))
        return 1;
    /* A .folded file has no place for what was lost or left out. */
    struct ownperf_report_options summary = {sizeof summary, .flags = OWNPERF_REPORT_SUMMARY};
    print_summary(profile, &summary, "");
    if (path)
        say_written(path);
    return 0;
}

int cli_export(int argc, char **argv)
{
    struct reading reading = {0};
    const char *path = NULL, *format = NULL;
    int status = 0;
    for (int option; !status && (option = cli_getopt(argc, argv)) != -1;) {
        if (option == 'h')
            return cli_help();
        if (option == 'o')
            path = cli_output_name(optarg);
        else if (option == OPTION_FORMAT)
            format = optarg;
        else if (option == OPTION_SOURCE)
            reading.options.flags |= OWNPERF_LOAD_EXPORT_SOURCE;
        else
            status = reading_option(&reading, option, argv);
    }
    if (status)
        return status;
    if (path && !strcmp(path, "-"))
        path = NULL;
    if (!path && !format)
        return cli_fail(EXIT_USAGE, "export needs a file to write, such as -o flame.html, or a "
                                    "format for standard output, such as --format folded.");
    if (path && format)
        return cli_fail(EXIT_USAGE, "--format is for standard output. A file's format follows "
                                    "from the end of its name.");

    struct ownperf_profile *profile = NULL;
    status = reading_load(&reading, argc, argv, &profile);
    if (!status)
        status = write_out(profile, path, format);
    ownperf_profile_free(profile);
    return status;
}
