/* Usage: replay DIR [NAME=NUMBER...] [RAW-TRACE...]
 *
 * Makes a recording with the real capture code, while playing the CPU, the kernel and the
 * collector's schedule in virtual time, so that every run is the same. It prints what really
 * happened, a line for each call: its thread, its run, and the instructions at which it was
 * interrupted and slept. */
#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "events/syscall.h"
#include "os/calibration.h"
#include "os/clock.h"
#include "pt/cpu.h"
#include "recording/writer.h"
#include "sources/pt/capture.h"
#include "support/check.h"

enum {
    PID = 1000,
    TICKS_PER_NS = 2,
    SLEEP_NS = 50000,
    STRIDE = 64,
    THREADS_MAX = 2000,
};

static char **arguments;
static uint64_t tsc, first_tsc, first_time;
static struct output out;
static struct pt_capture *capture;
static struct cpu cpus[THREADS_MAX];
static long latency, call_count;

static long setting(const char *name, long otherwise)
{
    for (char **word = arguments; *word; word++)
        if (!strncmp(*word, name, strlen(name)) && (*word)[strlen(name)] == '=')
            return strtol(*word + strlen(name) + 1, NULL, 0);
    return otherwise;
}

static bool is_due(const char *every)
{
    long period = setting(every, 0);
    return period && call_count % period == period - 1;
}

static uint64_t now(void)
{
    return out.time = first_time + (tsc - first_tsc) / TICKS_PER_NS;
}

void __wrap_calibration_start(struct calibration *c, bool identity);
void __wrap_calibration_start(struct calibration *c, bool identity)
{
    (void)identity;
    tsc += tsc & 1;
    c->points[0] = (struct calibration_point){tsc, now()};
}

int fstatvfs(int fd, struct statvfs *disk)
{
    (void)fd;
    *disk = (struct statvfs){.f_frsize = 1, .f_blocks = 1, .f_bavail = setting("free", 1L << 40)};
    return 0;
}

/* The collector comes `latency` after it is woken. */
static void let_collector_run(struct cpu *cpu)
{
    static uint64_t due;
    tsc = cpu->tsc > tsc ? cpu->tsc : tsc;
    if (!due && cpu->event && cpu->event->woken)
        due = now() + latency;
    if (due && now() >= due) {
        for (struct cpu *each = cpus; each < cpus + THREADS_MAX; each++)
            if (each->event)
                each->event->woken = false;
        pt_capture_drain(capture, &out);
        due = 0;
    }
    cpu->tsc = tsc;
}

static void pass_time(struct cpu *cpu, uint64_t nanoseconds)
{
    cpu->tsc = (cpu->tsc > tsc ? cpu->tsc : tsc) + nanoseconds * TICKS_PER_NS;
    let_collector_run(cpu);
}

static void execute(struct cpu *cpu, const struct run *run, size_t from, size_t to)
{
    for (; from < to; from += STRIDE) {
        cpu_execute(cpu, run, from, from + STRIDE < to ? from + STRIDE : to, 0);
        let_collector_run(cpu);
    }
}

static void sleep_for(struct cpu *cpu, uint64_t nanoseconds)
{
    cpu_switch(cpu, true);
    pass_time(cpu, nanoseconds);
    cpu_switch(cpu, false);
}

/* The buffer is one byte short of full as the thread sleeps, so the kernel stops it without a word.
 */
static void stop_in_silence(struct cpu *cpu)
{
    uint64_t size = cpu->event->aux_size;
    cpu->psb_due = UINT64_MAX;
    cpu->told = cpu->tsc;
    cpu->last_ip = cpu->ip;
    cpu_fill(cpu, size - 1 - 4 - !!cpu->branches.bit_size); /* FUP and TIP.PGD take four */
    cpu_switch(cpu, true);
    cpu_switch(cpu, false);
    CHECK(!cpu->event->enabled && cpu->event->head == size - 1);
    cpu->psb_due = size + 1024;
}

static void have_mishaps(struct cpu *cpu, const struct run *run, size_t *at)
{
    if (is_due("overflow"))
        cpu_overflow(cpu, run->at[ *at += 20].address);
    if (is_due("guest") && cpu->event) {
        cpu->event->flags |= PERF_AUX_FLAG_PARTIAL;
        cpu->ip = run->at[ *at += 20].address;
    }
    if (call_count == setting("silence", -1))
        stop_in_silence(cpu);
    for (long i = is_due("storm") ? 150 : 0; i; i--) {
        cpu_switch(cpu, true);
        cpu_switch(cpu, false);
    }
}

/* The kernel is entered a little before the call's tracepoint, and left a little after. */
static void make_call(uint32_t tid, bool returns, uint64_t *seed)
{
    struct cpu *cpu = &cpus[tid - PID];
    uint64_t index = call_count % CALL_RUNS, number = call_count;
    const struct run *run = &runs[index];
    size_t at = 3 + check_random(seed) % (run->count - 40);
    size_t later = at + 21 + check_random(seed) % (run->count - at - 25);
    pass_time(cpu, 300 + setting("user", 0));
    if (is_due("interrupt"))
        cpu_interrupt(cpu);
    pass_time(cpu, 100);

    cpu_enter(cpu, run);
    pass_time(cpu, 60);
    uint64_t start = now();
    execute(cpu, run, 0, at);
    if (is_due("interrupt"))
        cpu_interrupt(cpu);
    printf("%u %lu %ld %ld\n", tid, index, is_due("interrupt") ? (long)at : -1,
           is_due("sleep") || !returns ? (long)later : -1);
    have_mishaps(cpu, run, &at);
    execute(cpu, run, at, later);
    if (!returns)
        cpu_switch(cpu, true);
    else if (is_due("sleep"))
        sleep_for(cpu, SLEEP_NS);
    execute(cpu, run, later, returns ? run->count - 1 : later);

    EMIT(&out, EVENT_SYSCALL,
         .syscall = {tid, 1 + index, returns ? 0 : SYSCALL_NO_RETURN, 0, now() - start,
                     .arguments = {1, &number}});
    pass_time(cpu, 60);
    execute(cpu, run, run->count - returns, run->count);
    call_count++;
}

static void add_thread(uint32_t tid, size_t threads)
{
    EMIT(&out, EVENT_THREAD, .thread = {PID, tid, tid == PID ? "main" : "wor\"ker"});
    pt_capture_add(capture, &out, PID, tid, threads);
    cpus[tid - PID] = (struct cpu){fake_find(tid), tsc, 1, setting("skip_psb", 0)};
}

/* The file has the sizes in which a real kernel handed the trace over, each before its bytes. */
static void feed(const char *path, uint32_t tid)
{
    struct cpu *cpu = &cpus[tid - PID];
    FILE *file = fopen(path, "r");
    uint64_t size;
    add_thread(tid, 1);
    CHECK(file && cpu->event);
    while (fread(&size, sizeof size, 1, file) == 1) {
        for (; size; size--) {
            fake_write(cpu->event, &(uint8_t){getc(file)}, 1);
            let_collector_run(cpu);
        }
        fake_switch(cpu->event, true);
        fake_switch(cpu->event, false);
    }
    fclose(file);
}

static void patch_kernel(long offset)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/proc/kcore", getenv("FAKE_MACHINE"));
    int fd = open(path, O_WRONLY);
    CHECK(pwrite(fd, "\xcc", 1, offset) == 1 && !close(fd));
}

static void run_program(void)
{
    long threads = setting("threads", 1), calls = setting("calls", 40), late = setting("late", 0);
    uint64_t seed = 1;
    CHECK(threads <= THREADS_MAX);
    runs_load();
    for (int i = 0; i < threads; i++) {
        cpus[i].ticks_per_instruction = 1;
        if (late)
            EMIT(&out, EVENT_THREAD, .thread = {PID, PID + i, "main"});
        while (call_count < late)
            make_call(PID, true, &seed);
        add_thread(PID + i, setting("attach", 0) ? threads : i + 1);
    }
    while (call_count < calls) {
        make_call(PID + call_count % threads, !setting("exit", 0) || call_count + 1 < calls, &seed);
        if (call_count == setting("leave", -1)) { /* the first thread ends, and another fits */
            pt_capture_remove(capture, &out, PID);
            pt_capture_drain(capture, &out);
            cpus[0].event = NULL;
            cpus[threads - 1].event = fake_find(PID + threads - 1);
        }
    }
}

static void begin(struct writer *writer)
{
    static const char *const names[CALL_RUNS] = {"nest", "sort", "format", "parse"};
    out.consumer = writer_consumer(writer);
    first_time = clock_now();
    first_tsc = tsc = setting("tsc", 1L << 50) & ~1L;
    now();
    EMIT(&out, EVENT_BEGIN, .begin = {"perf", "task-clock", UNIT_NANOSECONDS});
    EMIT(&out, EVENT_FORK, .fork = {PID, 0});
    EMIT(&out, EVENT_EXEC, .exec = {PID, "replay"});
    EMIT(&out, EVENT_SYSCALLS, .syscalls = {"*", .kernel_trace = "pt"});
    for (uint32_t i = 0; i < CALL_RUNS; i++)
        EMIT(&out, EVENT_SYSCALL_NAME, .syscall_name = {i + 1, names[i], "l:number"});
}

int main(int argc, char **argv)
{
    struct writer *writer;
    CHECK(argc > 1);
    arguments = argv + 2;
    latency = setting("latency", 0);
    struct ownperf_recording_options options = {.kernel_trace_shift = setting("shift", 0),
                                                .kernel_trace_memory = setting("memory", 0)};
    if (writer_open(argv[1], &writer) || writer_commit(writer))
        FAIL("%s", ownperf_error());
    const struct pt_store store = {writer_folder(writer)};
    if (pt_capture_open(&options, &store, false, &capture))
        FAIL("%s", ownperf_error());

    begin(writer);
    uint32_t tid = PID;
    for (char **word = arguments; *word; word++)
        if (!strchr(*word, '='))
            feed(*word, tid++);
    if (tid == PID)
        run_program();
    if (setting("patch", 0))
        patch_kernel(setting("patch", 0));
    tsc += 1000;
    now();
    pt_capture_stop(capture, &out);
    EMIT(&out, EVENT_END);
    output_flush(&out);
    if (out.error)
        FAIL("%s", out.message);
    pt_capture_close(capture);
    writer_close(writer);
    return 0;
}
