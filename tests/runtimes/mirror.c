/* The runtime API's refusals, and its runtime file as a reader that falls behind sees it. */
#include <ownperf/trace.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "collect/providers/list.h"
#include "collect/providers/runtime_api/runtime.h"
#include "os/calibration.h"
#include "os/clock.h"
#include "support/check.h"

#define AT(address) ((const void *)(uintptr_t)(address))

enum {
    BASE = 0x10000,
    SPAN = 256,
    STEPS = 20000
};

static uint64_t seed = 1;

static uint32_t below(uint32_t limit)
{
    return check_random(&seed) % limit;
}

/* Each on its own side of any event. */
static uint64_t distinct_time(void)
{
    uint64_t before = clock_now(), time;
    while ((time = clock_now()) == before)
        ;
    while (clock_now() == time)
        ;
    return time;
}

static void check_refused_code(void)
{
    struct ownperf_code_line lines[] = {{4, 1}, {0, 2}};
    const struct ownperf_code_options bad[] = {
        {0},
        {sizeof *bad, .lines = lines, SIZE_MAX},
        {sizeof *bad, .line_count = 1},
        {sizeof *bad, .lines = lines, 2},
        {sizeof *bad, .lines = &(struct ownperf_code_line){16, 1}, 1},
        {sizeof *bad, .steps = &(struct ownperf_code_step){0, 12}, 1},
        {sizeof *bad, .steps = &(struct ownperf_code_step){0, 1 << 30}, 1},
    };
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        CHECK_EQ(ownperf_code_add(AT(BASE), 16, "old", NULL), 0);
        CHECK_EQ(ownperf_code_add(AT(BASE), 16, "new", &bad[i]), -EINVAL);
        CHECK_EQ(ownperf_code_remove(AT(BASE)), -ENOENT);
    }
    CHECK_EQ(ownperf_code_add(NULL, 16, "f", NULL), -EINVAL);
    CHECK_EQ(ownperf_code_add(AT(BASE), 0, "f", NULL), -EINVAL);
    CHECK_EQ(ownperf_code_add(AT(BASE), SIZE_MAX, "f", NULL), -EINVAL);
    CHECK_EQ(ownperf_code_add(AT(-64), 16, "f", NULL), -EINVAL);
    CHECK_EQ(ownperf_code_add(AT(BASE), 16, NULL, NULL), -EINVAL);
    CHECK_EQ(ownperf_code_add(AT(BASE), 16, "f", NULL), 0);
    CHECK_EQ(ownperf_code_move(AT(BASE + 1), AT(BASE + 64)), -ENOENT);
    CHECK_EQ(ownperf_code_move(AT(BASE), AT(-8)), -EINVAL);
}

static void check_functions(void)
{
    uint32_t a, b, again;
    CHECK_EQ(ownperf_function_add("f", "a", &a) || ownperf_function_add("f", NULL, &b) ||
                 ownperf_function_add("f", "a", &again),
             0);
    CHECK(a && b && a != b && again == a);
    CHECK_EQ(ownperf_function_add("", NULL, &a), -EINVAL);
}

static int ignore(struct consumer *self, const struct event *event)
{
    (void)self, (void)event;
    return 0;
}

/* What the program has, by address: the code's name, and where it starts. */
struct model {
    uint64_t time;
    uint16_t name[SPAN], start[SPAN];
};

static uint32_t erase(struct model *m, uint32_t address)
{
    uint32_t name = m->name[address], size = 0;
    for (uint32_t i = m->start[address]; name && i < SPAN && m->name[i] == name; i++, size++)
        m->name[i] = 0;
    return size;
}

static void change(struct model *m, uint16_t name)
{
    uint32_t some = below(SPAN), from = m->start[some], to = below(SPAN - 32), size = 1 + below(32);
    char text[8];
    snprintf(text, sizeof text, "%u", name);
    if (!m->name[some] || below(2)) {
        CHECK_EQ(ownperf_code_add(AT(BASE + to), size, text, NULL), 0);
    } else if (below(2)) {
        name = m->name[some];
        size = erase(m, some);
        CHECK_EQ(ownperf_code_move(AT(BASE + from), AT(BASE + to)), 0);
    } else {
        erase(m, some);
        CHECK_EQ(ownperf_code_remove(AT(BASE + from)), 0);
        size = 0;
    }
    for (uint32_t i = to; i < to + size; i++)
        erase(m, i);
    for (uint32_t i = to; i < to + size; i++) {
        m->name[i] = name;
        m->start[i] = to;
    }
    m->time = distinct_time();
}

/* Returns how many addresses have lost their names. */
static int compare(struct runtime *r, const struct model *m)
{
    int unnamed = 0;
    runtime_collector(r)->out.time = m->time;
    journal_advance(&r->follower);
    for (uint32_t i = 0; i < SPAN; i++) {
        const struct generated_code *code = generated_code_at(&r->code, BASE + i);
        if (code && code->since <= m->time)
            CHECK_EQ(strtol(code->name, NULL, 10), m->name[i]);
        else
            unnamed += m->name[i] != 0;
    }
    return unnamed;
}

static void check_journal(struct runtime *r)
{
    static struct model past[512], now;
    const uint64_t *lost = &r->follower.provider->lost[LOST_CODE_EVENTS];
    int exact = 0, with_gaps = 0;
    for (uint16_t name = 1; name < STEPS;) {
        uint32_t lag = 1 + below(below(4) ? 16 : 512);
        uint64_t lost_before = *lost;
        for (uint32_t i = 0; i < lag; i++) {
            change(&now, name++);
            past[i] = now;
        }
        int unnamed = 0;
        for (uint32_t i = 0; i < lag; i += 1 + below(8))
            unnamed += compare(r, &past[i]);
        CHECK_EQ(compare(r, &now), 0);
        CHECK(!unnamed || *lost > lost_before);
        exact += !unnamed;
        with_gaps += unnamed > 0;
    }
    CHECK(exact > 50 && with_gaps > 10);
}

static const char *labels_then(struct thread *thread, uint64_t time)
{
    struct collector *c = thread->process->collector;
    c->out.time = time;
    return providers_labels(c, thread) ?: "";
}

static void check_label_text(struct thread *thread)
{
    char large[OWNPERF_LABEL_BYTES_MAX] = "";
    CHECK_EQ(ownperf_label_set("b", "1") || ownperf_label_set("ab", "x\ny") ||
                 ownperf_label_set("a", "3") || ownperf_label_set("b", "longer") ||
                 ownperf_label_set("absent", NULL),
             0);
    CHECK(!strcmp(labels_then(thread, distinct_time()), "a=3\nab=x y\nb=longer"));
    CHECK_EQ(ownperf_label_set("ab", memset(large, 'x', sizeof large - 10)), -E2BIG);
    CHECK(!strcmp(labels_then(thread, distinct_time()), "a=3\nb=longer"));
    for (const char **key = (const char *[]){"", "a b", "a=b", "a,b", "a\n", NULL}; *key; key++)
        CHECK_EQ(ownperf_label_set(*key, "v"), -EINVAL);
    ownperf_label_clear();
    CHECK(!*labels_then(thread, distinct_time()));
    CHECK_EQ(ownperf_label_set("k", memset(large, 'x', sizeof large - 3)), 0);
    CHECK_EQ(strlen(labels_then(thread, distinct_time())), sizeof large - 1);
}

/* Old labels are right or counted as lost, whichever of the two limits they have passed. */
static void check_label_history(struct thread *thread, int width)
{
    static uint64_t times[3 * PAST_LABELS];
    const uint64_t *lost = &thread->process->followers->provider->lost[LOST_LABELS];
    char value[128];
    int known = 0;
    for (int i = 0; i < 3 * PAST_LABELS; i++) {
        snprintf(value, sizeof value, "%0*d", width, i);
        CHECK_EQ(ownperf_label_set("k", value), 0);
        times[i] = distinct_time();
    }
    for (int i = 0; i < 3 * PAST_LABELS; i++) {
        uint64_t lost_before = *lost;
        const char *text = labels_then(thread, times[i]);
        CHECK_EQ(*text ? strtol(text + 2, NULL, 10) : (long)(*lost - lost_before), *text ? i : 1);
        known += *text != 0;
    }
    CHECK(known > 1000 && known <= PAST_LABELS);
}

static uint64_t time_between_pauses(void)
{
    const uint64_t pause = 2000;
    uint64_t start = clock_now(), middle;
    while ((middle = clock_now()) < start + pause)
        ;
    while (clock_now() < middle + pause)
        ;
    return middle;
}

/* A traced hand-over times its change of labels by its event's reading of the cycle counter. */
static void check_labels_timed_by_events(struct thread *thread)
{
    enum {
        ROUNDS = 1000
    };
    static uint64_t taken[ROUNDS], given[ROUNDS];
    bool has_ticks = calibration_check_ticks() == 0;
    ownperf_label_clear();
    for (int i = 0; i < ROUNDS; i++) {
        struct ownperf_labels labels;
        labels.length = sprintf(labels.text, "k=%0*d\n", 1 + i % 60, i);
        ownperf_inline_take_labels(i, &labels, has_ticks ? ownperf_inline_now() : 0);
        taken[i] = time_between_pauses();
        ownperf_inline_give_labels(i, &labels, has_ticks ? ownperf_inline_now() : 0);
        given[i] = time_between_pauses();
    }
    for (int i = 0; i < ROUNDS; i++) {
        char expected[80];
        sprintf(expected, "k=%0*d", 1 + i % 60, i);
        CHECK(!strcmp(labels_then(thread, taken[i]), expected));
        CHECK(!*labels_then(thread, given[i]));
    }
}

/* Under a limit on files' sizes there is no SIGXFSZ, and a full journal recovers. */
static void check_limited(rlim_t bytes)
{
    int status, err;
    if (fork()) {
        CHECK(wait(&status) > 0 && status == 0);
        return;
    }
    uintptr_t next = BASE;
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, bytes});
    while (!(err = ownperf_code_add(AT(next), 16, "f", NULL)))
        next += 16;
    CHECK_EQ(err, next == BASE ? -EFBIG : -ENOSPC);
    CHECK(next == BASE ||
          (ownperf_code_remove(AT(BASE)) ?: ownperf_code_add(AT(next), 16, "f", NULL)) == 0);
    _exit(0);
}

static void stay_asleep(void *context)
{
    (void)context;
}

int main(void)
{
    check_limited(1 << 20);
    check_limited(8 << 20);
    setenv("OWNPERF_CODE_BUFFER", " 1k ", 1);
    check_refused_code();
    check_functions();

    struct collector *c = collector_new();
    CHECK_EQ(providers_add_all(c), 0);
    struct consumer consumer = {ignore};
    collector_begin(c, &consumer, &(struct event){EVENT_BEGIN, clock_now()});
    struct process *process = tasks_fork(&c->tasks, getpid(), 0);
    struct thread *thread = tasks_thread(&c->tasks, process, getpid());
    providers_observe_self(c, stay_asleep, NULL);
    collector_set_time(c, distinct_time());
    struct follower *runtime = provider_follower(providers_find(c, &runtime_api_provider), process);
    CHECK(runtime);

    check_journal((struct runtime *)runtime);
    check_label_text(thread);
    check_label_history(thread, 1);
    check_label_history(thread, 100);
    check_labels_timed_by_events(thread);
    collector_free(c);
    return 0;
}
