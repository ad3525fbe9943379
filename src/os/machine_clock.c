#include "os/machine_clock.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/cpus.h"
#include "os/procfs.h"
#include "os/sys.h"

static int read_totals(struct machine_reading *reading)
{
    enum {
        USER,
        NICE,
        SYSTEM,
        IDLE,
        IO_WAIT,
        IRQ,
        SOFT_IRQ,
        STOLEN,
        FIELDS
    };
    char text[256];
    ssize_t size = sys_read_file("/proc/stat", text, sizeof text);
    if (size < 0)
        return (int)size;
    if (strncmp(text, "cpu ", strlen("cpu ")) != 0)
        return -EBADMSG;
    const char *at = text + strlen("cpu ");
    uint64_t field[FIELDS], tick = NS_PER_S / sysconf(_SC_CLK_TCK);
    for (int i = 0; i < FIELDS; i++)
        field[i] = proc_take_number(&at, 10) * tick;
    *reading = (struct machine_reading){field[USER] + field[NICE], field[IDLE] + field[IO_WAIT],
                                        field[STOLEN]};
    return 0;
}

static uint64_t excess(uint64_t a, uint64_t b)
{
    return a - MIN(a, b);
}

int machine_clock_update(struct machine_clock *clock)
{
    struct machine_reading now;
    int err = read_totals(&now);
    if (err)
        return err;
    uint64_t time = clock_now();
    if (!clock->read_at)
        *clock = (struct machine_clock){.read_at = time, .first = now};
    cpu_set_t online;
    cpus_online(&online);
    clock->capacity += (time - clock->read_at) * CPU_COUNT(&online);
    clock->read_at = time;

    clock->idle = MAX(clock->idle, excess(now.idle, clock->first.idle));
    uint64_t unused = clock->idle + excess(now.stolen, clock->first.stolen);
    clock->busy = MAX(clock->busy, excess(clock->capacity, unused));
    clock->system = MAX(clock->system, excess(clock->busy, excess(now.user, clock->first.user)));
    return 0;
}
