/* The writer's end of writer_protocol.h. It keeps the user that the program started with, so any
 * byte from the program may be wrong. */
#include <linux/capability.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/prctl.h>

#include "agent/own_thread.h"
#include "collect/channel_folder.h"
#include "recording/await_writer.h"
#include "session/recorder.h"
#include "session/writer_protocol.h"
#include "session/writer_totals.h"
#include "sources/trace/source.h"

#define FLUSH_INTERVAL (250 * NS_PER_MS)
#define THREAD_REVIEW_INTERVAL (2 * NS_PER_S)

enum {
    MESSAGES_AT_ONCE = 16, /* between two drains of the tracepoints */
    READERS_AT_ONCE = 16,
    TRACING_FLAGS = OWNPERF_RECORDING_FLIGHT_RECORDER | OWNPERF_RECORDING_SYSTEM_CLOCK |
                    OWNPERF_RECORDING_METRICS,
};

struct writer_process {
    struct consumer from_program;
    struct writer_request request;
    struct ownperf_recording *recording; /* with no engine, and a collector that only keeps tasks */
    struct tracing *tracing;             /* of its sources */
    struct output discarded;             /* for the events that keeping them emits again */
    struct event_log message, begin;     /* the fan-out points into the latter */
    struct writer_totals totals;

    int socket, listener, control_fd;
    struct writer_control *control;
    bool is_committed, has_hung_up, has_sent_end, has_reported_sampling, has_reported_time;
    bool awaits_cut;
    uint32_t answered;
    uint64_t end, next_flush, next_review;
};

static struct output *output_of(const struct writer_process *w)
{
    return &w->recording->collector->out;
}

static void advance_time(const struct writer_process *w, uint64_t time)
{
    struct output *out = output_of(w);
    out->time = MAX(out->time, MIN(time, clock_now()));
}

/* Only traced events can be later than the starter's last, however late we come to read that. */
static void advance_to_present(const struct writer_process *w)
{
    if (!w->has_sent_end || *w->request.tracepoints)
        advance_time(w, UINT64_MAX);
}

static int begin(struct writer_process *w, const struct event *event)
{
    struct ownperf_recording *r = w->recording;
    struct output *out = output_of(w);
    int err = event_log_add(&w->begin, event);
    if (err)
        return err;
    struct event copy = event_log_at(&w->begin, 0);
    bool in_pieces = r->rotation.recording;
    struct consumer *direct = in_pieces ? NULL : writer_consumer(r->request.writer);
    if (w->request.flags & OWNPERF_RECORDING_METRICS)
        direct = writer_totals_listen(&w->totals, r->request.writer, direct);
    out->consumer = fanout_begin(&r->fanout, r->collector, direct, !in_pieces);
    r->fanout.is_relay = true;
    out->time = event->time;
    output_emit(out, &copy);
    rotation_start(&r->rotation);
    if (*w->request.tracepoints)
        sources_start(&r->sources);

    uint64_t duration = w->request.duration;
    w->end = duration && out->time + duration > out->time ? out->time + duration : UINT64_MAX;
    return 0;
}

/* The fan-out needs them, to tell each new piece of the processes and threads that are there. */
static void keep_tasks(struct tasks *tasks, const struct event *e)
{
    struct process *process;
    struct thread *thread;
    if (e->kind == EVENT_FORK)
        tasks_fork(tasks, e->fork.pid, 0);
    else if (e->kind == EVENT_EXIT && (process = tasks_process(tasks, e->exit.pid)))
        tasks_exit(tasks, process, 0);
    else if (e->kind == EVENT_THREAD && (process = tasks_process(tasks, e->thread.pid)) &&
             (thread = tasks_thread(tasks, process, e->thread.tid)))
        snprintf(thread->name, sizeof thread->name, "%s", e->thread.name);
}

/* Each new piece is also told which threads are running or waiting. */
static int keep_run_state(struct tasks *tasks, const struct event *e)
{
    uint32_t tid = e->run_state.tid;
    if (!tid)
        map_clear(&tasks->run_states);
    else if (e->run_state.state == RUN_ENDED)
        map_remove(&tasks->run_states, tid);
    else if (e->run_state.state && tasks_find_thread(tasks, tid))
        return map_put(&tasks->run_states, tid, map_pair(e->run_state.cpu, e->run_state.state));
    return 0;
}

/* No event reports a thread's end. One is dropped at the second review that misses it, by when
 * its last samples have come. Those of another PID namespace have IDs that the kernel does not
 * know, and so stay until their process ends. */
static void review_threads(struct tasks *tasks)
{
    struct process *process;
    LIST_FOREACH (process, &tasks->processes, link)
        for (struct thread *thread = LIST_FIRST(&process->threads), *next; thread; thread = next) {
            next = LIST_NEXT(thread, link);
            bool has_ended = process->pid < ID_LIMIT &&
                             tgkill((pid_t)process->pid, (pid_t)thread->tid, 0) && errno == ESRCH;
            if (has_ended && thread->name_checked)
                tasks_thread_exit(tasks, thread);
            else
                thread->name_checked = has_ended;
        }
}

/* Not what the writer itself says of tracepoints and files, nor more than an event has room for. */
static bool may_come_from_program(const struct event *e)
{
    if (e->kind == EVENT_STACK)
        return e->stack.frames.count <= STACK_FRAMES_MAX;
    return event_topic(e) != TOPIC_TRACING && event_topic(e) != TOPIC_FILE;
}

static int accept_event(struct consumer *self, const struct event *event)
{
    struct writer_process *w = (struct writer_process *)self;
    bool has_begun = w->begin.bytes.count;
    if (has_begun == (event->kind == EVENT_BEGIN) || !may_come_from_program(event))
        return -EBADMSG;
    if (!has_begun)
        return begin(w, event);
    if (event->kind == EVENT_END) {
        w->has_sent_end = w->has_hung_up = true;
        advance_time(w, event->time);
        return 0;
    }
    struct event copy = *event;
    keep_tasks(&w->recording->collector->tasks, event);
    advance_time(w, event->time);
    output_emit(output_of(w), &copy);
    return event->kind == EVENT_SWITCH ? keep_run_state(&w->recording->collector->tasks, event) : 0;
}

static struct writer_reply reply_for(int error, const char *text)
{
    struct writer_reply reply = {error};
    snprintf(reply.text, sizeof reply.text, "%s", text);
    return reply;
}

/* -1 unless the recording has Intel PT. */
static int pt_folder(const struct writer_process *w)
{
    return w->request.has_pt ? writer_folder(w->recording->request.writer) : -1;
}

static void send_reply(const struct writer_process *w, int error, const char *text)
{
    struct writer_reply reply = reply_for(error, error ? ownperf_error() : text);
    char link[PROC_PATH_MAX];
    if (!error && !w->is_committed && pt_folder(w) >= 0 &&
        !realpath(proc_descriptor_path(link, PROC_SELF, pt_folder(w)), reply.pt_folder))
        reply = reply_for(-errno, "cannot find the recording's directory in /proc");
    send(w->socket, &reply, sizeof reply, MSG_NOSIGNAL);
}

/* See recording/await_writer.h. Without the socket, readers merely do not wait. */
static void listen_for_readers(struct writer_process *w)
{
    struct stat directory;
    struct sockaddr_un address;
    if (stat(w->request.directory, &directory))
        return;
    socklen_t length = writer_address(&directory, &address);
    scoped_fd int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && !bind(fd, (struct sockaddr *)&address, length) && !listen(fd, READERS_AT_ONCE))
        w->listener = take_fd(fd);
}

/* All that is left to do is to write files, which under sudo are another user's. */
static void give_up_the_rest(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct has[2] = {0}, keeps[2] = {0};
    syscall(SYS_capget, &header, has);
    keeps[0].permitted = keeps[0].effective =
        has[0].effective &
        (CAP_TO_MASK(CAP_CHOWN) | CAP_TO_MASK(CAP_DAC_OVERRIDE) | CAP_TO_MASK(CAP_FOWNER));
    syscall(SYS_capset, &header, keeps);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    (void)!chdir("/"); /* which would keep a file system from being unmounted */
}

static int commit(struct writer_process *w)
{
    output_flush(output_of(w));
    int err = recorder_outcome(w->recording) ?: writer_commit(w->recording->request.writer);
    w->is_committed = !err;
    if (!err) {
        listen_for_readers(w);
        give_up_the_rest();
    }
    send_reply(w, err, "");
    return err;
}

/* False once the program has hung up. Being stopped or frozen cuts even MSG_WAITALL short. */
static bool receive(const struct writer_process *w, void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = TEMP_FAILURE_RETRY(recv(w->socket, (char *)bytes + done, size - done, 0));
        if (got <= 0)
            return false;
        done += got;
    }
    return true;
}

static int store_pt(const struct writer_process *w)
{
    const char *name = (const char *)w->message.bytes.at;
    size_t size = w->message.bytes.count;
    const struct pt_store store = {pt_folder(w)};
    if (store.folder < 0 || size < PT_FILE_NAME_MAX || name[PT_FILE_NAME_MAX - 1] ||
        !pt_file_is_known(name))
        return fail(EPROTO, "the program sent " WRITER_NAME " an invalid message");
    return pt_file_append(&store, name, name + PT_FILE_NAME_MAX, size - PT_FILE_NAME_MAX);
}

static int take_message(struct writer_process *w)
{
    struct writer_message message;
    if (!receive(w, &message, sizeof message)) {
        w->has_hung_up = true;
        return 0;
    }
    bool has_begun = w->begin.bytes.count;
    if (message.kind == MESSAGE_COMMIT && has_begun && !w->is_committed)
        return commit(w);
    if (message.kind == MESSAGE_FORGET && has_begun) {
        fanout_forget_definitions(&w->recording->fanout);
        return 0;
    }
    if (message.kind == MESSAGE_CUT && w->is_committed) {
        w->awaits_cut = false;
        rotation_check(&w->recording->rotation);
        return 0;
    }
    if (message.kind == MESSAGE_TOTALS && w->is_committed) {
        sources_poll(&w->recording->sources, true);
        return writer_totals_send(&w->totals, w->socket);
    }
    if ((message.kind != MESSAGE_EVENTS && message.kind != MESSAGE_PT) ||
        message.size > MESSAGE_BYTES_MAX)
        return fail(EPROTO, "the program sent " WRITER_NAME " an invalid message");

    int err = vec_reserve(&w->message.bytes, message.size);
    if (err)
        return err;
    w->message.bytes.count = message.size;
    if (!receive(w, w->message.bytes.at, message.size)) {
        w->has_hung_up = true;
        return 0;
    }
    if (message.kind == MESSAGE_PT)
        return store_pt(w);
    err = event_log_play(&w->message, &w->from_program);
    advance_time(w, message.time);
    return err;
}

static bool is_readable(int fd)
{
    return poll(&(struct pollfd){fd, .events = POLLIN}, 1, 0) > 0;
}

static void take_messages(struct writer_process *w, unsigned most)
{
    for (; most && !w->has_hung_up && !output_of(w)->error && is_readable(w->socket); most--)
        output_failed(output_of(w), take_message(w));
}

/* Where a lock ends with its descriptor, only the starter is known to be a member. */
static bool has_members(const struct writer_process *w)
{
    if (!w->tracing->mappings_hold_locks)
        return !w->has_hung_up;
    return flock(w->control_fd, LOCK_EX | LOCK_NB) != 0;
}

static void report_sampling_end(struct writer_process *w, const char *reason)
{
    if ((w->request.samples || w->request.target != TARGET_SELF) && !w->has_reported_sampling)
        EMIT(output_of(w), EVENT_UNSAMPLED, .unsampled = {0, 0, reason});
    w->has_reported_sampling = true;
}

/* Whether traced events can still come, now that the starter has left. */
static bool expects_more(const struct writer_process *w)
{
    if (!*w->request.tracepoints)
        return false;
    /* A running process traces only for as long as the starter stays attached to it. */
    return w->request.target == TARGET_SELF ||
           (w->request.target == TARGET_COMMAND && !w->has_sent_end);
}

/* Once the starter has left. Returns whether the recording goes on. */
static bool follow_members(struct writer_process *w, bool any_is_left)
{
    w->control->starter_has_left = true;
    advance_to_present(w);
    if (!w->has_sent_end)
        report_sampling_end(w,
                            "sampling ended early, as at a crash, _exit(), exec or daemon(), and "
                            "the last samples before that are missing");
    if (!any_is_left || !expects_more(w) || w->control->stop || output_of(w)->time >= w->end)
        return false;
    report_sampling_end(w, "sampling ended with the process that started the recording");
    if (!w->has_reported_time)
        EMIT(output_of(w), EVENT_WARNING,
             .warning = {0, 0, "starter_ended",
                         "CPU time is only that of the process that started the recording, which "
                         "others outlived."});
    w->has_reported_time = true;
    return true;
}

static void answer(struct writer_process *w, uint32_t asked)
{
    w->control->answered = w->answered = asked;
    syscall(SYS_futex, &w->control->answered, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
}

/* Returns how many nanoseconds may pass before the next call. */
static uint64_t write_events(struct writer_process *w, uint32_t asked)
{
    struct ownperf_recording *r = w->recording;
    bool is_asked = w->has_hung_up && asked != w->answered;
    if (is_asked)
        sources_poll(&r->sources, true);
    uint64_t wait = *w->request.tracepoints ? sources_poll(&r->sources, false) : FLUSH_INTERVAL;
    uint64_t now = clock_now();
    /* Only the starter can bring a piece's CPU times and waits up to its end. */
    if (w->has_hung_up) {
        rotation_check(&r->rotation);
    } else if (!w->awaits_cut && rotation_is_due(&r->rotation)) {
        w->awaits_cut = true;
        w->control->cuts_due++;
    }
    if (now >= w->next_review) {
        review_threads(&r->collector->tasks);
        w->next_review = now + THREAD_REVIEW_INTERVAL;
    }
    if (is_asked || now >= w->next_flush) {
        fanout_trim(&r->fanout);
        output_flush(output_of(w));
        w->next_flush = now + FLUSH_INTERVAL;
    }
    if (is_asked)
        answer(w, asked);
    return wait;
}

/* A reader's connection is closed after a pass that began later and found members. Otherwise it
 * stays open until this process ends. */
static void run(struct writer_process *w)
{
    struct output *out = output_of(w);
    while (!w->is_committed && !w->has_hung_up && !out->error)
        output_failed(out, take_message(w));

    for (bool has_reader = false; w->is_committed && !out->error;) {
        int reader = has_reader ? accept4(w->listener, NULL, NULL, SOCK_CLOEXEC) : -1;
        uint32_t asked = w->control->asked;
        bool any_is_left = has_members(w);
        take_messages(w, any_is_left ? MESSAGES_AT_ONCE : UINT_MAX);
        /* The starter asks before it hangs up. */
        if (w->has_hung_up && asked != w->control->asked) {
            asked = w->control->asked;
            any_is_left = has_members(w);
        }
        if (w->has_hung_up && !follow_members(w, any_is_left))
            return;
        struct timespec timeout = clock_timespec(write_events(w, asked));
        scope_close(&reader);

        struct pollfd polls[] = {{w->listener, .events = POLLIN},
                                 {w->has_hung_up ? -1 : w->socket, .events = POLLIN}};
        ppoll(polls, COUNT_OF(polls), &timeout, NULL);
        has_reader = polls[0].revents;
    }
}

static int open_control(struct writer_process *w)
{
    char path[CHANNEL_PATH_MAX + sizeof CONTROL_FILE];
    snprintf(path, sizeof path, "%s/" CONTROL_FILE, w->tracing->folder.path);
    w->control_fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (!(w->control = channel_folder_map_new(w->control_fd, sizeof *w->control)))
        return fail_errno("cannot share memory through %s", path);

    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    int code = pthread_mutex_init(&w->control->writer_lives, &attributes);
    code = code ?: pthread_mutex_lock(&w->control->writer_lives);
    return code ? fail(code, "cannot make a robust mutex: %s", strerror(code)) : 0;
}

static int ignore(struct consumer *self, const struct event *event)
{
    (void)self, (void)event;
    return 0;
}

static int open_recording(struct writer_process *w)
{
    static struct consumer nobody = {ignore};
    const struct writer_request *request = &w->request;
    if (!receive(w, &w->request, sizeof w->request) ||
        strncmp(request->version, OWNPERF_VERSION, sizeof request->version) != 0)
        return fail(EPROTO, "it is another version of ownperf");
    if (!memchr(request->directory, '\0', sizeof request->directory) ||
        !memchr(request->tracepoints, '\0', sizeof request->tracepoints))
        return fail(EPROTO, "the program sent " WRITER_NAME " an invalid request");
    int err = recorder_new(NULL, &w->recording);
    if (err)
        return err;

    struct ownperf_recording *r = w->recording;
    w->discarded.consumer = &nobody;
    r->collector->tasks.out = &w->discarded;
    /* A session that nobody joins still has the folder of CONTROL_FILE. */
    const char *tracepoints = *request->tracepoints ? request->tracepoints : "*";
    r->request.options =
        (struct ownperf_recording_options){.flags = request->flags & TRACING_FLAGS,
                                           .tracepoints = tracepoints,
                                           .buffer_bytes = request->buffer_bytes,
                                           .memory_bytes = request->memory_bytes,
                                           .disk_bytes = request->disk_bytes,
                                           .piece_duration = request->piece_duration};
    err = rotation_open(r, request->writes ? request->directory : NULL);
    /* With no engine and no root, only the sources that go with tracepoints are wanted. */
    err = err ?: sources_check(source_list(), &r->request.options);
    err = err ?: sources_init(&r->sources, &r->request, r->collector);
    err = err ?: sources_open(&r->sources, source_list(), true);
    err = err ?: sources_open(&r->sources, source_list(), false);
    w->tracing = tracing_of(&r->sources);
    return err ?: open_control(w);
}

static void finish(struct writer_process *w)
{
    struct ownperf_recording *r = w->recording;
    struct output *out = output_of(w);
    if (w->is_committed) {
        if (*w->request.tracepoints)
            sources_stop(&r->sources);
        advance_to_present(w);
        /* A program's own tracepoints are whole even if it crashed. Anything else is cut off. */
        if (w->has_sent_end || (w->request.target == TARGET_SELF && *w->request.tracepoints))
            EMIT(out, EVENT_END);
        output_flush(out);
    }
    fanout_free(&r->fanout);
    sources_close(&r->sources);
    writer_close(r->request.writer);
    scope_close(&w->listener); /* the next recording's directory may get the same inode */
    if (!w->control)
        return;
    w->control->outcome = reply_for(out->error, out->message);
    w->control->finished = true;
    answer(w, w->answered + 1);
}

/* It must hold nothing of the program's open, least of all its standard output. */
static void close_all_but(int socket)
{
    descriptors_close_singly(socket);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fd != socket)
            open("/dev/null", O_RDWR | O_CLOEXEC);
}

int ownperf_private_writer_main(int socket)
{
    static struct writer_process w = {{accept_event}, .listener = -1};
    w.socket = socket;
    close_all_but(socket);
    own_thread_settle(WRITER_NAME);

    int err = open_recording(&w);
    send_reply(&w, err, err ? "" : w.tracing->folder.path);
    if (!err)
        run(&w);
    if (w.recording && w.recording->collector)
        finish(&w);
    return err || output_of(&w)->error;
}
