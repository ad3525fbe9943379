/* In a build without libbpf, the perf engine's samples have no Python frames. */
#include "sources/perf/source.h"

void python_sampling_open(struct perf_source *perf)
{
    (void)perf;
}

void python_sampling_attach(const struct python_sampling *python, int event)
{
    (void)python, (void)event;
}

uint64_t python_sampling_update(struct perf_source *perf, struct collector *c)
{
    (void)perf, (void)c;
    return NEVER;
}

void python_sampling_close(struct python_sampling *python)
{
    (void)python;
}

bool python_sampling_is_possible(void)
{
    return false;
}
