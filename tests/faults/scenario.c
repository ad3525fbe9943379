/* Usage: scenario NAME [WORD...]
 * Runs one with the planned failure and again without, and then counts what the process holds. */
#include "faults/scenario.h"

#include <pthread.h>
#include <sys/wait.h>

#include "base/error.h"
#include "faults/plan.h"

static const struct {
    const char *name;
    void (*run)(char **words);
} scenarios[] = {
    {"load", run_load},       {"report", run_report},         {"export", run_export},
    {"diff", run_diff},       {"repair", run_repair},         {"decode", run_decode},
    {"list", run_list},       {"doctor", run_doctor},         {"counters", run_counters},
    {"stat", run_stat},       {"shared", run_shared},         {"self", run_self},
    {"profile", run_profile}, {"continuous", run_continuous}, {"spawn", run_spawn},
    {"attach", run_attach},
};

static atomic_bool was_told;

void scenario_clear_error(void)
{
    if (*ownperf_error())
        ownperf_private_error_set("");
}

bool scenario_tried(int result, const char *call)
{
    if (result < 0) {
        fprintf(stderr, "failed: %.*s: %d: %s\n", (int)strcspn(call, "("), call, result,
                ownperf_error());
        was_told = true;
    }
    return result >= 0;
}

void scenario_notice(void *context, const char *text)
{
    (void)context;
    fprintf(stderr, "told: %s\n", text);
    was_told = true;
}

bool scenario_was_told(void)
{
    return was_told;
}

bool scenario_is_short(void)
{
    return !strcmp(getenv("FAULTS") ?: "", "sites");
}

static int count_entries(const char *path)
{
    scoped_dir DIR *dir = opendir(path);
    int count = -2;
    while (readdir(dir))
        count++;
    return count;
}

static int count_lines(const char *path, const char *with)
{
    scoped_file FILE *file = fopen(path, "re");
    int count = 0;
    for (char line[4096]; file && fgets(line, sizeof line, file);)
        count += strstr(line, with) != NULL;
    return count;
}

/* Neighbours merge, so it is their size that counts. */
static unsigned long mapped_pages(void)
{
    scoped_file FILE *file = fopen("/proc/self/maps", "re");
    unsigned long bytes = 0;
    for (char line[4096], *rest; fgets(line, sizeof line, file);) {
        unsigned long start = strtoul(line, &rest, 16), end = strtoul(rest + 1, NULL, 16);
        bytes += strstr(line, "[heap]") || strstr(line, "[stack]") ? 0 : end - start;
    }
    return bytes / getpagesize();
}

static void *nothing(void *unused)
{
    return unused;
}

/* A thread is listed for a moment after its end. glibc frees the stack of a detached one only when
 * it frees another. */
static void await_threads(void)
{
    for (int i = 0; i < 60000 && count_entries("/proc/self/task") > 1; i++)
        usleep(1000);
    CHECK_EQ(count_entries("/proc/self/task"), 1);
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, nothing, NULL) && !pthread_join(thread, NULL));
}

static void count_holdings(void)
{
    await_threads();
    CHECK(waitpid(-1, NULL, WNOHANG | __WALL) < 0 && errno == ECHILD);
    ownperf_private_error_set(""); /* which allocates, once */
    fprintf(stderr, "holds: blocks %ld pages %lu descriptors %d timers %d\n", faults_blocks(),
            mapped_pages(), count_entries("/proc/self/fd"),
            count_lines("/proc/self/timers", "ID:"));
}

int main(int argc, char **argv)
{
    static char buffer[4096];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    size_t i = 0;
    while (argc < 2 || strcmp(scenarios[i].name, argv[1]) != 0)
        CHECK(++i < COUNT_OF(scenarios));

    scoped_fd int output = dup(STDOUT_FILENO);
    scenarios[i].run(argv + 2);
    faults_stop();
    fflush(stdout);
    dup2(output, STDOUT_FILENO);
    clearerr(stdout);

    fputs("\n== again\n", stdout);
    fputs("\n== again\n", stderr);
    /* The short run does not wait to see that what has just worked works again. */
    if (!atomic_exchange(&was_told, false) && faults_injected() && scenario_is_short())
        fputs("left out", stdout);
    else
        scenarios[i].run(argv + 2);
    count_holdings();
    return 0;
}
