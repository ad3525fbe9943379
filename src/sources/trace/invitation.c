/* Having other processes join the trace session: a command through its environment, and a running
 * process through its listener. The session itself may be in the writer process, so this is a
 * source of its own. A caller that records itself joins through session/stop.c instead. */
#include <fcntl.h>
#include <sys/mman.h>

#include "base/scope.h"
#include "sources/attachment.h"
#include "sources/trace/source.h"

enum {
    FAILURES_MAX = 64 /* since anyone can send them */
};

struct invitation {
    struct source source;
    char variable[sizeof TRACE_VARIABLE + CHANNEL_PATH_MAX];
    VEC(struct attachment) attachments; /* each keeps a running process's tracepoints on */
    int failures_fd;                    /* for struct join_failure, or -1 */
    uint32_t failures_reported;
    struct trace_control *session; /* mapped only for the signal that asks for a snapshot */
    bool handles_signal;
};

static bool is_wanted(const struct recording_request *request)
{
    return request->options.tracepoints && request->target.kind != TARGET_SELF;
}

static int handle_signal(struct invitation *v, const char *folder, int signal)
{
    char path[CHANNEL_PATH_MAX + sizeof TRACE_FILE];
    snprintf(path, sizeof path, "%s/" TRACE_FILE, folder);
    scoped_fd int fd = open(path, O_RDWR | O_CLOEXEC);
    void *memory = MAP_FAILED;
    if (fd >= 0)
        memory = mmap(NULL, sizeof *v->session, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return fail_errno("cannot share memory through %s", folder);
    v->session = memory;
    int err = snapshot_signal_start(signal, v->session);
    v->handles_signal = !err;
    return err;
}

/* Without the socket, only the report of programs that could not join is missing. */
static void listen_for_failures(struct invitation *v, const char *folder)
{
    struct sockaddr_un address;
    socklen_t length = join_failure_address(folder, &address);
    scoped_fd int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, length) == 0)
        v->failures_fd = take_fd(fd);
}

static int open_source(struct source *self, struct collector *c)
{
    (void)c;
    struct invitation *v = (struct invitation *)self;
    struct recording_request *request = self->request;
    int signal = request->options.snapshot_signal;
    v->failures_fd = -1;
    int err = signal ? handle_signal(v, request->trace_folder, signal) : 0;
    if (err || request->target.kind != TARGET_COMMAND)
        return err;

    listen_for_failures(v, request->trace_folder);
    snprintf(v->variable, sizeof v->variable, TRACE_VARIABLE "=%s", request->trace_folder);
    return target_set_variable(&request->target, v->variable);
}

static int attach_process(struct invitation *v, pid_t pid)
{
    int err = vec_push(&v->attachments, (struct attachment){-1});
    if (err)
        return err;
    err = attachment_open(vec_last(&v->attachments), pid, -1, v->source.request->trace_folder);
    return err == -ECONNREFUSED ? attachment_advise(err) : err;
}

/* Of many roots, only some may have tracepoints. It fails only if none joins, as the first did. */
static void start(struct source *self, struct collector *c)
{
    const struct target *target = &self->request->target;
    struct output first_failure = {0};
    size_t joined = 0;
    for (size_t i = 0; target->kind == TARGET_PROCESSES && i < target->roots.count; i++) {
        int err = attach_process((struct invitation *)self, target->roots.at[i]);
        joined += !output_failed(err == -ENOMEM ? &c->out : &first_failure, err);
        if (!err || (err == -ECONNREFUSED && i >= target_named_count(target)))
            continue;
        char reason[96];
        snprintf(reason, sizeof reason, "the tracepoints of process %d are missing: %s",
                 target->roots.at[i],
                 err == -ECONNREFUSED ? "it lacks OWNPERF_ATTACH=1" : strerror(-err));
        EMIT(&c->out, EVENT_UNSAMPLED, .unsampled = {0, 0, reason});
    }
    if (!joined && first_failure.error)
        output_failed(&c->out, fail(-first_failure.error, "%s", first_failure.message));
}

static const char *why_not_joined(int error)
{
    if (error == EPERM)
        return "it is setuid or has file capabilities";
    if (error == EACCES)
        return "it was started as another user";
    if (error == ENOENT)
        return "it was started where the recorder's /dev/shm is out of sight";
    return error == EPROTO ? "it has another version of ownperf" : strerror(error);
}

/* Emit what is known of programs that could not join. */
static void report_failures(struct source *self, struct collector *c)
{
    struct invitation *v = (struct invitation *)self;
    struct join_failure failure;
    while (v->failures_fd >= 0 && v->failures_reported < FAILURES_MAX &&
           recv(v->failures_fd, &failure, sizeof failure, 0) == sizeof failure) {
        char reason[192];
        for (char *at = failure.name; at < failure.name + sizeof failure.name; at++)
            *at = !*at || (*at >= ' ' && *at <= '~') ? *at : '?';
        snprintf(reason, sizeof reason, "the tracepoints of %.15s (process %u) are missing: %s",
                 failure.name, failure.pid, why_not_joined(failure.error));
        EMIT(&c->out, EVENT_UNSAMPLED, .unsampled = {0, 0, reason});
        v->failures_reported++;
    }
}

static void disable(struct source *self)
{
    vec_each (attachment, &((struct invitation *)self)->attachments)
        attachment_close(attachment);
}

static void close_source(struct source *self)
{
    struct invitation *v = (struct invitation *)self;
    disable(self);
    vec_free(&v->attachments);
    if (v->handles_signal)
        snapshot_signal_stop();
    if (v->session)
        munmap(v->session, sizeof *v->session);
    scope_close(&v->failures_fd);
}

const struct source_type trace_invitation_source = {
    .size = sizeof(struct invitation),
    .edits_environment = true,
    .is_wanted = is_wanted,
    .open = open_source,
    .start = start,
    .report_totals = report_failures,
    .disable = disable,
    .close = close_source,
};
