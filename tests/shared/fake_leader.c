/* A reader against a slot that the test writes, for what no machine does on demand: rdpmc,
 * which faults and is answered by a handler, and switches that the kernel does not show. */
#include <signal.h>
#include <sys/socket.h>
#include <ucontext.h>

#include "agent/counters/shared_link.h"
#include "counters/fake_kernel.h"
#include "counters/work.h"

#define START ((UINT64_C(1) << 47) + 1000)

static volatile struct shared_slot *slot;
static volatile uint64_t counter = START;
static volatile bool switch_in_read;
static struct ownperf_counters *counters;

static void answer_rdpmc(int signal, siginfo_t *info, void *context)
{
    (void)signal, (void)info;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    CHECK_EQ((uint32_t)registers[REG_RCX], FAKE_INDEX);
    registers[REG_RAX] = (uint32_t)counter;
    registers[REG_RDX] = (greg_t)(counter >> 32);
    registers[REG_RIP] += 2;
    if (switch_in_read) {
        switch_in_read = false;
        slot->totals[VALUE_COUNTERS] += 700;
        slot->starts[0].raw = counter += 50000;
        slot->sequence++;
    }
}

static void *share(size_t size, int *fd)
{
    CHECK((*fd = memfd_create("shared", 0)) >= 0 && !ftruncate(*fd, size));
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
}

static void publish(struct shared_header *header, const char *name, unsigned value)
{
    struct named_event event;
    OK(event_parse(name, NULL, &event));
    header->events[header->event_count++] =
        (struct shared_event){.key = shared_event_key(&event), .value = value};
}

/* Its one answer waits in the connection that the reader makes. */
static void lead(int listener)
{
    int fds[2], client = accept(listener, NULL, NULL);
    struct shared_header *header = share(sizeof *header, &fds[0]);
    header->owner = 1;
    publish(header, "instructions", VALUE_COUNTERS);
    publish(header, "task-clock", VALUE_CLOCK);
    publish(header, "context-switches", VALUE_SWITCHES);
    slot = share(getpagesize(), &fds[1]);
    *slot = (struct shared_slot){.ticket = 1,
                                 .running = 1,
                                 .since = clock_read(CLOCK_MONOTONIC),
                                 .working = 1,
                                 .starts[0] = {.raw = START, .index = FAKE_INDEX + 1}};
    CHECK(shared_link_answer(client, (struct shared_reply){.ticket = 1}, NULL, fds, 2));
}

static void expect(size_t event, int flags, uint64_t low, uint64_t high)
{
    uint64_t value;
    CHECK_EQ(ownperf_counters_read_one(counters, event, &value), flags);
    CHECK_BETWEEN(value, low, high);
}

static void registers(void)
{
    expect(0, OWNPERF_GAP, 0, 0);
    counter += 500;
    expect(0, 0, 500, 500);
    switch_in_read = true;
    expect(0, 0, 700, 700);
    counter = START - 1; /* reloaded */
    expect(0, OWNPERF_STALE, 700, 700);
    counter = slot->starts[0].raw + 20;
    slot->gaps++;
    expect(0, OWNPERF_GAP, 720, 720);
    expect(0, 0, 720, 720);
    slot->working = 0;
    expect(0, OWNPERF_GAP | OWNPERF_STALE, 720, 720);
    slot->working = 1;
}

static void missed_switch_in(void)
{
    slot->totals[VALUE_CLOCK] = 100 * NS_PER_S;
    slot->runtime = clock_read(CLOCK_THREAD_CPUTIME_ID);
    slot->running = 0;
    spin(10 * NS_PER_MS);
    usleep(50000);
    uint64_t values[3];
    CHECK_EQ(ownperf_counters_read(counters, values), OWNPERF_GAP | OWNPERF_STALE);
    spin(10 * NS_PER_MS);
    usleep(50000);
    expect(0, OWNPERF_STALE, 720, 720);
    expect(1, 0, values[1] + 10 * NS_PER_MS, values[1] + 40 * NS_PER_MS);
    expect(2, 0, values[2] + 1, values[2] + 1000);
}

/* The kernel's CPU clock was behind when the slot began, so what it fills in is too much. */
static void missed_end_of_opening_slice(void)
{
    slot->opening = OPENING_RUNS;
    expect(1, OWNPERF_GAP, 0, INT64_MAX);
    slot->opening = OPENING_MISSED;
    slot->gaps++;
    expect(2, 0, 0, INT64_MAX);
    expect(1, OWNPERF_GAP, 0, INT64_MAX);
    slot->gaps++;
    expect(1, 0, 0, INT64_MAX);
}

int main(void)
{
    struct sockaddr_un address;
    int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer_rdpmc, .sa_flags = SA_SIGINFO},
              NULL);
    OK(ownperf_counters_attach("socket", "instructions,task-clock,cs", NULL, &counters));
    OK(shared_address("socket", &address));
    CHECK(!bind(listener, (struct sockaddr *)&address, sizeof address) && !listen(listener, 1));
    OK(ownperf_counters_prepare(counters));
    CHECK(!*info_of(counters, 0).note);
    lead(listener);
    while (!ownperf_counters_connected(counters))
        continue;
    registers();
    missed_switch_in();
    missed_end_of_opening_slice();
    return 0;
}
