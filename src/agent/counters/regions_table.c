/* Regions as a table. */
#include <inttypes.h>
#include <ownperf/regions.h>
#include <sys/param.h>

#include "base/error.h"

struct table {
    FILE *out;
    int region_width, event_width;
};

/* In UTF-8 characters. */
static int width_of(const char *text)
{
    int width = 0;
    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

/* A control character would break the table or drive the terminal. */
static void print_name(FILE *out, const char *name, int width)
{
    for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
        bool c1 = c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0;
        fputc(c1 || *c < ' ' || *c == 0x7f ? '?' : *c, out);
        c += c1;
    }
    fprintf(out, "%*s", MAX(width - width_of(name), 0) + 2, "");
}

static int widen(void *context, const struct ownperf_region_row *row)
{
    struct table *table = context;
    table->region_width = MAX(table->region_width, width_of(row->region));
    table->event_width = MAX(table->event_width, width_of(row->event));
    return 0;
}

static int print_row(void *context, const struct ownperf_region_row *row)
{
    const struct table *table = context;
    char thread[16] = "others";
    if (row->tid)
        snprintf(thread, sizeof thread, "%d", row->tid);
    print_name(table->out, row->region, table->region_width);
    print_name(table->out, row->event, table->event_width);
    fprintf(table->out,
            "%7s %10" PRIu64 " %15" PRIu64 " %12.1f %10" PRIu64 " %12" PRIu64 "%s%s%s\n", thread,
            row->calls, row->total, (double)row->total / (double)row->calls, row->min, row->max,
            row->flags & OWNPERF_SCALED ? "  scaled" : "", row->flags & OWNPERF_GAP ? "  gap" : "",
            row->flags & OWNPERF_STALE ? "  stale" : "");
    return 0;
}

int ownperf_regions_report(struct ownperf_counters *counters, FILE *out)
{
    struct table table = {out, width_of("region"), width_of("event")};
    int err = ownperf_regions_visit(counters, widen, &table);
    if (err)
        return err;
    print_name(out, "region", table.region_width);
    print_name(out, "event", table.event_width);
    fprintf(out, "%7s %10s %15s %12s %10s %12s\n", "thread", "calls", "total", "mean", "min",
            "max");
    if ((err = ownperf_regions_visit(counters, print_row, &table)))
        return err;
    return fflush(out) || ferror(out) ? fail_errno("cannot write the table of regions") : 0;
}
