/* What listens at the leader's socket answers anything, and shares any memory. */
#include <ownperf/metrics.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "agent/counters/shared_link.h"
#include "fuzz/fuzz.h"

#define EVENTS "task-clock,context-switches,page-faults"

enum {
    MANNER = 'm',
    REPLY = 'r',
    TOTALS = 't',
    HEADER = 'h',
    EVENT = 'e',
    CGROUP = 'c',
    SLOT = 's',
};

struct manner {
    uint8_t descriptors;
    int16_t more_reply, more_header, more_slots; /* bytes than there should be */
};

static struct leader {
    struct manner manner;
    struct {
        struct shared_reply reply;
        struct shared_totals totals;
        uint8_t more[INT16_MAX];
    } message;
    struct shared_header header;
    struct shared_slot slot;
    int fds[3], connection;
} leader;

static void answer(size_t size)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof leader.fds)] = {0};
    size_t fd_bytes = leader.manner.descriptors % 4 * sizeof(int);
    size += leader.manner.more_reply;
    struct msghdr message = {
        .msg_iov = &(struct iovec){&leader.message, size > sizeof leader.message ? 0 : size},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = fd_bytes ? CMSG_SPACE(fd_bytes) : 0};
    *(struct cmsghdr *)control = (struct cmsghdr){CMSG_LEN(fd_bytes), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA((struct cmsghdr *)control), leader.fds, fd_bytes);
    CHECK(sendmsg(leader.connection, &message, 0) >= 0);
    scope_close(&leader.connection);
}

/* The reader's socket is one of a pair, and the answer comes as soon as it has asked. */
static int make_socket(int domain, int type, int protocol)
{
    int pair[2];
    CHECK(!socketpair(domain, type, protocol, pair));
    leader.connection = pair[1];
    return pair[0];
}

long __real_syscall(long number, ...);
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f);
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    if (number == SYS_socket)
        return make_socket((int)a, (int)b, (int)c);
    if (number == SYS_ppoll)
        machine_pass_time(10000000000);
    if (number == SYS_connect || number == SYS_ppoll)
        return 0;
    if (number != SYS_sendto)
        return __real_syscall(number, a, b, c, d, e, f);
    bool totals = ((const struct shared_request *)b)->kind == ASK_TOTALS;
    answer(sizeof leader.message.reply + (totals ? sizeof leader.message.totals : 0));
    return c;
}

static int share(const void *bytes, size_t size, off_t offset, int more)
{
    int fd = memfd_create("shared", 0);
    off_t end = offset + (off_t)size + more;
    CHECK(pwrite(fd, bytes, size, offset) > 0 && !ftruncate(fd, end > 0 ? end : 0));
    return fd;
}

static void assemble(struct cursor input)
{
    struct shared_header *h = &leader.header;
    size_t events = 0, cgroups = 0;
    memset(&leader, 0, sizeof leader);
    for (struct part p; next_part(&input, &p);)
        if (p.tag == MANNER)
            leader.manner = take_value(&p.bytes, struct manner);
        else if (p.tag == REPLY)
            leader.message.reply = take_value(&p.bytes, struct shared_reply);
        else if (p.tag == TOTALS)
            take_padded(&p.bytes, &leader.message.totals, sizeof leader.message.totals);
        else if (p.tag == HEADER)
            take_padded(&p.bytes, h, offsetof(struct shared_header, events));
        else if (p.tag == EVENT)
            take_padded(&p.bytes, &h->events[events++ % COUNT_OF(h->events)], sizeof *h->events);
        else if (p.tag == CGROUP)
            take_padded(&p.bytes, h->cgroups[++cgroups % SHARED_SCOPES], sizeof *h->cgroups);
        else if (p.tag == SLOT)
            take_padded(&p.bytes, &leader.slot, sizeof leader.slot);
    leader.fds[0] = leader.fds[2] = share(h, sizeof *h, 0, leader.manner.more_header);
    leader.fds[1] =
        share(&leader.slot, sizeof leader.slot, sizeof leader.slot, leader.manner.more_slots);
}

static int visit(void *context, const struct ownperf_shared_total *total)
{
    *(size_t *)context +=
        strlen(total->info->name) + strlen(total->info->unit) + strlen(total->cgroup ?: "");
    return 0;
}

static bool read_slot(void)
{
    struct ownperf_counters *counters;
    uint64_t first[3], second[3];
    if (ownperf_counters_attach("/socket", EVENTS, NULL, &counters))
        return false;
    OK(ownperf_counters_read(counters, first));
    OK(ownperf_counters_read(counters, second));
    bool connected = ownperf_counters_connected(counters);
    ownperf_counters_close(counters);
    return connected;
}

static bool run(struct cursor input)
{
    assemble(input);
    scoped_file FILE *out = fopen("metrics", "w");
    int failures = !read_slot() + !!ownperf_shared_visit("/socket", EVENTS, visit, &(size_t){0}) +
                   !!ownperf_shared_metrics("/socket", out);
    unlink("metrics");
    close(leader.fds[0]);
    close(leader.fds[1]);
    return !failures;
}

static void add_event(const char *name, uint32_t value)
{
    struct named_event named;
    OK(event_parse(name, NULL, &named));
    struct shared_event event = {shared_event_key(&named), value, .scale = 1, "ns"};
    seed_part(EVENT, &event, offsetof(struct shared_event, name));
    seed_more(name, strlen(name));
}

static void sow(void)
{
    for (uint32_t running = 0; running < 2; running++) {
        SEED_PART(MANNER, struct manner, 2);
        SEED_PART(REPLY, struct shared_reply, SHARED_MAGIC, SHARED_VERSION, 0, 1, 7);
        seed_part(TOTALS, (uint64_t[]){1000, 900, 3, 0, 5}, 40);
        seed_part(HEADER, &(struct shared_header){1, 3, 2, .identity = 9},
                  offsetof(struct shared_header, events));
        add_event("task-clock", VALUE_CLOCK);
        add_event("context-switches", VALUE_SWITCHES);
        add_event("page-faults", VALUE_COUNTERS);
        seed_text(CGROUP, "/app");
        seed_part(SLOT, &(struct shared_slot){7, 2, running, MACHINE_START, .working = 1},
                  offsetof(struct shared_slot, totals[4]));
        seed_end();
    }
}

const struct fuzz_target fuzz_target = {NULL, sow, run, 500};
