/* The labels of cgroups, and the sizes of rings. */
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

int main(void)
{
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
