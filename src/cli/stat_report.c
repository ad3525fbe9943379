#include "stat_report.h"

#include <math.h>
#include <string.h>

enum {
    TEXT_MAX = 512
};

/* One event over one stretch of time. */
struct line {
    struct ownperf_event_info info;
    uint64_t count;
    double counted; /* the share of the time */
    int flags;
    double ratio;
    const char *ratio_unit;           /* NULL if there is no ratio */
    const struct stat_spread *spread; /* NULL unless the command was repeated */
};

struct table {
    struct line lines[OWNPERF_EVENTS_MAX];
    size_t count;
    double seconds;
};

static double line_count(const struct line *line)
{
    return line->spread ? line->spread->mean : (double)line->count;
}

static bool was_never_counted(const struct line *line)
{
    return line->flags & OWNPERF_GAP && !line->count && line->counted == 0;
}

/* The standard deviation of one run. */
static double deviation(const struct stat_spread *spread, size_t runs)
{
    return runs > 1 ? sqrt(spread->squares / (double)(runs - 1)) : NAN;
}

/* The ratios that are shown beside counts: the first that applies. `of` and `to` each list the
 * names of an event, between spaces. */
#define CLOCK " task-clock cpu-clock "
#define CYCLES " cycles cpu-cycles cpu_cycles "
#define BRANCHES " branches branch-instructions "
static const struct {
    const char *of, *to;
    double factor;
    const char *unit;
} ratios[] = {
    {CYCLES, CLOCK, 1, "GHz"},
    {" instructions inst_retired ", CYCLES, 1, "per cycle"},
    {" branch-misses ", BRANCHES, 100, "% of branches"},
    {" cache-misses ", " cache-references ", 100, "% of references"},
    {" L1-dcache-load-misses ", " L1-dcache-loads ", 100, "% of loads"},
    {" L1-icache-load-misses ", " L1-icache-loads ", 100, "% of loads"},
    {" LLC-load-misses ", " LLC-loads ", 100, "% of loads"},
    {" dTLB-load-misses ", " dTLB-loads ", 100, "% of loads"},
    {" iTLB-load-misses ", " iTLB-loads ", 100, "% of loads"},
    {" stalled-cycles-frontend stalled-cycles-backend ", CYCLES, 100, "% of cycles"},
    {" topdown-retiring topdown-bad-spec topdown-fe-bound topdown-be-bound topdown-heavy-ops "
     "topdown-br-mispredict topdown-fetch-lat topdown-mem-bound ",
     " slots ", 100, "% of slots"},
};

/* The length of the "PMU/" that a name starts with, or 0. */
static size_t pmu_length(const char *name)
{
    return strchr(name, '/') ? strcspn(name, "/") + 1 : 0;
}

static bool is_called(const struct line *line, const char *names)
{
    const char *name = line->info.name + pmu_length(line->info.name);
    char word[64];
    snprintf(word, sizeof word, " %.*s ", (int)strcspn(name, ":/ "), name);
    return strcasestr(names, word);
}

/* Two counts compare only if they cover the same modes and cores, and nothing is missing. */
static const struct line *find_divisor(const struct table *table, const struct line *of,
                                       const char *names)
{
    size_t pmu = pmu_length(of->info.name);
    for (const struct line *to = table->lines; to < table->lines + table->count; to++) {
        bool alike = to->info.user == of->info.user && to->info.kernel == of->info.kernel &&
                     pmu_length(to->info.name) == pmu &&
                     !strncasecmp(to->info.name, of->info.name, pmu);
        if (is_called(to, names) && to->count && !((of->flags | to->flags) & OWNPERF_GAP) &&
            (alike || is_called(to, CLOCK)))
            return to;
    }
    return NULL;
}

static void find_ratio(const struct table *table, struct line *line)
{
    const struct line *to;
    double value = line_count(line) * line->info.scale;
    if (line->flags & OWNPERF_GAP || table->seconds <= 0)
        return;
    if (is_called(line, CLOCK)) {
        line->ratio = value / 1e9 / table->seconds;
        line->ratio_unit = "CPUs";
    }
    for (size_t i = 0; i < sizeof ratios / sizeof *ratios && !line->ratio_unit; i++)
        if (is_called(line, ratios[i].of) && (to = find_divisor(table, line, ratios[i].to))) {
            line->ratio = ratios[i].factor * value / line_count(to);
            line->ratio_unit = ratios[i].unit;
        }
    if (!line->ratio_unit && (to = find_divisor(table, line, CLOCK))) {
        line->ratio = value * 1e9 / line_count(to);
        line->ratio_unit = "per CPU second";
    }
}

static void fill_line(struct line *line, const struct stat_reading *reading,
                      struct ownperf_stat_value *before)
{
    struct ownperf_stat_value now = reading->value;
    *line = (struct line){.info = reading->info};
    double enabled = (double)(now.enabled - before->enabled);
    line->counted = enabled ? (double)(now.running - before->running) / enabled : 1;
    line->count = now.total - before->total;
    /* Counts that a gap left out of one stretch may be added to the next, so both are flagged. */
    line->flags = now.flags | before->flags;
    *before = now;
}

/* A name given with name=... may hold any bytes. */
static const char *printable(const char *name, char text[TEXT_MAX])
{
    json_t *valid = json_string(name);
    size_t i = 0;
    for (; name[i] && i < TEXT_MAX - 1; i++) {
        unsigned char c = name[i];
        bool c1 = (c == 0xc2 && (unsigned char)name[i + 1] < 0xa0) ||
                  (i && (unsigned char)name[i - 1] == 0xc2 && c < 0xa0);
        text[i] = (char)(c < ' ' || c == 0x7f || c1 || (c > 0x7f && !valid) ? '?' : c);
    }
    text[i] = '\0';
    json_decref(valid);
    return text;
}

json_t *event_json(const struct ownperf_event_info *info)
{
    static const char *const paths[] = {[OWNPERF_PATH_INSTRUCTION] = "instruction",
                                        [OWNPERF_PATH_ON_CPU] = "on-cpu",
                                        [OWNPERF_PATH_READ] = "read",
                                        [OWNPERF_PATH_ACCOUNTING] = "accounting",
                                        [OWNPERF_PATH_SHARED] = "shared"};
    char name[TEXT_MAX];
    return json_pack("{ss ss ss sb sb ss}", "name", printable(info->name, name), "unit", info->unit,
                     "path", paths[info->path], "user", info->user, "kernel", info->kernel, "note",
                     info->note);
}

/* Add the key "spread", if the command was repeated. */
static bool add_spread(json_t *object, const struct stat_spread *spread, size_t runs, double scale)
{
    if (!spread)
        return true;
    json_t *one_run = runs > 1 ? json_real(deviation(spread, runs) * scale) : json_null();
    return !json_object_set_new(object, "spread",
                                json_pack("{so sf sf}", "deviation", one_run, "least",
                                          spread->least * scale, "most", spread->most * scale));
}

static json_t *value_json(const struct line *line)
{
    if (was_never_counted(line))
        return json_null();
    if (line->info.scale == 1 && !line->spread)
        return json_integer((json_int_t)line->count);
    return json_real(line_count(line) * line->info.scale);
}

static json_t *line_json(const struct line *line, size_t runs)
{
    json_auto_t *event = event_json(&line->info);
    json_t *ratio = line->ratio_unit
                        ? json_pack("{sf ss}", "value", line->ratio, "unit", line->ratio_unit)
                        : json_null();
    json_t *stale =
        line->info.path == OWNPERF_PATH_SHARED ? json_boolean(line->flags & OWNPERF_STALE) : NULL;
    json_t *rest = json_pack("{so sb sb sf so so*}", "value", value_json(line), "scaled",
                             line->flags & OWNPERF_SCALED, "gap", line->flags & OWNPERF_GAP,
                             "counted", line->counted, "ratio", ratio, "stale", stale);
    if (json_object_update_new(event, rest) ||
        !add_spread(event, line->spread, runs, line->info.scale))
        return NULL;
    return json_incref(event);
}

/* null for the host. */
static json_t *cgroup_json(const char *scope)
{
    char name[TEXT_MAX];
    if (!*scope)
        return json_null();
    return json_string(scope) ?: json_string(printable(scope, name));
}

static bool print_json(const struct stat_report *report, const struct table *table, double time)
{
    json_auto_t *events = json_array();
    for (size_t i = 0; i < table->count; i++)
        if (json_array_append_new(events, line_json(&table->lines[i], report->runs)))
            return false;
    json_auto_t *root =
        json_pack("{sf sf sO}", "time", time, "seconds", table->seconds, "events", events);
    if (report->scope && json_object_set_new(root, "cgroup", cgroup_json(report->scope)))
        return false;
    if (report->runs &&
        (json_object_set_new(root, "runs", json_integer((json_int_t)report->runs)) ||
         !add_spread(root, &report->elapsed, report->runs, 1)))
        return false;
    /* When its buffer cannot grow, json_dumps() may leave out a key and succeed. */
    size_t size = json_dumpb(root, NULL, 0, JSON_REAL_PRECISION(9));
    char *text = size ? malloc(size) : NULL;
    bool printed = text && json_dumpb(root, text, size, JSON_REAL_PRECISION(9)) == size &&
                   fprintf(report->out, "%.*s\n", (int)size, text) > 0;
    free(text);
    return printed;
}

/* With commas between the thousands, whatever the locale. */
static const char *grouped(double value, int decimals, char text[64])
{
    char plain[48], *out = text;
    snprintf(plain, sizeof plain, "%.*f", decimals, value);
    size_t digits = strcspn(plain, ".");
    for (size_t i = 0; plain[i]; i++) {
        if (i && i < digits && (digits - i) % 3 == 0)
            *out++ = ',';
        *out++ = plain[i];
    }
    *out = '\0';
    return text;
}

static void print_deviation(FILE *out, const struct stat_spread *spread, size_t runs)
{
    if (runs > 1 && spread->mean > 0)
        fprintf(out, "  ± %5.1f %%", 100 * deviation(spread, runs) / spread->mean);
}

static void print_line(FILE *out, const struct line *line, size_t runs, int width)
{
    char number[64], name[TEXT_MAX];
    bool time = !strcmp(line->info.unit, "ns");
    double value = line_count(line) * line->info.scale / (time ? 1e6 : 1);
    bool has_fraction = time || line->info.scale < 1 || (line->spread && value < 100);
    fprintf(out, "%18s %-2s  %-*s",
            was_never_counted(line) ? "not counted" : grouped(value, has_fraction ? 2 : 0, number),
            time ? "ms" : line->info.unit, width, printable(line->info.name, name));
    print_deviation(out, line->spread, runs);
    if (line->ratio_unit)
        fprintf(out, " %14s %s", grouped(line->ratio, line->ratio < 1000 ? 2 : 0, number),
                line->ratio_unit);
    if (line->flags & OWNPERF_GAP)
        fputs("  (incomplete)", out);
    else if (line->flags & OWNPERF_STALE)
        fputs("  (stale)", out);
    else if (line->flags & OWNPERF_SCALED)
        fprintf(out, "  (scaled from %.0f %% of the time)", 100 * line->counted);
    fputc('\n', out);
}

/* Each note once, after the events that it is about. */
static void print_notes(FILE *out, const struct table *table)
{
    bool done[OWNPERF_EVENTS_MAX] = {false};
    char name[TEXT_MAX];
    for (size_t i = 0; i < table->count; i++) {
        const char *note = table->lines[i].info.note;
        if (done[i] || !*note)
            continue;
        for (size_t j = i; j < table->count; j++)
            if (!strcmp(table->lines[j].info.note, note)) {
                fprintf(out, "%s%s", j > i ? ", " : "", printable(table->lines[j].info.name, name));
                done[j] = true;
            }
        fprintf(out, ": %s.\n", note);
    }
}

static void print_table(const struct stat_report *report, const struct table *table, double time)
{
    int width = 0;
    for (size_t i = 0; i < table->count; i++)
        if ((int)strlen(table->lines[i].info.name) > width)
            width = (int)strlen(table->lines[i].info.name);

    char name[TEXT_MAX];
    fputc('\n', report->out);
    if (report->scope)
        fprintf(report->out, "%s%s\n", *report->scope ? "cgroup " : "host",
                printable(report->scope, name));
    for (size_t i = 0; i < table->count; i++) {
        if (report->intervals)
            fprintf(report->out, "%9.3f s", time);
        print_line(report->out, &table->lines[i], report->runs, width);
    }
    if (report->runs > 1) {
        fprintf(report->out, "%18.3f s   %-*s", time, width, "elapsed");
        print_deviation(report->out, &report->elapsed, report->runs);
        fprintf(report->out, "   from %.3f to %.3f s\n", report->elapsed.least,
                report->elapsed.most);
        fprintf(report->out, "Means of %zu runs, ± the standard deviation of one run.\n",
                report->runs);
    } else if (!report->intervals) {
        fprintf(report->out, "%18.3f s   elapsed\n", time);
    }
    if (report->seconds == 0)
        print_notes(report->out, table);
}

bool stat_report_readings(struct stat_report *report, const struct stat_reading *readings,
                          size_t count, double seconds)
{
    struct table table = {.count = count, .seconds = seconds - report->seconds};
    for (size_t i = 0; i < table.count; i++) {
        fill_line(&table.lines[i], &readings[i], &report->values[i]);
        table.lines[i].spread = report->runs ? &report->counts[i] : NULL;
    }
    for (size_t i = 0; i < table.count; i++)
        find_ratio(&table, &table.lines[i]);

    if (!report->json)
        print_table(report, &table, seconds);
    else if (!print_json(report, &table, seconds))
        return false;
    report->seconds = seconds;
    return !fflush(report->out) && !ferror(report->out);
}

static bool read_all(const struct ownperf_stat *stat, struct stat_reading *readings)
{
    for (size_t i = 0; i < ownperf_stat_count(stat); i++) {
        readings[i] = (struct stat_reading){.info.size = sizeof readings->info,
                                            .value.size = sizeof readings->value};
        if (ownperf_stat_describe(stat, i, &readings[i].info) ||
            ownperf_stat_get(stat, i, &readings[i].value))
            return false;
    }
    return true;
}

bool stat_report(struct stat_report *report, const struct ownperf_stat *stat, double seconds)
{
    struct stat_reading readings[OWNPERF_EVENTS_MAX];
    return read_all(stat, readings) &&
           stat_report_readings(report, readings, ownperf_stat_count(stat), seconds);
}

/* Welford's method, which stays exact for large counts that vary little. `run` counts from 1. */
static void spread_add(struct stat_spread *spread, size_t run, double value)
{
    double step = value - spread->mean;
    spread->mean += step / (double)run;
    spread->squares += step * (value - spread->mean);
    spread->least = run == 1 ? value : fmin(spread->least, value);
    spread->most = fmax(spread->most, value);
}

bool stat_add_run(struct stat_report *report, const struct ownperf_stat *stat, double seconds)
{
    struct stat_reading readings[OWNPERF_EVENTS_MAX];
    if (!read_all(stat, readings))
        return false;
    report->runs++;
    spread_add(&report->elapsed, report->runs, seconds);
    for (size_t i = 0; i < ownperf_stat_count(stat); i++) {
        const struct ownperf_stat_value *value = &readings[i].value;
        spread_add(&report->counts[i], report->runs, (double)value->total);
        report->sums[i].total += value->total;
        report->sums[i].enabled += value->enabled;
        report->sums[i].running += value->running;
        report->sums[i].flags |= value->flags;
    }
    return true;
}

bool stat_report_runs(struct stat_report *report, const struct ownperf_stat *stat)
{
    struct stat_reading readings[OWNPERF_EVENTS_MAX];
    size_t count = ownperf_stat_count(stat);
    if (!read_all(stat, readings))
        return false;
    for (size_t i = 0; i < count; i++)
        readings[i].value = report->sums[i];
    return stat_report_readings(report, readings, count, report->elapsed.mean);
}
