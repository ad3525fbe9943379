#include <getopt.h>
#include <inttypes.h>

#include "reading.h"

int cli_repair(int argc, char **argv)
{
    int option = cli_getopt(argc, argv);
    if (option != -1)
        return option == 'h' ? cli_help() : cli_bad_option(EXIT_USAGE, option, argv);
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
