/* The labels of cgroups, the sizes of rings, and samples that have no live thread. */
#include "sources/perf/source.h"
#include "support/check.h"

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define GIB (UINT64_C(1) << 30)

static void check_labels(const char *name, const char *others)
{
    char text[CGROUP_LABELS_MAX], wanted[CGROUP_LABELS_MAX];
    cgroup_labels_write(name, text);
    snprintf(wanted, sizeof wanted, "cgroup=%s%s", name, others);
    CHECK(!strcmp(text, wanted));
}

static uint64_t ring_size(int rate, const char *event, int cpus, uint64_t memory)
{
    struct ownperf_recording_options options = {.rate = rate, .event = event};
    return perf_choose_ring_size(&options, cpus, perf_rings_budget(memory));
}

static char thread_name[32];
static int samples;

static int note_event(struct consumer *self, const struct event *event)
{
    (void)self;
    if (event->kind == EVENT_THREAD)
        snprintf(thread_name, sizeof thread_name, "%s", event->thread.name);
    samples += event->kind == EVENT_SAMPLE;
    return 0;
}

static void check_samples_without_a_live_thread(void)
{
    static char symbols[] = "ffffffff81000000 T _stext\nffffffff81001000 T do_idle\n"
                            "ffffffff81002000 T handle_softirqs\nffffffff81003000 T unlock\n"
                            "ffffffff81004000 T _etext\n";
    const uint64_t text = UINT64_C(0xffffffff81000010), registers[REGISTER_COUNT] = {0};
    const uint64_t idle[] = {PERF_CONTEXT_KERNEL, text + 0x3000, text + 0x1000};
    const uint64_t serving[] = {PERF_CONTEXT_KERNEL, text + 0x3000, text + 0x2000, text + 0x1000};
    struct recording_request request = {.target.kind = TARGET_GROUP};
    struct perf_source perf = {.source.request = &request};
    struct consumer consumer = {note_event};
    struct collector *c = collector_new();
    FILE *file = fmemopen(symbols, strlen(symbols), "r");
    CHECK_EQ(kernel_symbols_parse(&c->frames.kernel, file), 0);
    fclose(file);
    collector_begin(c, &consumer, &(struct event){EVENT_BEGIN});

    const struct record_id who = {0};
    /* The second round is answered from the cache. */
    for (int round = 0; round < 2; round++) {
        group_take_sample(&perf, c, &who, 0, 0, &(struct capture){.kernel = idle, 3});
        CHECK_EQ(samples, round);
        group_take_sample(&perf, c, &who, 0, 0, &(struct capture){.kernel = serving, 4});
        CHECK(samples == round + 1 && !strcmp(thread_name, "[interrupts]"));
    }
    group_take_sample(&perf, c, &who, 0, 0, &(struct capture){.registers = registers});
    CHECK(samples == 3 && !strcmp(thread_name, "[other PID ns]"));

    /* The last thread to end frees its process's memory, which is no program of its own. */
    const struct thread last = {
        .process = &(struct process){.pid = 7, .name = "server"}, .tid = 8, .name = "worker"};
    short_tasks_thread_ends(&perf, c, &last, -1);
    group_take_sample(&perf, c, &(struct record_id){.pid = 7, .tid = 8}, 0, 0,
                      &(struct capture){.kernel = serving, 4});
    CHECK(samples == 4 && !strcmp(thread_name, "server"));
    group_close(&perf.group);
    collector_free(c);
}

int main(void)
{
    check_samples_without_a_live_thread();

    check_labels("/", "");
    check_labels("/system.slice", "");
    check_labels("/system.slice/nginx.service/workers", "\nunit=nginx.service");
    check_labels("/user.slice/user@1.service/app.slice/a.scope", "\nunit=a.scope");
    check_labels("/docker/" ID, "\ncontainer=" ID);
    check_labels("/docker/" ID "0", "");
    check_labels("/kubepods.slice/cri-containerd-" ID ".scope",
                 "\ncontainer=" ID "\nunit=cri-containerd-" ID ".scope");
    check_labels("/machine.slice/libpod-conmon-" ID ".scope", "\nunit=libpod-conmon-" ID ".scope");

    /* A ring of a large machine lasts as long as one of a small machine. */
    CHECK_EQ(ring_size(999, NULL, 2, 2 * GIB), 4 << 20);
    CHECK_EQ(ring_size(999, NULL, 256, 256 * GIB), 4 << 20);
    CHECK_EQ(ring_size(999, NULL, 256, 8 * GIB), 1 << 20);
    CHECK_EQ(ring_size(99, NULL, 256, 256 * GIB), 512 << 10);
    CHECK_EQ(ring_size(99, "cycles", 256, 256 * GIB), 4 << 20);
    return 0;
}
