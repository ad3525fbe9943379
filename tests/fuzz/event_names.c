/* Lists of events, on a hybrid machine. */
#include "agent/counters/event.h"
#include "fuzz/fuzz.h"

static void describe(const char *pmu, const char *file, const char *text)
{
    char path[128];
    snprintf(path, sizeof path, "/sys/bus/event_source/devices/%s/%s", pmu, file);
    write_file(path, text, strlen(text));
}

static void set_up(void)
{
    for (int big = 0; big < 2; big++) {
        const char *pmu = big ? "cpu_core" : "cpu_atom";
        describe(pmu, "type", big ? "4" : "10");
        describe(pmu, "cpus", big ? "0" : "1");
        describe(pmu, "format/event", "config:0-7,32-35");
        describe(pmu, "format/umask", "config:8-15");
        describe(pmu, "format/ldlat", "config1:0-15");
        describe(pmu, "format/far", "config3:0");
        describe(pmu, "events/mem-loads", "event=0xcd,umask=0x1,ldlat=3");
    }
    describe("cpu_core", "events/slots", "event=0x00,umask=0x4");
    describe("cpu_core", "events/needs", "event=0x1,umask=?");
    describe("power", "type", "12");
    describe("power", "cpumask", "0");
    describe("power", "events/energy", "config=2");
    describe("power", "events/energy.unit", "Joules");
    describe("power", "events/energy.scale", "2.5e-10");
}

static bool run(struct cursor input)
{
    char list[INPUT_MAX + 1] = "";
    for (struct part p; next_part(&input, &p);)
        strncat(list, (const char *)p.bytes.at, cursor_left(&p.bytes));
    scoped_free char *exact = strdup(list);
    scoped_free struct named_event *events = NULL;
    size_t count;
    if (event_parse_list(exact, NULL, &events, &count))
        return false;

    CHECK(count >= 1 && count <= OWNPERF_EVENTS_MAX);
    for (const struct named_event *e = events; e < events + count; e++) {
        CHECK(e->count >= 1 && e->count <= PMU_CORES_MAX && *event_describe(e).name);
        CHECK(!(encoding_is_slots(e->on) && encoding_is_metric(e->on)));
        event_check_modes(e);
    }
    return true;
}

static void sow(void)
{
    static const char *const lists[][5] = {
        {"task-clock", ",", " Page-Faults", ":uk", "\nrun-queue-delay"},
        {"{", "cycles,", "L1-dcache-load-misses,r01c2", "}", ":u"},
        {"cpu_core/", "event=0x3c,", "umask=1,name=mine", "/", "k"},
        {"cpu_atom/mem-loads", ",ldlat=30", "/,", "CPU_CORE/needs,umask=2/", ",cpu_core/cycles/"},
        {"mem-loads", ":h,", "slots,", "energy,", "power/r2,config2=0x1/"},
    };
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        for (size_t j = 0; j < COUNT_OF(*lists); j++)
            seed_text(' ', lists[i][j]);
        seed_end();
    }
}

const struct fuzz_target fuzz_target = {set_up, sow, run, 500};
