#include "session/writer_link.h"

#include <linux/futex.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "os/clock.h"
#include "os/descriptors.h"
#include "session/writer_protocol.h"

enum {
    BATCH_BYTES = 32 << 10
};

#define LIVENESS_INTERVAL (50 * NS_PER_MS)

struct writer_link {
    struct consumer consumer;
    const struct fanout *fanout;
    uint32_t resets; /* of the fan-out's, those that the writer knows of */
    uint32_t cuts;   /* of the writer's `cuts_due`, those that were answered */
    struct event_log batch;

    struct checked_fd socket, pt_folder;
    pid_t starter, keeper;
    char trace_folder[CHANNEL_PATH_MAX];
    struct writer_control *control;
    void *membership; /* the mapping that holds the lock, or NULL */
    uint32_t request; /* the value of `answered` that ends our wait */
};

static int outcome_of(const struct writer_reply *reply)
{
    return reply->error ? fail(-reply->error, "%.*s", ERROR_TEXT_MAX - 1, reply->text) : 0;
}

static int fail_for_writer(const struct writer_link *link)
{
    const struct writer_control *control = link->control;
    if (control && control->finished && control->outcome.error)
        return outcome_of(&control->outcome);
    return fail(EPIPE, "the process that writes the recording, " WRITER_NAME ", has ended");
}

static int send_all(const struct writer_link *link, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        int fd = checked_fd_get(&link->socket);
        if (fd < 0)
            return fail(EBADF, "the program closed ownperf's descriptors");
        ssize_t sent = send(fd, (const char *)bytes + done, size - done, MSG_NOSIGNAL);
        if (sent < 0 && (errno == EPIPE || errno == ECONNRESET))
            return fail_for_writer(link);
        if (sent < 0 && errno != EINTR)
            return fail_errno("cannot send events to " WRITER_NAME);
        done += sent > 0 ? sent : 0;
    }
    return 0;
}

/* A set-ID call in another thread interrupts this one, even in the middle of a message. */
static int receive_all(const struct writer_link *link, void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = recv(link->socket.fd, (char *)bytes + done, size - done, 0);
        if (got == 0 || (got < 0 && errno == ECONNRESET))
            return fail_for_writer(link);
        if (got < 0 && errno != EINTR)
            return fail_errno("cannot hear from " WRITER_NAME);
        done += got > 0 ? got : 0;
    }
    return 0;
}

static int receive_reply(const struct writer_link *link, struct writer_reply *reply)
{
    *reply = (struct writer_reply){0};
    return receive_all(link, reply, sizeof *reply) ?: outcome_of(reply);
}

static int send_header(const struct writer_link *link, int kind, size_t size)
{
    struct writer_message message = {kind, size, link->fanout->collector->out.time};
    return send_all(link, &message, sizeof message);
}

int writer_link_send(struct writer_link *link)
{
    struct event_log *batch = &link->batch;
    int err = send_header(link, MESSAGE_EVENTS, batch->bytes.count);
    err = err ?: send_all(link, batch->bytes.at, batch->bytes.count);
    batch->bytes.count = batch->last = 0;
    return err;
}

static int flush(struct consumer *self)
{
    return writer_link_send((struct writer_link *)self);
}

static int accept_event(struct consumer *self, const struct event *event)
{
    struct writer_link *link = (struct writer_link *)self;
    int err = 0;
    if (link->resets != link->fanout->resets) {
        link->resets = link->fanout->resets;
        err = writer_link_send(link) ?: send_header(link, MESSAGE_FORGET, 0);
    }
    err = err ?: event_log_add(&link->batch, event);
    return err || link->batch.bytes.count < BATCH_BYTES ? err : writer_link_send(link);
}

struct consumer *writer_link_consumer(struct writer_link *link)
{
    return &link->consumer;
}

static int forward_pt(void *context, const char *name, const void *bytes, size_t size)
{
    const struct writer_link *link = context;
    char padded[PT_FILE_NAME_MAX] = "";
    snprintf(padded, sizeof padded, "%s", name);
    int err = 0;
    for (size_t done = 0, part; !err && done < size; done += part) {
        part = MIN(size - done, MESSAGE_BYTES_MAX - sizeof padded);
        err = send_header(link, MESSAGE_PT, sizeof padded + part);
        err = err ?: send_all(link, padded, sizeof padded);
        err = err ?: send_all(link, (const char *)bytes + done, part);
    }
    return err;
}

bool writer_link_awaits_cut(const struct writer_link *link)
{
    return link->control->cuts_due != link->cuts;
}

int writer_link_cut(struct writer_link *link)
{
    link->cuts = link->control->cuts_due;
    return send_header(link, MESSAGE_CUT, 0);
}

int writer_link_commit(struct writer_link *link)
{
    struct writer_reply reply;
    int err = writer_link_send(link) ?: send_header(link, MESSAGE_COMMIT, 0);
    return err ?: receive_reply(link, &reply);
}

int writer_link_fetch_totals(struct writer_link *link, struct metrics *metrics)
{
    struct writer_totals_reply reply = {0};
    int err = send_header(link, MESSAGE_TOTALS, 0);
    err = err ?: receive_all(link, &reply, sizeof reply);
    if (err)
        return err;
    scoped_free char *text = calloc(1, reply.size + 1);
    err = text ? receive_all(link, text, reply.size) : fail_memory();
    if (!err)
        metrics_take_traced(metrics, take_ptr(text), reply.dropped, reply.overwritten);
    return err;
}

void writer_link_hang_up(struct writer_link *link)
{
    /* Unlike close(), this works even if a child has a copy. */
    int fd = checked_fd_get(&link->socket);
    if (fd >= 0 && link->starter == getpid())
        shutdown(fd, SHUT_WR);
    checked_fd_close(&link->socket);
    checked_fd_close(&link->pt_folder);
}

/* NULL and errno on failure. */
static void *map_control(const struct writer_link *link, bool with_lock)
{
    char path[CHANNEL_PATH_MAX + sizeof CONTROL_FILE];
    snprintf(path, sizeof path, "%s/" CONTROL_FILE, link->trace_folder);
    scoped_fd int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0 || (with_lock && flock(fd, LOCK_SH | LOCK_NB)))
        return NULL;
    void *memory = mmap(NULL, sizeof *link->control, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static int launch(struct writer_link *link)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return fail_errno("cannot make a socket");
    scoped_fd int theirs = ends[1];
    if (!checked_fd_take(&link->socket, ends[0]))
        return fail_errno("cannot make a socket");
    return writer_launch(theirs, &link->keeper);
}

static int send_request(const struct writer_link *link, const char *directory,
                        const struct recording_request *asked)
{
    const struct ownperf_recording_options *o = &asked->options;
    struct writer_request request = {OWNPERF_VERSION,
                                     getpid(),
                                     .target = asked->target.kind,
                                     .samples = o->rate || o->syscalls,
                                     .has_pt = o->kernel_trace == OWNPERF_KERNEL_TRACE_PT,
                                     .writes = directory,
                                     .flags = o->flags,
                                     .duration = o->duration,
                                     .buffer_bytes = o->buffer_bytes,
                                     .memory_bytes = o->memory_bytes,
                                     .disk_bytes = o->disk_bytes,
                                     .piece_duration = o->piece_duration};
    const char *path = directory ?: "", *tracepoints = o->tracepoints ?: "";
    if (o->tracepoints && patterns_check(o->tracepoints))
        return -EINVAL;
    if (strlen(path) >= sizeof request.directory ||
        strlen(tracepoints) >= sizeof request.tracepoints)
        return fail(EINVAL, "the directory's name or the list of tracepoints is too long");
    strcpy(request.directory, path);
    strcpy(request.tracepoints, tracepoints);
    return send_all(link, &request, sizeof request);
}

static int become_member(struct writer_link *link)
{
    struct writer_reply reply;
    int err = receive_reply(link, &reply);
    if (err)
        return err;
    snprintf(link->trace_folder, sizeof link->trace_folder, "%.*s", CHANNEL_PATH_MAX - 1,
             reply.text);
    if (!(link->control = map_control(link, false)) ||
        !(link->membership = map_control(link, true)))
        return fail_errno("cannot share memory through %s", link->trace_folder);

    reply.pt_folder[sizeof reply.pt_folder - 1] = '\0';
    if (!*reply.pt_folder)
        return 0;
    int fd = open(reply.pt_folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || !checked_fd_take(&link->pt_folder, fd))
        return fail_errno("cannot open the recording's directory");
    return 0;
}

/* The writer hangs up only when it has removed what it made. */
static void dismiss_writer(struct writer_link *link)
{
    char byte;
    int fd = checked_fd_get(&link->socket);
    if (fd >= 0 && shutdown(fd, SHUT_WR) == 0)
        while (TEMP_FAILURE_RETRY(recv(fd, &byte, 1, 0)) > 0)
            continue;
    writer_link_hang_up(link);
}

int writer_link_open(const char *directory, struct recording_request *request,
                     const struct fanout *fanout, struct writer_link **result)
{
    struct writer_link *link = calloc(1, sizeof *link);
    if (!link)
        return fail_memory();
    link->consumer = (struct consumer){accept_event, flush};
    link->fanout = fanout;
    link->starter = getpid();
    int err = launch(link);
    err = err ?: send_request(link, directory, request);
    err = err ?: become_member(link);
    if (err) {
        dismiss_writer(link);
        writer_link_free(link);
        return err;
    }
    request->trace_folder = link->trace_folder;
    request->pt_store = (struct pt_store){checked_fd_get(&link->pt_folder), forward_pt, link};
    *result = link;
    return 0;
}

void writer_link_ask_to_stop(struct writer_link *link)
{
    link->control->stop = true;
}

static void end_membership(struct writer_link *link)
{
    if (link->membership)
        munmap(take_ptr(link->membership), sizeof *link->control);
}

void writer_link_leave(struct writer_link *link)
{
    end_membership(link);
    link->request = ++link->control->asked;
}

static bool writer_lives(struct writer_control *control)
{
    int code = pthread_mutex_trylock(&control->writer_lives);
    if (code == 0 || code == EOWNERDEAD)
        pthread_mutex_unlock(&control->writer_lives);
    return code == EBUSY;
}

int writer_link_await(struct writer_link *link)
{
    struct writer_control *control = link->control;
    struct timespec interval = clock_timespec(LIVENESS_INTERVAL);
    for (;;) {
        uint32_t answered = control->answered;
        bool lives = writer_lives(control);
        if (control->finished)
            return outcome_of(&control->outcome);
        if (!lives)
            return fail_for_writer(link);
        if (!control->stop && (int32_t)(answered - link->request) >= 0)
            return 0;
        syscall(SYS_futex, &control->answered, FUTEX_WAIT, answered, &interval, NULL, 0);
    }
}

bool writer_link_starter_has_left(const struct writer_link *link)
{
    return link->control->starter_has_left;
}

void writer_link_free(struct writer_link *link)
{
    end_membership(link);
    if (link->control)
        munmap(link->control, sizeof *link->control);
    if (link->keeper)
        TEMP_FAILURE_RETRY(waitpid(link->keeper, NULL, __WCLONE));
    event_log_free(&link->batch);
    free(link);
}
