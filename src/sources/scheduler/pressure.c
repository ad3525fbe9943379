/* The source that records how long the machine's tasks waited for a CPU, by the kernel's count.
 * That tells a comparison of spans whether the machine was busy. */
#include "os/machine.h"
#include "sources/source.h"

/* It goes with the tracepoints, to the process that writes them. */
static bool is_wanted(const struct recording_request *request)
{
    return request->options.tracepoints && request->writer;
}

static void report(struct source *self, struct collector *c)
{
    (void)self;
    uint64_t waited;
    if (machine_cpu_pressure(&waited))
        EMIT(&c->out, EVENT_CPU_PRESSURE, .cpu_pressure = {waited});
}

const struct source_type pressure_source = {
    .size = sizeof(struct source),
    .is_wanted = is_wanted,
    .start = report,
    .stop = report,
};
