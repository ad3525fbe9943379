/* What must not upset a runtime: cancellation, forks, and perf maps that are written anew. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "agent/runtime/runtime.h"
#include "collect/providers/jit_files/jit_files.h"
#include "collect/providers/list.h"
#include "collect/providers/runtime_api/runtime.h"
#include "os/clock.h"
#include "support/check.h"

static char map_path[32];

static int ignore(struct consumer *self, const struct event *event)
{
    (void)self, (void)event;
    return 0;
}

static void reap(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    CHECK_EQ(status, 0);
}

static void *call_while_cancelled(void *child)
{
    pthread_cancel(pthread_self());
    ownperf_frames_set_callback(NULL, NULL);
    if ((*(pid_t *)child = fork()) == 0)
        _exit(42);
    return child;
}

static void check_cancellation(void)
{
    pthread_t thread;
    pid_t child;
    void *result;
    int status;
    CHECK(pthread_create(&thread, NULL, call_while_cancelled, &child) == 0);
    CHECK(pthread_join(thread, &result) == 0 && result == &child);
    CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 42);
}

/* The first half of a fork, and no child, stands for one that failed. */
static void check_failed_fork(void)
{
    journal_before_fork();
    uint64_t deadline = clock_now() + 60 * NS_PER_S;
    for (uint32_t generation = runtime_file->begun; runtime_file->begun == generation;
         usleep(10000)) {
        CHECK(clock_now() < deadline);
        journal_before_fork();
        runtime_file->forks--;
        CHECK_EQ(ownperf_code_add(map_path, 16, "f", NULL), 0);
    }
}

static void check_child(const struct runtime *r, const struct jit_process *jit)
{
    uint32_t readers = runtime_file->readers;
    pid_t child = fork();
    if (child == 0) {
        char line[512], inode[32];
        providers_close_in_child(runtime_collector(r));
        CHECK(fcntl(r->reader->fd, F_GETFD) < 0 && fcntl(jit->file.fd, F_GETFD) < 0);
        snprintf(inode, sizeof inode, " %ju ", (uintmax_t)r->reader->identity.st_ino);
        for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
            CHECK(!strstr(line, inode) || !strstr(line, RUNTIME_FILE_PATH));
        _exit(0);
    }
    reap(child);
    CHECK_EQ(runtime_file->readers, readers);
}

static void write_map(const char *mode, const char *text)
{
    FILE *file = fopen(map_path, mode);
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static bool has_name(struct jit_process *jit, uint64_t address, const char *name)
{
    jit_poll(jit);
    const struct generated_code *code = generated_code_at(&jit->code, address);
    return !strcmp(code ? code->name : "", name);
}

static void check_perf_map(struct jit_process *jit)
{
    char text[1024], moved[40];
    write_map("w", "100 10 aaa\n200 10 bbb\n");
    struct site site;
    CHECK(providers_find_code(jit->follower.process, 0x100, false, &site));
    CHECK(has_name(jit, 0x100, "aaa"));
    write_map("w", "100 10 ccc\n300 10 bbb\n");
    CHECK(has_name(jit, 0x100, "ccc") && has_name(jit, 0x200, "") && has_name(jit, 0x300, "bbb"));
    write_map("w", "100 10 ddd\n300 10 bbb\n400 10 more\n");
    CHECK(has_name(jit, 0x100, "ddd") && has_name(jit, 0x400, "more"));
    /* What has not changed also holds for the samples before. */
    CHECK_EQ(generated_code_at(&jit->code, 0x300)->since, 0);

    uint32_t version = jit->map.version;
    write_map("a", "500 10 appended\n");
    CHECK(has_name(jit, 0x500, "appended") && unlink(map_path) == 0 && has_name(jit, 0x100, "ddd"));
    CHECK_EQ(jit->map.version, version);
    write_map("w", "100 10 eee\n");
    CHECK(has_name(jit, 0x100, "eee") && has_name(jit, 0x500, ""));

    snprintf(moved, sizeof moved, "%s.old", map_path);
    CHECK(rename(map_path, moved) == 0);
    snprintf(text, sizeof text, "10 10 %0600d\n100 10 fff\n200 10 last\n", 0);
    write_map("w", text);
    CHECK(has_name(jit, 0x100, "fff") && unlink(moved) == 0);

    *strstr(text, "fff") = 'g';
    write_map("r+", text);
    CHECK(utimensat(AT_FDCWD, map_path, (struct timespec[]){{1}, {1}}, 0) == 0);
    jit_poll(jit);
    CHECK(has_name(jit, 0x100, "gff") && unlink(map_path) == 0);
}

/* Writing is a cancellation point. */
static void wake(void *fd)
{
    eventfd_write(*(int *)fd, 1);
}

int main(void)
{
    int wake_fd = eventfd(0, EFD_CLOEXEC);
    snprintf(map_path, sizeof map_path, "/tmp/perf-%d.map", getpid());
    setenv("OWNPERF_CODE_BUFFER", "1K", 1);
    CHECK_EQ(ownperf_label_set("key", "value"), 0);

    struct collector *c = collector_new();
    CHECK_EQ(providers_add_all(c), 0);
    struct consumer consumer = {ignore};
    providers_observe_self(c, wake, &wake_fd);
    uint64_t begin = clock_now();
    collector_begin(c, &consumer, &(struct event){EVENT_BEGIN, begin});
    struct process *process = tasks_fork(&c->tasks, getpid(), 0);
    collector_set_time(c, clock_now());
    struct runtime *r =
        (void *)provider_follower(providers_find(c, &runtime_api_provider), process);
    struct jit_process *jit =
        (void *)provider_follow(providers_find(c, &jit_files_provider), process);
    CHECK(r && jit && r->reader->labels_since <= begin);

    check_cancellation();
    check_perf_map(jit);
    check_child(r, jit);
    check_failed_fork();
    collector_free(c);
    return 0;
}
