/* The section on locks: a table of them, and for the worst who waited, who held them, and what the
 * holders were doing. */
#include "analysis/locks.h"
#include "base/scope.h"
#include "output/report.h"

enum {
    LOCKS_EXPLAINED = 3,
    ROWS_SHOWN = 3,
    ROWS_MAX = 256,
    FUNCTIONS_SHOWN = 4,
    LEAST_PERCENT = 2,
};

static const char *const kind_names[LOCK_KINDS] = {"mutex", "rwlock", "semaphore"};

static const struct {
    const char *json, *text;
} states[RUN_STATES] = {
    [RUN_UNKNOWN] = {NULL, ""},
    [RUN_ON_CPU] = {"on_cpu", "running in "},
    [RUN_BLOCKED] = {"blocked", "blocked in "},
    [RUN_PREEMPTED] = {"preempted", "waiting for a CPU"},
};

static const struct {
    const char *key, *heading;
} aspects[LOCK_ASPECTS] = {
    [LOCK_WAITERS] = {"waiters", "waited for in"},
    [LOCK_HOLDERS] = {"holders", "held by"},
    [LOCK_ACTIVITY] = {"activity", "holder was"},
};

/* The locking code of C++'s library, inlined or not, says nothing about the program. */
static bool is_library_wrapper(const char *name)
{
    return !strncmp(name, "std::", 5) || !strncmp(name, "__gthread_", 10) ||
           !strncmp(name, "__glibcxx_", 10);
}

static bool is_in_libc(const struct ownperf_profile *p, uint32_t function)
{
    return !strncmp(profile_module_name(p, function), "libc.so", 7);
}

static const char *name_of(const struct ownperf_profile *p, const struct profile_line *line)
{
    return p->code.functions.at[line->function].name;
}

/* What the text shows of a share. Those that would look the same are added up. */
struct row {
    struct row_key {
        enum run_state state;
        uint32_t functions[FUNCTIONS_SHOWN]; /* innermost first, and then zeroes */
        uint32_t is_cut;
    } key;
    uint64_t weight;
};

/* From the innermost function of interest outwards. Of libc, that is the one that was called. */
static struct row_key key_of(const struct ownperf_profile *p, const struct lock_share *share)
{
    struct row_key key = {share->state};
    struct line_walk walk = {&p->code, share->stack};
    const struct profile_line *line = line_walk_next(&walk), *next = line_walk_next(&walk);
    while (next && (is_library_wrapper(name_of(p, line)) ||
                    (is_in_libc(p, line->function) && is_in_libc(p, next->function)))) {
        line = next;
        next = line_walk_next(&walk);
    }
    for (int i = 0; line && i < FUNCTIONS_SHOWN; i++) {
        key.functions[i] = line->function;
        line = next;
        next = line_walk_next(&walk);
    }
    key.is_cut = line != NULL;
    return key;
}

static int heaviest_first(const void *left, const void *right)
{
    const struct row *a = left, *b = right;
    return COMPARE(b->weight, a->weight) ?: memcmp(&a->key, &b->key, sizeof a->key);
}

/* Returns their number. The shares come heaviest first, so only light ones find no room. */
static size_t make_rows(const struct ownperf_profile *p, const struct lock_summary *lock,
                        enum lock_aspect aspect, struct row rows[ROWS_MAX])
{
    size_t count = 0;
    vec_each (share, &lock->shares[aspect]) {
        struct row_key key = key_of(p, share);
        size_t i = 0;
        while (i < count && memcmp(&rows[i].key, &key, sizeof key) != 0)
            i++;
        if (i < count)
            rows[i].weight += share->weight;
        else if (count < ROWS_MAX)
            rows[count++] = (struct row){key, share->weight};
    }
    qsort(rows, count, sizeof *rows, heaviest_first);
    return count;
}

static void print_key(const struct ownperf_profile *p, const struct row_key *key, FILE *out)
{
    fputs(states[key->state].text, out);
    for (int i = 0; i < FUNCTIONS_SHOWN && key->functions[i]; i++)
        fprintf(out, "%s%s", i ? " < " : "", p->code.functions.at[key->functions[i]].name);
    fputs(key->is_cut ? " < ...\n" : "\n", out);
}

static uint64_t sum_of_shares(const struct lock_summary *lock, enum lock_aspect aspect)
{
    uint64_t sum = 0;
    vec_each (share, &lock->shares[aspect])
        sum += share->weight;
    return sum;
}

/* The samples of holders may come to a little more than the time held. */
static uint64_t whole_of(const struct lock_summary *lock, enum lock_aspect aspect)
{
    uint64_t sum = sum_of_shares(lock, aspect);
    return aspect == LOCK_ACTIVITY && lock->held > sum ? lock->held : sum;
}

static void print_aspect(const struct ownperf_profile *p, const struct lock_summary *lock,
                         enum lock_aspect aspect, FILE *out)
{
    const char *heading = aspects[aspect].heading;
    uint64_t whole = whole_of(lock, aspect);
    struct row rows[ROWS_MAX];
    size_t count = make_rows(p, lock, aspect, rows);
    for (size_t i = 0; i < count && i < ROWS_SHOWN; i++) {
        double percent = percent_of(rows[i].weight, whole);
        if (i && percent < LEAST_PERCENT)
            break;
        fprintf(out, "  %-14s%4.0f%%  ", heading, percent);
        print_key(p, &rows[i].key, out);
        heading = "";
    }
    double unseen = percent_of(whole - sum_of_shares(lock, aspect), whole);
    if (unseen >= 25 && !p->waits.is_sampled && p->sampler.rate && p->sampler.is_clock)
        fprintf(out, "  %-14s%4.0f%%  off the CPU or between samples: --wall shows waits\n",
                heading, unseen);
}

static void put_shares(const struct report *r, struct table *t, const struct lock_summary *lock,
                       enum lock_aspect aspect)
{
    table_begin(t, aspects[aspect].key, NULL);
    for (size_t i = 0; i < report_rows(r, lock->shares[aspect].count); i++) {
        const struct lock_share *share = &lock->shares[aspect].at[i];
        struct line_walk walk = {&r->profile->code, share->stack};
        table_begin_row(t, NULL);
        table_number(t, share->weight, "time_ns");
        if (aspect == LOCK_ACTIVITY)
            table_string(t, states[share->state].json, "state");
        json_open_array(t->json, "stack");
        for (const struct profile_line *line; (line = line_walk_next(&walk));)
            json_put_string(t->json, NULL, name_of(r->profile, line));
        json_close(t->json);
        table_end_row(t);
    }
    table_end(t);
}

static void put_lock(const struct report *r, struct table *t, const struct lock_summary *lock)
{
    table_begin_row(t, NULL);
    table_string(t, lock->name, "name");
    table_number(t, lock->total, "total_ns", "waited", 10, CELL_DURATION);
    table_number(t, lock->count, "waits", "waits", 10);
    table_number(t, lock->worst, "worst_ns", "worst", 11, CELL_DURATION);
    table_string(t, kind_names[lock->kind], "kind", "kind", 11);
    table_number(t, lock->held, "held_ns");
    for (int aspect = 0; t->json && aspect < LOCK_ASPECTS; aspect++)
        put_shares(r, t, lock, aspect);
    table_end_labelled_row(t, lock->name);
}

int report_locks(const struct report *r, struct table *t)
{
    const struct ownperf_profile *p = r->profile;
    if (!locks_were_recorded(p))
        return 0;
    scoped(lock_summaries_free) struct lock_summaries locks = {0};
    int err = locks_summarize(p, &locks);
    if (err)
        return err;
    /* With a filter on threads, a lock may have holders and no waits. Such ones come last. */
    size_t count = locks.all.count;
    while (count && !locks.all.at[count - 1].count)
        count--;
    if (!t->json && !count)
        fputs("\nNo wait for a pthread mutex, a read-write lock or a semaphore was seen.\n",
              t->out);

    table_begin(t, "locks", "lock");
    for (size_t i = 0; i < report_rows(r, count); i++)
        put_lock(r, t, &locks.all.at[i]);
    report_end_table(r, t, count);

    size_t explained = report_is_short(r) ? 1 : LOCKS_EXPLAINED;
    for (size_t i = 0; !t->json && i < report_rows(r, count) && i < explained; i++) {
        fprintf(t->out, "\n%s\n", locks.all.at[i].name);
        for (int aspect = 0; aspect < LOCK_ASPECTS; aspect++)
            print_aspect(p, &locks.all.at[i], aspect, t->out);
    }
    return 0;
}
