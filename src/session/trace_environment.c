/* A recording that environment variables ask for, from the first tracepoint to the exit.
 *
 * The program's CPU time and ownperf_sample_now() are recorded only while the thread that started
 * the recording lives. */
#include <fcntl.h>
#include <limits.h>
#include <ownperf/recording.h>
#include <signal.h>

#include "agent/trace/protocol.h"
#include "base/scope.h"
#include "os/variables.h"
#include "recording/access.h"
#include "session/recorder.h"

enum {
    WORD_MAX = 32
};

static int take_choice(const char *variable, const char *usual, const char *other,
                       uint64_t flag_of_other, uint64_t *flags)
{
    char word[WORD_MAX];
    if (!variable_word(variable, word, sizeof word) || !strcasecmp(word, usual))
        return 0;
    *flags |= flag_of_other;
    return strcasecmp(word, other)
               ? fail(EINVAL, "%s takes %s or %s, not \"%s\"", variable, usual, other, word)
               : 0;
}

static int take_signal(const char *variable, int32_t *number)
{
    char word[WORD_MAX], *end;
    if (!variable_word(variable, word, sizeof word))
        return 0;
    const char *name = word + (strncasecmp(word, "SIG", 3) ? 0 : 3);
    long given = strtol(word, &end, 10);
    for (*number = 1; *number < NSIG; ++*number)
        if ((!*end && given == *number) || !strcasecmp(name, sigabbrev_np(*number) ?: " "))
            return 0;
    return fail(EINVAL, "%s takes a signal such as USR1, not \"%s\"", variable, word);
}

static void choose_directory(char path[PATH_MAX])
{
    char given[PATH_MAX] = "ownperf.data";
    variable_word("OWNPERF_TRACE_OUTPUT", given, sizeof given);
    const char *mark = strstr(given, "%p");
    if (mark)
        snprintf(path, PATH_MAX, "%.*s%d%s", (int)(mark - given), given, getpid(), mark + 2);
    else
        strcpy(path, given);
}

/* No caller is there to take the message, and a library must not print. */
static void leave_message(const char *directory, const char *verdict, const char *text)
{
    char path[PATH_MAX + 8];
    snprintf(path, sizeof path, "%s.error", directory);
    int flags = O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    scoped_fd int fd = open(path, flags, PRIVATE_FILE);
    if (fd >= 0)
        dprintf(fd, "ownperf: %s (process %d) %s: %s\n", program_invocation_short_name, getpid(),
                verdict, text);
}

static void leave_notice(void *directory, const char *text)
{
    leave_message(directory, "is traced, but", text);
}

static void start(void)
{
    char directory[PATH_MAX];
    struct ownperf_recording *recording;
    struct ownperf_recording_options o = {sizeof o, .tracepoints = secure_getenv("OWNPERF_TRACE"),
                                          .notice = leave_notice, .context = directory};
    choose_directory(directory);
    int err = variable_bytes("OWNPERF_TRACE_BUFFER", &o.buffer_bytes);
    err = err ?: variable_bytes("OWNPERF_TRACE_MEMORY", &o.memory_bytes);
    err = err
              ?: take_choice("OWNPERF_TRACE_MODE", "stream", "flight",
                             OWNPERF_RECORDING_FLIGHT_RECORDER, &o.flags);
    err = err
              ?: take_choice("OWNPERF_TRACE_CLOCK", "cycles", "system",
                             OWNPERF_RECORDING_SYSTEM_CLOCK, &o.flags);
    err = err ?: take_signal("OWNPERF_TRACE_SIGNAL", &o.snapshot_signal);
    err = err ?: ownperf_recording_start(directory, &o, &recording);
    if (err)
        leave_message(directory, "is not traced", ownperf_error());
    else
        recorder_detach(recording);
}

/* Only a program that has tracepoints is recorded, so the variables can be exported to a shell in
 * which `ownperf report` runs too. */
__attribute__((constructor)) static void watch_for_tracepoints(void)
{
    char word[WORD_MAX];
    if (variable_word("OWNPERF_TRACE", word, sizeof word))
        ownperf_private_trace_when_needed(start);
}
