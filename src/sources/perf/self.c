#include "sources/perf/self.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sources/perf/engine.h"

bool perf_spares_descriptors(const struct engine_request *request)
{
    struct rlimit limit;
    struct stat st;
    if (getrlimit(RLIMIT_NOFILE, &limit) || stat("/proc/self/task", &st))
        return true;
    /* The folder has two links more than threads, which allows for the rings. */
    return (uint64_t)st.st_nlink * CPU_COUNT(&request->cpus) <= limit.rlim_cur / 4;
}

bool perf_engine_is_whole(const struct engine *engine)
{
    return !((const struct perf_engine *)engine)->left_out.count;
}

/* The kernel does not copy the rings' mappings. */
void perf_forsake(struct engine *self)
{
    struct perf_engine *perf = (struct perf_engine *)self;
    vec_each (fd, &perf->events)
        close(*fd);
    if (perf->system_timer && perf->system_timer->forsake)
        perf->system_timer->forsake(perf->system_timer);
    vec_each (cpu, &perf->cpus)
        close(cpu->ring.fd);
}
