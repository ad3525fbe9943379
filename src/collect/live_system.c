/* The system that we run on, as /proc and system calls show it. */
#include <link.h>
#include <signal.h>
#include <sys/auxv.h>

#include "base/scope.h"
#include "collect/system.h"
#include "os/clock.h"
#include "os/probe.h"

#define SELF __attribute__((unused)) const struct system *self

static uint64_t now(SELF)
{
    return clock_now();
}

static int visit_mappings(SELF, uint32_t pid, mapping_visit_fn *visit, void *context)
{
    scoped(proc_maps_close) struct proc_maps maps = proc_maps_open(pid);
    int result = 0;
    for (struct proc_mapping mapping; !result && proc_maps_next(&maps, &mapping);)
        result = visit(context, &mapping);
    return result ?: maps.error;
}

static int visit_threads(SELF, uint32_t pid, proc_visit_fn *visit, void *context)
{
    return proc_visit_threads(pid, visit, context);
}

static bool thread_name(SELF, uint32_t pid, uint32_t tid, char name[PROC_NAME_SIZE])
{
    return proc_thread_name(pid, tid, name);
}

/* The clocks of our own threads are exact, and cheaper to read than /proc. */
static uint64_t thread_time(SELF, uint32_t pid, uint32_t tid)
{
    if (pid == (uint32_t)getpid())
        return clock_read(clock_of_thread(tid));
    uint64_t time;
    return proc_thread_time(pid, tid, &time) ? time ?: 1 : 0;
}

static bool process_times(SELF, uint32_t pid, struct proc_times *times)
{
    return proc_times(pid, times);
}

static bool is_reaped(SELF, uint32_t pid)
{
    return kill((pid_t)pid, 0) && errno == ESRCH;
}

static uint32_t inner_id(SELF, uint32_t id)
{
    char status[PROC_STATUS_MAX];
    return proc_read_status(id, PROC_WHOLE, status) < 0 ? 0 : proc_status_inner_id(status, NULL);
}

static bool user_and_age(SELF, uint32_t pid, uid_t *user, uint64_t *age)
{
    long real_user;
    struct proc_stat stat;
    if (!proc_status(pid, "Uid", &real_user) || proc_read_stat(pid, PROC_WHOLE, &stat) < 0)
        return false;
    *user = (uid_t)real_user;
    *age = clock_read(CLOCK_BOOTTIME) - stat.start_time;
    return true;
}

static size_t read_memory(SELF, uint32_t tid, uint64_t address, void *out, size_t size)
{
    return probe_memory(tid, address, out, size);
}

/* Every 64-bit process on this kernel has the same one as we do. */
static const void *vdso(SELF, size_t *size)
{
    const ElfW(Ehdr) *header = (const void *)getauxval(AT_SYSINFO_EHDR);
    if (header)
        *size = header->e_shoff + header->e_shnum * header->e_shentsize;
    return header;
}

static bool path(SELF, uint32_t pid, const char *name, char out[PROC_PATH_MAX])
{
    return proc_path(out, pid, PROC_WHOLE, name);
}

static int find_descriptor(SELF, uint32_t pid, const char *target, uint64_t inode,
                           char out[PROC_PATH_MAX])
{
    int err = proc_find_descriptor(pid, target, inode, out);
    if (proc_is_gone(err))
        return 0;
    return err < 0 ? err : 1;
}

const struct system live_system = {
    .now = now,
    .visit_mappings = visit_mappings,
    .visit_threads = visit_threads,
    .thread_name = thread_name,
    .thread_time = thread_time,
    .process_times = process_times,
    .is_reaped = is_reaped,
    .inner_id = inner_id,
    .user_and_age = user_and_age,
    .read_memory = read_memory,
    .vdso = vdso,
    .path = path,
    .find_descriptor = find_descriptor,
};
