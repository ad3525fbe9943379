/* The metrics by unit and container lose no time, and have a bounded number of series. */
#include "os/clock.h"
#include "output/metrics/units.h"
#include "support/check.h"

static struct units units;

static void add(uint64_t seconds, const char *labels)
{
    struct event e = {EVENT_SAMPLE, seconds * NS_PER_S,
                      .sample = {.weight = NS_PER_S, .labels = labels}};
    CHECK_EQ(units_add(&units, &e), 0);
}

static void add_numbered(uint64_t seconds, int number)
{
    char labels[64];
    snprintf(labels, sizeof labels, "cgroup=/x\ncontainer=%d", number);
    add(seconds, labels);
}

static bool has_line(const char *line)
{
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    units_write(&units, out);
    fclose(out);
    bool found = strstr(text, line);
    free(text);
    return found;
}

int main(void)
{
    add(0, NULL);
    add(0, "unit=the program's own label");
    CHECK(!has_line("ownperf_"));

    add(0, "cgroup=/a\nunit=a\"\xfe.service\nunit=the program's");
    add(0, "cgroup=/a/b\nunit=a\"\xff.service");
    CHECK(has_line("{unit=\"a\\\"\uFFFD.service\",container=\"\"} 2.000000000\n"));

    for (int i = 1; i < UNIT_SERIES_MAX + 100; i++)
        add_numbered(200, i);
    CHECK_EQ(units.series.count, UNIT_SERIES_MAX);
    /* The first two samples, whose cgroup is not known, count here too. */
    CHECK(has_line("{unit=\"[other]\",container=\"[other]\"} 102.000000000\n"));

    /* By now only the first has long been unused. */
    add_numbered(400, 1000);
    add_numbered(400, 1001);
    CHECK_EQ(units.series.count, UNIT_SERIES_MAX);
    CHECK(has_line("container=\"1000\"} 1.0") && !has_line(".service"));
    CHECK(has_line("container=\"[other]\"} 103.0"));
    units_free(&units);
    return 0;
}
