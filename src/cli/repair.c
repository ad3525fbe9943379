#include <getopt.h>
#include <inttypes.h>

#include "reading.h"

static const char help[] =
    "Usage: ownperf repair [DIR]\n"
    "Trims a cut or damaged recording (default: " DEFAULT_DIRECTORY
    ") to its last good packet, so\n"
    "that any CTF reader opens it. What is trimmed is kept in DIR/trimmed.\n";

int cli_repair(int argc, char **argv)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
    int option = cli_getopt(argc, argv, ":h", options);
    if (option != -1)
        return option == 'h' ? fputs(help, stdout) < 0 : cli_bad_option(EXIT_USAGE, option, argv);
    const char *directory = reading_directory(argc, argv);
    if (!directory)
        return EXIT_USAGE;

    struct ownperf_repair done = {.size = sizeof done};
    if (ownperf_recording_repair(directory, &done))
        return cli_fail(1, "%s", ownperf_error());
    if (done.metadata_rewritten)
        printf("Wrote the metadata of %s again.\n", directory);
    if (done.bytes_trimmed)
        printf("Kept %" PRIu64 " bytes, and moved the %" PRIu64 " after them to %s/trimmed.\n",
               done.bytes_kept, done.bytes_trimmed, directory);
    else if (!done.metadata_rewritten)
        printf("%s needs no repair.\n", directory);
    return 0;
}
