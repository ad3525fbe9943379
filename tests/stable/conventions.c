/* Usage: conventions CHECK RECORDING    Each rule of base.h, on every function that it is about. */
#include <errno.h>
#include <ownperf/ownperf.h>
#include <unistd.h>

#include "support/check.h"

enum {
    ENDED = 7 /* what a visitor returns to end the visit */
};

static struct ownperf_profile *loaded;

static void check_null(void)
{
    ownperf_comparison_free(NULL);
    ownperf_counters_close(NULL);
    ownperf_leader_stop(NULL);
    ownperf_profile_free(NULL);
    ownperf_stat_close(NULL);
    CHECK_EQ(ownperf_output_close(NULL, 1), 0);
    CHECK_EQ(ownperf_profile_stop(NULL), 0);
    CHECK_EQ(ownperf_recording_stop(NULL), 0);
}

/* `call` takes `o`. It is tried with no size, and with a field from a later version. */
#define CHECK_SIZES(kind, call)                     \
    do {                                            \
        struct {                                    \
            struct ownperf_##kind##_options known;  \
            uint64_t later;                         \
        } given = {.later = 1};                     \
        __typeof__(given.known) *o = &given.known;  \
        CHECK_EQ(call, -EINVAL);                    \
        CHECK_CONTAINS(ownperf_error(), "`size`");  \
        o->size = sizeof given;                     \
        CHECK_EQ(call, -E2BIG);                     \
        CHECK_CONTAINS(ownperf_error(), "upgrade"); \
    } while (0)

#define CHECK_REFUSED(kind, call, ...)                                                    \
    do {                                                                                  \
        struct ownperf_##kind##_options given = {sizeof given, __VA_ARGS__}, *o = &given; \
        CHECK_EQ(call, -EINVAL);                                                          \
    } while (0)

#define CHECK_OPTIONS(kind, call)                              \
    do {                                                       \
        CHECK_SIZES(kind, call);                               \
        CHECK_REFUSED(kind, call, .flags = UINT64_C(1) << 40); \
        CHECK_CONTAINS(ownperf_error(), "0x10000000000");      \
    } while (0)

static void check_counting_options(void)
{
    struct ownperf_counters *counters;
    struct ownperf_stat *stat;
    struct ownperf_leader *leader;
    CHECK_OPTIONS(counters, ownperf_counters_open("task-clock", o, &counters));
    CHECK_OPTIONS(counters, ownperf_counters_attach("socket", "task-clock", o, &counters));
    CHECK_OPTIONS(stat, ownperf_stat_open(getpid(), "task-clock", o, &stat));
    struct ownperf_target target = {0};
    CHECK_OPTIONS(stat, ownperf_stat_open_target(&target, "task-clock", o, &stat));
    CHECK_EQ(ownperf_stat_open_target(&target, "task-clock", NULL, &stat), -EINVAL);
    CHECK_CONTAINS(ownperf_error(), "`size`");
    CHECK_EQ(ownperf_stat_open_target(NULL, "task-clock", NULL, &stat), -EINVAL);
    CHECK_CONTAINS(ownperf_error(), "exactly one");
    struct ownperf_leader_options unsized = {0};
    if (ownperf_leader_start("socket", "task-clock", &unsized, &leader) != -EOPNOTSUPP)
        CHECK_SIZES(leader, ownperf_leader_start("socket", "task-clock", o, &leader));
}

static void check_recording_options(void)
{
    struct ownperf_recording *r;
    struct ownperf_profile *profile;
    pid_t pid;
    static char code[16], *command[] = {"true", NULL};
    CHECK_OPTIONS(recording, ownperf_recording_start("out", o, &r));
    CHECK_OPTIONS(recording, ownperf_recording_spawn("out", command, o, &pid, &r));
    CHECK_OPTIONS(recording, ownperf_recording_attach("out", getpid(), o, &r));
    CHECK_OPTIONS(recording, ownperf_recording_attach_to("out", NULL, o, &r));
    struct ownperf_target later = {sizeof later, UINT64_C(1) << 40, .processes = "0"};
    CHECK_EQ(ownperf_recording_attach_to("out", &later, NULL, &r), -EINVAL);
    CHECK_OPTIONS(recording, ownperf_kernel_trace_start("out", o, &r));
    CHECK_REFUSED(recording, ownperf_recording_start("out", o, &r), .engine = 99);
    CHECK_REFUSED(recording, ownperf_recording_start("out", o, &r), .kernel_trace = 99);
    CHECK_OPTIONS(profile, ownperf_profile_start(NULL, o, &profile));
    CHECK_REFUSED(profile, ownperf_profile_start(NULL, o, &profile), .engine = 99);
    CHECK_SIZES(code, ownperf_code_add(code, sizeof code, "code", o));
}

static void check_comparison_options(void)
{
    struct ownperf_comparison *comparison;
    CHECK_OPTIONS(diff, ownperf_comparison_new(o, &comparison));
    CHECK_EQ(ownperf_comparison_new(NULL, &comparison), 0);
    CHECK_EQ(ownperf_comparison_add(comparison, OWNPERF_OLD, loaded, &(struct ownperf_run){0}),
             -EINVAL);
    CHECK_CONTAINS(ownperf_error(), "`size`");
    CHECK_EQ(ownperf_comparison_can_stop(comparison), -EINVAL);
    ownperf_comparison_free(comparison);
}

static void check_reading_options(const char *directory)
{
    struct ownperf_profile *profile;
    CHECK_OPTIONS(load, ownperf_profile_load(directory, o, &profile));
    CHECK_OPTIONS(report, ownperf_profile_report(loaded, o, stdout));
    CHECK_OPTIONS(diff, ownperf_diff_report(loaded, loaded, o, stdout));
    CHECK_OPTIONS(diff, ownperf_diff_save(loaded, loaded, o, "out.folded"));
    check_comparison_options();
    struct ownperf_decode_options unsized = {0};
    if (ownperf_profile_decode(loaded, &unsized, stdout) == -EOPNOTSUPP)
        return;
    CHECK_OPTIONS(decode, ownperf_profile_decode(loaded, o, stdout));
    CHECK_REFUSED(decode, ownperf_profile_decode(loaded, o, stdout), .view = 99);
    CHECK_REFUSED(decode, ownperf_profile_decode(loaded, o, stdout), .format = 99);
}

/* `call` fills `out`, for a caller with no size, an older one and a newer one. */
#define CHECK_FILLED(kind, call)                                 \
    do {                                                         \
        struct {                                                 \
            struct ownperf_##kind known;                         \
            uint64_t later;                                      \
        } given = {0};                                           \
        struct ownperf_##kind *out = &given.known;               \
        CHECK_EQ(call, -EINVAL);                                 \
        memset(&given, 1, sizeof given);                         \
        out->size = sizeof out->size;                            \
        CHECK_EQ(call, 0);                                       \
        for (size_t i = sizeof out->size; i < sizeof given; i++) \
            CHECK_EQ(((char *)&given)[i], 1);                    \
        out->size = sizeof given;                                \
        CHECK_EQ(call, 0);                                       \
        CHECK(out->size == sizeof given && !given.later);        \
    } while (0)

static void check_filled(const char *directory)
{
    struct ownperf_counters *counters;
    struct ownperf_stat *stat;
    CHECK_EQ(ownperf_counters_open("task-clock", NULL, &counters), 0);
    CHECK_EQ(ownperf_stat_open(getpid(), "task-clock", NULL, &stat), 0);
    CHECK_FILLED(event_info, ownperf_counters_describe(counters, 0, out));
    CHECK_FILLED(event_info, ownperf_stat_describe(stat, 0, out));
    CHECK_FILLED(stat_value, ownperf_stat_get(stat, 0, out));
    CHECK_FILLED(profile_info, ownperf_profile_describe(loaded, out));
    CHECK_FILLED(repair, ownperf_recording_repair(directory, out));
    ownperf_stat_close(stat);
    ownperf_counters_close(counters);
}

#define VISITOR(kind, condition)                                             \
    static int visit_##kind(void *visits, const struct ownperf_##kind *item) \
    {                                                                        \
        CHECK_EQ(item->size, sizeof *item);                                  \
        CHECK(condition);                                                    \
        ++*(int *)visits;                                                    \
        return ENDED;                                                        \
    }

VISITOR(call, item->function)
VISITOR(finding, item->feature)
VISITOR(listed_event, !item->info || item->info->size == sizeof *item->info)
VISITOR(region_row, item->calls == 1)
VISITOR(sample, item->depth)
VISITOR(shared_total, item->info->size == sizeof *item->info)
VISITOR(tracepoint, item->name)

#define CHECK_VISIT(call)      \
    do {                       \
        int visits = 0;        \
        CHECK_EQ(call, ENDED); \
        CHECK_EQ(visits, 1);   \
    } while (0)

static void check_visits(void)
{
    struct ownperf_counters *counters;
    struct ownperf_region *region;
    CHECK_EQ(ownperf_counters_open("task-clock,page-faults", NULL, &counters), 0);
    CHECK_EQ(ownperf_region_get(counters, "region", &region), 0);
    CHECK(ownperf_region_begin(region) >= 0 && ownperf_region_end(region) >= 0);
    OWNPERF_TRACE("first");
    OWNPERF_TRACE("second");

    CHECK_VISIT(ownperf_doctor_visit(visit_finding, &visits));
    CHECK_VISIT(ownperf_events_visit("*-clock", visit_listed_event, &visits));
    CHECK_VISIT(ownperf_profile_visit(loaded, visit_call, &visits));
    CHECK_VISIT(ownperf_profile_visit_samples(loaded, visit_sample, &visits));
    CHECK_VISIT(ownperf_regions_visit(counters, visit_region_row, &visits));
    CHECK_VISIT(ownperf_trace_visit(visit_tracepoint, &visits));
    ownperf_counters_close(counters);
}

static void check_shared_visit(void)
{
    struct ownperf_leader *leader;
    int err = ownperf_leader_start("socket", "task-clock,context-switches", NULL, &leader);
    if (err == -EACCES || err == -EOPNOTSUPP)
        SKIP(ownperf_error());
    CHECK_EQ(err, 0);
    CHECK_VISIT(ownperf_shared_visit("socket", NULL, visit_shared_total, &visits));
    ownperf_leader_stop(leader);
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    CHECK_EQ(ownperf_profile_load(argv[2], NULL, &loaded), 0);
    if (!strcmp(argv[1], "null")) {
        check_null();
    } else if (!strcmp(argv[1], "options")) {
        check_counting_options();
        check_recording_options();
        check_reading_options(argv[2]);
    } else if (!strcmp(argv[1], "filled")) {
        check_filled(argv[2]);
    } else if (!strcmp(argv[1], "visits")) {
        check_visits();
    } else {
        CHECK(!strcmp(argv[1], "shared"));
        check_shared_visit();
    }
    ownperf_profile_free(loaded);
    return 0;
}
