/* Usage: in-pieces COMMAND...    Records it through the API, and so through the writer process, in
 * pieces of 100 ms. With WALL set, it records waits too, and with TIMER it uses that engine. */
#include <ownperf/recording.h>
#include <poll.h>
#include <sys/wait.h>

#include "support/check.h"

int main(int argc, char **argv)
{
    struct ownperf_recording_options options = {sizeof options, .piece_duration = 100000000};
    struct ownperf_recording *recording;
    pid_t pid;
    int status;
    CHECK(argc > 1);
    if (getenv("WALL"))
        options.flags = OWNPERF_RECORDING_WALL;
    if (getenv("TIMER"))
        options.engine = OWNPERF_ENGINE_TIMER;
    if (ownperf_recording_spawn("ownperf.data", argv + 1, &options, &pid, &recording))
        FAIL("%s", ownperf_error());
    CHECK_EQ(poll(&(struct pollfd){ownperf_recording_fd(recording), POLLIN}, 1, -1), 1);
    if (ownperf_recording_stop(recording))
        FAIL("%s", ownperf_error());
    CHECK(waitpid(pid, &status, 0) == pid && status == 0);
    return 0;
}
