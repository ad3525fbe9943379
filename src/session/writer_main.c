/* ownperf-writer, which the library starts. See writer_protocol.h. */
#include <stdio.h>
#include <stdlib.h>

#include "session/writer_protocol.h"

int main(int argc, char **argv)
{
    char *end = "";
    long socket = argc == 2 ? strtol(argv[1], &end, 10) : -1;
    if (socket < 0 || socket > INT_MAX || *end) {
        fputs(WRITER_NAME " writes the recording of a program that records itself. That program "
                          "starts it.\n",
              stderr);
        return 2;
    }
    return ownperf_private_writer_main((int)socket);
}
