/* Joining and leaving a recording of tracepoints.
 *
 * A process in another network namespace as well as another user or root, or with no descriptor to
 * spare, can neither join nor say so. Where a file's lock does not last as long as its mapping, as
 * on some stacked file systems, a program's own recording ends with the process that started it.
 * IDs are those that a process sees in its own PID namespace. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "agent/channel/channel.h"
#include "agent/trace/tracer.h"
#include "os/procfs.h"

struct tracer tracer;

int tracer_open_file(const char *name, int flags)
{
    char path[CHANNEL_PATH_MAX + 16];
    strcpy(stpcpy(stpcpy(path, tracer.folder), "/"), name);
    return open(path, flags | O_RDWR | O_CLOEXEC, 0600);
}

static int map_control(const char *folder)
{
    struct stat st;
    errno = ENOENT;
    if (strlen(folder) >= sizeof tracer.folder || !channel_collector_is_alive(folder))
        return errno == ENOENT ? fail(ENOENT, "the recording has ended")
                               : fail_errno("cannot open %s", folder);
    strcpy(tracer.folder, folder);
    scoped_fd int fd = tracer_open_file(TRACE_FILE, 0);
    if (fd < 0 || fstat(fd, &st))
        return fail_errno("cannot open %s", folder);

    uint64_t magic = 0;
    if (read(fd, &magic, sizeof magic) < 0)
        return fail_errno("cannot read %s", folder);
    if (st.st_size != sizeof *tracer.control || magic != TRACE_MAGIC)
        return fail(EPROTO, "the recorder is another version of ownperf");
    void *memory = mmap(tracer.control, sizeof *tracer.control, PROT_READ | PROT_WRITE,
                        MAP_SHARED | (tracer.control ? MAP_FIXED : 0), fd, 0);
    if (memory == MAP_FAILED)
        return fail_errno("cannot share memory through %s", folder);
    if (!tracer.control)
        tracer.control = memory;
    tracer.pid_is_foreign = tracer.control->pid_namespace != proc_own_pid_namespace();
    return sparse_files_open();
}

static void tracer_leave(void)
{
    {
        RINGS_LOCKED();
        tracer.generation = 0;
        rings_close_all();
    }
    sites_refresh();
}

int tracer_join(const char *folder)
{
    static uint32_t generations;
    if (tracer_recording() && channel_collector_is_alive(tracer.folder))
        return fail(EBUSY, "this process's tracepoints are being recorded already. Stop that "
                           "recording, or run without --trace and OWNPERF_TRACE. `ownperf serve` "
                           "takes them unless it is given --trace '!*'.");
    tracer_leave();
    int err = map_control(folder);
    if (!err)
        err = sites_enter_recording();
    if (err)
        return err;
    tracer.generation = ++generations;
    sites_refresh();
    return 0;
}

static void report_failure(const char *folder, int error)
{
    struct sockaddr_un address;
    struct join_failure failure = {getpid(), error};
    prctl(PR_GET_NAME, failure.name);
    socklen_t length = join_failure_address(folder, &address);
    scoped_fd int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, length) == 0)
        send(fd, &failure, sizeof failure, MSG_NOSIGNAL);
}

void tracer_join_inherited(void)
{
    const char *folder = getenv(TRACE_VARIABLE);
    if (!folder)
        return;
    /* A setuid program must not write where its caller says. */
    int err = secure_getenv(TRACE_VARIABLE) ? tracer_join(folder) : -EPERM;
    if (err)
        report_failure(folder, -err);
}

int ownperf_private_trace_join(const char *folder)
{
    sites_lock();
    int err = tracer_join(folder);
    sites_unlock();
    return err;
}

void ownperf_private_trace_leave(void)
{
    sites_lock();
    tracer_leave();
    sites_unlock();
}

int ownperf_trace_snapshot(void)
{
    if (!tracer_recording())
        return -ENOENT;
    tracer.control->snapshots_asked++;
    return 0;
}

int ownperf_trace_prepare(void)
{
    int error = tracer_recording() ? rings_claim() : 0;
    if (error == EDQUOT)
        return fail(ENOMEM, "other threads have used up the memory for tracing: raise it, or "
                            "lower the size of a buffer");
    return error ? fail(error, "cannot map a buffer for tracing: %s", strerror(error)) : 0;
}
