/* A program that has given up its privileges sends ownperf-writer anything. The writer must end in
 * order. What the program can put in the trace buffers is trace_ring.c's subject. */
// NOLINTNEXTLINE(bugprone-suspicious-include): its entry point would take over the process
#include "session/writer_process.c"

#include <sys/mman.h>

#include "fuzz/fuzz.h"

enum {
    PIECES = 'p', /* anywhere in the input: the recording is in pieces */
    EVENTS = 'e', /* an event log, which is given its header */
    BYTES = 'b',  /* sent as they are */
};

enum {
    PID = 100,
    TID = 101,
};

/* The writer's capabilities and directory are the fuzzer's, and the thread IDs are the input's. */
int __wrap_chdir(const char *path);
int __wrap_chdir(const char *path)
{
    int __real_chdir(const char *path);
    return strcmp(path, "/") ? __real_chdir(path) : 0;
}

int __wrap_prctl(int option, ...);
int __wrap_prctl(int option, ...)
{
    (void)option;
    return errno = EINVAL, -1;
}

long __wrap_syscall(long number, ...);
long __wrap_syscall(long number, ...)
{
    (void)number;
    return errno = ENOSYS, -1;
}

int __wrap_tgkill(pid_t pid, pid_t tid, int signal);
int __wrap_tgkill(pid_t pid, pid_t tid, int signal)
{
    (void)pid, (void)tid, (void)signal;
    return errno = ESRCH, -1;
}

/* Keeps the session's directory out of the real /dev/shm. */
char *__wrap_mkdtemp(char *name);
char *__wrap_mkdtemp(char *name)
{
    char *__real_mkdtemp(char *name);
    if (!strstr(name, "ownperf-session-"))
        return __real_mkdtemp(name);
    return mkdir(strcpy(name, "session"), 0700) ? NULL : name;
}

/* The socket holds more than any input has bytes, though not that many writes. */
static void send_all(int socket, struct cursor input)
{
    static struct writer_request request;
    request =
        (struct writer_request){OWNPERF_VERSION,
                                PID,
                                .writes = true,
                                .flags = OWNPERF_RECORDING_SYSTEM_CLOCK | OWNPERF_RECORDING_METRICS,
                                .directory = "recording",
                                .tracepoints = "*"};
    size_t room = sizeof(struct writer_message) * (cursor_left(&input) + 1);
    scoped_free uint8_t *bytes = malloc(room);
    uint8_t *at = bytes;
    for (struct part p; next_part(&input, &p);) {
        struct writer_message header = {MESSAGE_EVENTS, cursor_left(&p.bytes), MACHINE_START};
        if (p.tag == PIECES)
            request.disk_bytes = OWNPERF_DISK_BYTES_MIN;
        if (p.tag == EVENTS)
            at = mempcpy(at, &header, sizeof header);
        if (p.tag == EVENTS || p.tag == BYTES)
            at = mempcpy(at, p.bytes.at, header.size);
    }
    CHECK_EQ(send(socket, &request, sizeof request, MSG_DONTWAIT), sizeof request);
    CHECK_EQ(send(socket, bytes, at - bytes, MSG_DONTWAIT), at - bytes);
    CHECK(!shutdown(socket, SHUT_RDWR));
}

/* All that the real writer leaves to its exit. */
static void free_writer(struct writer_process *w)
{
    pthread_mutex_unlock(&w->control->writer_lives);
    munmap(w->control, sizeof *w->control);
    close(w->control_fd);
    event_log_free(&w->message);
    event_log_free(&w->begin);
    spans_free(&w->totals.spans);
    collector_free(w->recording->collector);
    free(w->recording);
}

static bool run_writer(struct cursor input)
{
    int ends[2];
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    scoped_fd int program = ends[0], socket = ends[1];
    send_all(program, input);

    static struct writer_process w;
    w = (struct writer_process){{accept_event}, .socket = socket, .listener = -1};
    OK(open_recording(&w));
    run(&w);
    finish(&w);
    CHECK(w.control->finished);
    bool is_whole = w.is_committed && w.has_sent_end && !w.control->outcome.error;
    free_writer(&w);
    remove_tree("recording");
    return is_whole;
}

static void seed_event(struct event event)
{
    struct event_log log = {0};
    event.time = MACHINE_START;
    OK(event_log_add(&log, &event));
    seed_part(EVENTS, log.bytes.at, log.bytes.count);
    event_log_free(&log);
}

#define SEED_EVENT(kind, ...) seed_event((struct event){kind, __VA_ARGS__})

static void sow(void)
{
    const uint32_t frames[] = {1, 1};
    for (int in_pieces = 0; in_pieces < 2; in_pieces++) {
        if (in_pieces)
            seed_text(PIECES, "");
        SEED_EVENT(EVENT_BEGIN, .begin = {"timer", "cpu-clock", UNIT_NANOSECONDS, 100});
        SEED_EVENT(EVENT_FORK, .fork = {PID});
        SEED_PART(BYTES, struct writer_message, MESSAGE_COMMIT);
        SEED_EVENT(EVENT_THREAD, .thread = {PID, TID, "worker"});
        SEED_EVENT(EVENT_MODULE, .module = {1, .path = "/app", .build_id = "ab"});
        SEED_EVENT(EVENT_FUNCTION, .function = {1, 1, .name = "main"});
        SEED_EVENT(EVENT_FRAME, .frame = {1, 1});
        SEED_EVENT(EVENT_FRAME_SOURCE, .frame_source = {1, 1, .line = 7, .file = "app.c"});
        SEED_EVENT(EVENT_STACK, .stack = {2, 0, {COUNT_OF(frames), frames}});
        SEED_EVENT(EVENT_SYSCALL_NAME, .syscall_name = {1, "read", "i"});
        SEED_EVENT(EVENT_SYSCALL,
                   .syscall = {.tid = TID, .name = 1, .stack = 2, .arguments = {0, frames}});
        SEED_EVENT(EVENT_SAMPLE, .sample = {.tid = TID, .stack = 2, .weight = 10});
        SEED_PART(BYTES, struct writer_message, MESSAGE_TOTALS);
        SEED_PART(BYTES, struct writer_message, MESSAGE_FORGET);
        SEED_EVENT(EVENT_CPU_TIME, .cpu_time = {PID, 10});
        SEED_EVENT(EVENT_EXIT, .exit = {PID});
        SEED_EVENT(EVENT_END);
        seed_end();
    }
}

const struct fuzz_target fuzz_target = {NULL, sow, run_writer, 300};
