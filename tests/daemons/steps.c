/* Usage: steps STEP...    Does what daemons do, one step after another, while it measures itself.
 * After each step the process that goes on emits "step" ten times, with the step's place. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/securebits.h>
#include <ownperf/kernel_trace.h>
#include <ownperf/metrics.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "live/live.h"

enum {
    NOBODY = 65534,
    OWN_FILES = 40,
};

static struct ownperf_recording *recording;
static struct ownperf_profile *profile;
static const char *value; /* of STEP=VALUE, or "" */
static int place;
static pid_t command;
static int own_files[OWN_FILES];

static void emit(void)
{
    for (int i = 0; i < 10; i++)
        OWNPERF_TRACE("step", place);
}

static void *emit_in_thread(void *unused)
{
    emit();
    return unused;
}

static void reap(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void choose_engine(void)
{
    engine = strstr(value, "perf")    ? OWNPERF_ENGINE_PERF
             : strstr(value, "timer") ? OWNPERF_ENGINE_TIMER
                                      : OWNPERF_ENGINE_AUTO;
}

/* Measuring */

static void start(void)
{
    choose_engine();
    struct ownperf_recording_options o = {sizeof o, .engine = engine, .rate = engine ? 200 : 0};
    o.piece_duration = strstr(value, "pieces") ? 100000000 : 0;
    o.flags = strstr(value, "flight") ? OWNPERF_RECORDING_FLIGHT_RECORDER : 0;
    o.flags |= strstr(value, "metrics") ? OWNPERF_RECORDING_METRICS : 0;
    o.duration = strstr(value, "brief") ? 200000000 : 0;
    o.buffer_bytes = strstr(value, "small") ? OWNPERF_BUFFER_BYTES_MIN : 0;
    OK(ownperf_recording_start(strstr(value, "nowhere") ? NULL : "ownperf.data", &o, &recording));
}

static void start_kernel_trace(void)
{
    struct ownperf_recording_options o = {sizeof o, .kernel_trace = OWNPERF_KERNEL_TRACE_SAMPLES};
    o.tracepoints = strstr(value, "traced") ? "*" : NULL;
    o.piece_duration = strstr(value, "pieces") ? 100000000 : 0;
    if (ownperf_kernel_trace_start("ownperf.data", &o, &recording)) {
        printf("refused: %s\n", ownperf_error());
        exit(0);
    }
}

static void print_metrics(void)
{
    OK(ownperf_recording_metrics(recording, stdout));
}

static void await_end(void)
{
    struct pollfd end = {ownperf_recording_fd(recording), .events = POLLIN};
    CHECK_EQ(poll(&end, 1, 30000), 1);
}

static void flood(void)
{
    for (int i = 0; i < 100000; i++)
        OWNPERF_TRACE("flood", i);
}

/* The other process runs this program too. It waits for the end of its input, emits from a new
 * thread or child, and ends. */
static int other_input = -1;

static struct ownperf_recording_options prepare_other(char *argv[5])
{
    int ends[2];
    CHECK(!pipe2(ends, O_CLOEXEC) && dup2(ends[0], STDIN_FILENO) == STDIN_FILENO);
    other_input = ends[1];
    char *last = strstr(value, "forks") ? "workers=1" : "thread";
    memcpy(argv, (char *[]){arguments[0], "close-output", "await-input", last, NULL},
           5 * sizeof *argv);
    choose_engine();
    struct ownperf_recording_options o = {sizeof o, .engine = engine};
    o.tracepoints = strstr(value, "traced") ? "*" : NULL;
    o.piece_duration = strstr(value, "pieces") ? 100000000 : 0;
    o.flags = strstr(value, "flight") ? OWNPERF_RECORDING_FLIGHT_RECORDER : 0;
    o.snapshot_signal = o.flags ? SIGUSR1 : 0;
    return o;
}

static void spawn(void)
{
    char *argv[5];
    struct ownperf_recording_options o = prepare_other(argv);
    OK(ownperf_recording_spawn("ownperf.data", argv, &o, &command, &recording));
}

static void attach(void)
{
    char *argv[5];
    struct ownperf_recording_options o = prepare_other(argv);
    int ready[2];
    CHECK(!pipe2(ready, O_CLOEXEC));
    if (!(command = fork())) {
        setenv("OWNPERF_ATTACH", "1", 1);
        dup2(ready[1], STDOUT_FILENO);
        execv(argv[0], argv);
        _exit(127);
    }
    /* The pipe's only other copy is closed by the step that the child runs first. */
    CHECK(!close(ready[1]) && read(ready[0], &(char){0}, 1) == 0 && !close(ready[0]));
    OK(ownperf_recording_attach("ownperf.data", command, &o, &recording));
}

static void release_other(void)
{
    close(other_input);
    await_end();
}

static void ask_for_snapshot(void)
{
    raise(SIGUSR1);
}

static void stop(void)
{
    int err = ownperf_recording_stop(recording);
    printf("stop: %s\n", err ? ownperf_error() : "ok");
    if (command)
        CHECK((!kill(command, SIGKILL) || errno == EPERM) && waitpid(command, NULL, 0) == command);
}

static void discard(void *context, struct ownperf_profile *p)
{
    (void)context;
    ownperf_profile_free(p);
}

static void start_profile(void)
{
    choose_engine();
    struct ownperf_profile_options o = {sizeof o, .engine = engine};
    o.flags = strstr(value, "wall") ? OWNPERF_PROFILE_WALL : 0;
    o.period = strstr(value, "continuous") ? 20000000 : 0;
    o.deliver = o.period ? discard : NULL;
    OK(ownperf_profile_start(NULL, &o, &profile));
}

KEEP static void work(void)
{
    BURN(200);
}

static void stop_profile(void)
{
    int err = ownperf_profile_stop(profile);
    printf("profile: %s\nwork: %.0f\n", err ? ownperf_error() : "ok", ms_in(profile, "work"));
    ownperf_profile_free(profile);
}

static _Atomic int ticks;

static void write_at_tick(void *context)
{
    (void)context;
    if (!ticks)
        CHECK_EQ(write(STDOUT_FILENO, "tick\n", 5), 5);
    ticks++;
}

static void set_callback(void)
{
    ownperf_frames_set_callback(write_at_tick, NULL);
}

static void await_ticks(void)
{
    while (ticks < 100)
        usleep(1000);
}

static uint32_t function;

static void name_function(void)
{
    OK(ownperf_function_add("scripted", "app.script", &function));
}

KEEP static void interpret(void)
{
    OWNPERF_FRAMES(frames, 4);
    ownperf_frames_push(frames, function, 1);
    work();
    ownperf_frames_pop(frames);
}

/* For the program that it becomes by exec. */
static void become_attachable(void)
{
    CHECK(!setenv("OWNPERF_ATTACH", "1", 1));
}

static void label(void)
{
    OK(ownperf_label_set("key", "value"));
}

/* Becoming a daemon */

static void call_daemon(void)
{
    CHECK(!daemon(1, 1));
}

static void fork_twice(void)
{
    if (fork())
        exit(0);
    CHECK(setsid() > 0);
    if (fork())
        _exit(0);
}

static void await_input(void)
{
    struct pollfd input = {STDIN_FILENO, .events = POLLIN};
    CHECK_EQ(poll(&input, 1, 60000), 1); /* the test has seen the first process end */
}

static void change_user(void)
{
    CHECK(!setgroups(0, NULL) && !setgid(NOBODY) && !setuid(NOBODY));
}

static void change_folder(void)
{
    CHECK(!chdir("/"));
}

static void change_root(void)
{
    CHECK(!mkdir("jail", 0755) && !chroot("jail") && !chdir("/"));
}

static void close_output(void)
{
    fflush(stdout);
    CHECK(!close(STDOUT_FILENO) && !close(STDERR_FILENO));
}

static void close_all(void)
{
    for (int fd = 3; fd < 1024; fd++)
        close(fd);
    for (int i = 0; i < OWN_FILES; i++) {
        char name[16];
        snprintf(name, sizeof name, "own-%d", i);
        own_files[i] = open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
        CHECK_EQ(pwrite(own_files[i], "the program's own", 17, 0), 17);
    }
}

/* No number is free at any moment. */
static void cover_all(void)
{
    for (int i = 0; i < OWN_FILES; i++) {
        int fd = memfd_create("own", 0);
        CHECK_EQ(pwrite(fd, "the program's own", 17, 0), 17);
        own_files[i] = dup2(fd, 3 + i);
        CHECK(own_files[i] >= 0 && (fd == own_files[i] || !close(fd)));
    }
}

/* From then on a thread has no way to a descriptor table of its own. */
static void deny_new_tables(void)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_close_range, 4, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, CLONE_THREAD | CLONE_FILES),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, CLONE_THREAD, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof code / sizeof *code, code};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}

/* Each is still open, and was neither read nor written. */
static void check_files(void)
{
    for (int i = 0; i < OWN_FILES; i++) {
        int fd = own_files[i];
        char text[32] = "";
        CHECK_EQ(lseek(fd, 0, SEEK_CUR), 0);
        CHECK_EQ(pread(fd, text, sizeof text - 1, 0), 17);
        CHECK(!strcmp(text, "the program's own"));
    }
}

static void print_childs_descriptors(void)
{
    fflush(stdout);
    pid_t child = fork();
    if (!child) {
        printf("descriptors: %d\n", count_entries("/proc/self/fd") - 1);
        exit(0);
    }
    reap(child);
}

static void start_thread(void)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, emit_in_thread, NULL) && !pthread_join(thread, NULL));
}

/* As many as the value says, one at a time. None may end the recording. */
static void fork_workers(void)
{
    fflush(stdout);
    for (long left = strtol(value, NULL, 10); left; left--) {
        pid_t child = fork();
        if (!child) {
            emit();
            OK(ownperf_recording_stop(recording));
            exit(0);
        }
        reap(child);
    }
}

static void load_plugin(void)
{
    void *plugin = dlopen(value, RTLD_NOW);
    CHECK(plugin);
    ((void (*)(int))dlsym(plugin, "plugin_call"))(7);
}

/* Privileges */

static void keep_only(uint32_t capabilities)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct words[2] = {{capabilities, capabilities, 0}};
    CHECK(!syscall(SYS_capset, &header, words));
}

/* As libcap's cap_set_mode(CAP_MODE_NOPRIV) after cap_setuid(). */
static void lock_privileges(void)
{
    CHECK(!prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NO_SETUID_FIXUP, 0, 0, 0));
    change_user();
    CHECK(!setgroups(1, &(gid_t){NOBODY}));
    for (unsigned long i = 0; prctl(PR_CAPBSET_READ, i, 0, 0, 0) >= 0; i++)
        CHECK(!prctl(PR_CAPBSET_DROP, i, 0, 0, 0));
    keep_only(0);
    CHECK(setgroups(0, NULL) && errno == EPERM);
}

static void *change_user_keeping_capabilities_there(void *unused)
{
    CHECK(!prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0) && !setgroups(0, NULL));
    CHECK(!setresgid(NOBODY, NOBODY, NOBODY) && !setresuid(NOBODY, NOBODY, NOBODY));
    return unused;
}

static void keep_capabilities_in_thread(void)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, change_user_keeping_capabilities_there, NULL));
    CHECK(!pthread_join(thread, NULL));
}

static void change_user_keeping_capabilities(void)
{
    CHECK(!prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0) && !setresuid(NOBODY, NOBODY, NOBODY));
    CHECK(setgid(NOBODY) && errno == EPERM);
    keep_only(1 << CAP_SETGID | 1 << CAP_NET_BIND_SERVICE);
    CHECK(!setresgid(NOBODY, NOBODY, NOBODY) && !setgroups(0, NULL));
    keep_only(1 << CAP_NET_BIND_SERVICE);
}

static void *change_user_back_and_forth(void *unused)
{
    for (int i = 0; i < 30; i++)
        CHECK(!seteuid(NOBODY) && setgid(NOBODY) && !seteuid(0));
    change_user();
    return unused;
}

static void change_user_in_thread(void)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, change_user_back_and_forth, NULL));
    CHECK(!pthread_join(thread, NULL));
}

static void change_user_without_libc(void)
{
    CHECK(!syscall(SYS_setgroups, 1, &(gid_t){NOBODY}));
    CHECK(!syscall(SYS_setresgid, NOBODY, NOBODY, NOBODY));
    CHECK(!syscall(SYS_setresuid, NOBODY, NOBODY, NOBODY));
}

static void drop_capabilities(void)
{
    CHECK(!prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN, 0, 0, 0));
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    keep_only(0);
}

static void fail_to_change_user(void)
{
    CHECK(setuid(NOBODY - 1) && errno == EPERM);
}

/* False if the thread has ended. */
static bool read_privileges(const char *tid, char *out)
{
    static const char *const names[] = {"Uid:", "Gid:", "Groups:", "Cap", "NoNewPrivs:"};
    char line[300];
    snprintf(line, sizeof line, "/proc/self/task/%s/status", tid);
    FILE *status = fopen(line, "r");
    if (!status)
        return false;
    char *at = out;
    while (fgets(line, sizeof line, status))
        for (size_t i = 0; i < sizeof names / sizeof *names; i++)
            at = strncmp(line, names[i], strlen(names[i])) ? at : stpcpy(at, line);
    fclose(status);
    return at > out;
}

static bool threads_are_alike(void)
{
    char first[4096], other[4096];
    DIR *threads = opendir("/proc/self/task");
    bool alike = true;
    CHECK(threads && read_privileges("..", first) && count_entries("/proc/self/task") > 1);
    for (struct dirent *entry; (entry = readdir(threads));)
        if (entry->d_name[0] != '.' && read_privileges(entry->d_name, other))
            alike &= !strcmp(first, other);
    closedir(threads);
    return alike;
}

static void check_alike(void)
{
    CHECK(threads_are_alike());
}

static void await_alike(void)
{
    while (!threads_are_alike())
        usleep(2000);
}

/* Children and ends */

static void adopt_orphans(void)
{
    CHECK(!prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0));
}

static void block_sigchld(void)
{
    sigset_t set;
    CHECK(!sigemptyset(&set) && !sigaddset(&set, SIGCHLD) && !sigprocmask(SIG_BLOCK, &set, NULL));
}

static void check_no_child(void)
{
    sigset_t pending;
    CHECK(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
    CHECK(!sigpending(&pending) && !sigismember(&pending, SIGCHLD));
}

static void rest(void)
{
    usleep(300000);
}

static void exit_at_once(void)
{
    _exit(0);
}

static void crash(void)
{
    raise(SIGKILL);
}

static void *outlive_first_thread(void *first)
{
    CHECK(!pthread_join((pthread_t)first, NULL));
    emit();
    printf("last thread\n");
    return NULL;
}

static void exit_first_thread(void)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, outlive_first_thread, (void *)pthread_self()));
    pthread_exit(NULL);
}

/* The new program goes on with the next step, in place 0. */
static void execute(void)
{
    execv("/proc/self/exe", arguments + place + 1);
    FAIL("exec: %s", strerror(errno));
}

static const struct scenario steps[] = {
    {"start", start},
    {"kernel-trace", start_kernel_trace},
    {"metrics", print_metrics},
    {"await-end", await_end},
    {"flood", flood},
    {"spawn", spawn},
    {"attach", attach},
    {"release", release_other},
    {"snapshot", ask_for_snapshot},
    {"stop", stop},
    {"profile", start_profile},
    {"work", work},
    {"stop-profile", stop_profile},
    {"callback", set_callback},
    {"await-ticks", await_ticks},
    {"label", label},
    {"function", name_function},
    {"interpret", interpret},
    {"attachable", become_attachable},
    {"daemon", call_daemon},
    {"fork-twice", fork_twice},
    {"await-input", await_input},
    {"setuid", change_user},
    {"chdir", change_folder},
    {"chroot", change_root},
    {"close-output", close_output},
    {"one-table", deny_new_tables},
    {"close-all", close_all},
    {"cover-all", cover_all},
    {"check-files", check_files},
    {"childs-descriptors", print_childs_descriptors},
    {"thread", start_thread},
    {"workers", fork_workers},
    {"plugin", load_plugin},
    {"keepcaps", change_user_keeping_capabilities},
    {"setuid-in-thread", change_user_in_thread},
    {"securebits", lock_privileges},
    {"keepcaps-in-thread", keep_capabilities_in_thread},
    {"bare-setuid", change_user_without_libc},
    {"capset", drop_capabilities},
    {"denied-setuid", fail_to_change_user},
    {"alike", check_alike},
    {"await-alike", await_alike},
    {"subreaper", adopt_orphans},
    {"block-sigchld", block_sigchld},
    {"no-child", check_no_child},
    {"rest", rest},
    {"_exit", exit_at_once},
    {"crash", crash},
    {"pthread_exit", exit_first_thread},
    {"exec", execute},
    {0},
};

int main(int argc, char **argv)
{
    arguments = argv;
    for (place = 0; place + 1 < argc; place++) {
        char *rest_of_word = argv[place + 1], *name = strsep(&rest_of_word, "=");
        const struct scenario *step = steps;
        while (step->name && strcmp(step->name, name) != 0)
            step++;
        if (!step->name)
            FAIL("there is no step %s", name);
        value = rest_of_word ?: "";
        alarm(60);
        step->run();
        emit();
    }
    return 0;
}
