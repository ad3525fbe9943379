#include "sources/scheduler/pressure.h"

#include <stdlib.h>

#include "os/sys.h"

void pressure_report(struct output *out)
{
    /* "some avg10=0.00 avg60=0.00 avg300=0.00 total=MICROSECONDS" */
    char text[256];
    const char *total =
        sys_read_file("/proc/pressure/cpu", text, sizeof text) > 0 ? strstr(text, "total=") : NULL;
    if (total)
        EMIT(out, EVENT_CPU_PRESSURE,
             .cpu_pressure = {1000 * strtoull(total + strlen("total="), NULL, 10)});
}
