/* Outer frames that a copy lacks are reread from the thread, but only soon after the sample, and
 * only while they leave no doubt. This program's own stack is saved at several moments, each of
 * which can play the sample or the thread's memory a little later. */
#include <sys/param.h>
#include <unistd.h>

#include "support/stand_in.h"

#define KEEP __attribute__((noinline, no_sanitize_address))
#define STAY() __asm__ volatile("") /* after a call, so that it is no tail call */

enum {
    FRAME_BYTES = 8 << 10,
    COPY_BYTES = 1000,
    SOON = 100000,
    LATE = 2 * NS_PER_MS,
};

struct moment {
    uint64_t registers[REGISTER_COUNT];
    size_t size;
    uint8_t stack[64 << 10];
};

static struct moment *volatile moment; /* the next to be saved */

static KEEP void save(void)
{
    static ucontext_t context;
    getcontext(&context);
    registers_from_context(moment->registers, &context);
    moment->size = live_system.read_memory(&live_system, getpid(), moment->registers[REGISTER_SP],
                                           moment->stack, sizeof moment->stack);
}

static KEEP void large(void)
{
    char buffer[FRAME_BYTES];
    __asm__ volatile("" : : "r"(buffer) : "memory");
    save();
    STAY();
}

/* The copy ends within large() on x86-64, and within this on arm64, where a frame begins with its
 * return address. It is called through a pointer, so the call graph proves nothing beyond it. */
static KEEP void middle(void)
{
    large();
    STAY();
}

static KEEP void small(void)
{
    save();
    STAY();
}

static void (*volatile callee)(void);
static volatile int calls; /* keeps the compiler from folding the next two into one */

static KEEP void first(void)
{
    callee();
    calls += 1;
}

static KEEP void second(void)
{
    callee();
    calls += 2;
}

static struct collector *collector;
static const struct moment *memory;
static uint64_t lag;

static uint64_t now(const struct system *self)
{
    (void)self;
    return collector->out.time + lag;
}

static size_t read_memory(const struct system *self, uint32_t tid, uint64_t address, void *out,
                          size_t size)
{
    (void)self, (void)tid;
    const uint64_t offset = address - memory->registers[REGISTER_SP];
    if (offset >= memory->size)
        return 0;
    size = MIN(size, memory->size - offset);
    memcpy(out, memory->stack + offset, size);
    return size;
}

static void begin(void)
{
    static struct system system;
    system = live_system;
    system.now = now;
    system.read_memory = read_memory;
    collector_free(collector);
    collector = collector_new();
    begin_with_system(collector, &system);
    collector->period = NS_PER_MS;
    collector_set_time(collector, clock_now());
    struct process *self = tasks_fork(&collector->tasks, getpid(), 0);
    CHECK(tasks_read_maps(&collector->tasks, self, collector->out.time));
}

/* The stack of the next sample, which is handled `delay` later, when the thread is at `later`. */
static const char *sample(const struct moment *taken, const struct moment *later, uint64_t delay)
{
    struct collector *c = collector;
    memory = later;
    lag = delay;
    collector_set_time(c, c->out.time + c->period);
    struct thread *thread = tasks_thread(&c->tasks, tasks_process(&c->tasks, getpid()), getpid());
    const struct stack_copy copy = {taken->registers[REGISTER_SP], taken->stack, COPY_BYTES};
    struct capture capture = {thread, 1, taken->registers, copy, .may_reread = true};
    capture.stack.size -= (copy.address + copy.size) % getpagesize() ? 0 : 8; /* or it is a hole */
    collector_sample(c, &capture);
    reread_see_sample(c, thread->tid);
    CHECK_EQ(c->out.error, 0);
    return spelt.last_sample;
}

#define CHECK_TRUNCATED(stack) CHECK(strstr(stack, "[truncated];") == spelt.last_sample)

int main(void)
{
    static struct moment in_first, in_second, elsewhere;
    callee = middle;
    moment = &in_first;
    first();
    moment = &in_second;
    second();
    callee = small;
    moment = &elsewhere;
    second();

    /* The first cut stack only starts the watch, which asks for a pass just after each sample. */
    begin();
    CHECK_TRUNCATED(sample(&in_first, &in_first, SOON));
    const uint64_t wait = reread_next_pass(collector);
    CHECK(wait > NS_PER_MS - SOON && wait < NS_PER_MS);
    CHECK_CONTAINS(sample(&in_first, &in_first, SOON), ";main;first;middle;large;save");
    CHECK(collector->unwound.complete && collector->unwound.inferred);

    CHECK_TRUNCATED(sample(&in_first, &in_first, LATE));
    CHECK_TRUNCATED(sample(&in_first, &elsewhere, SOON));
    CHECK_CONTAINS(sample(&in_first, &in_first, SOON), ";main;first;middle;large;save");

    /* Once a second caller has been read at the same depth, neither is believed. */
    CHECK_TRUNCATED(sample(&in_first, &in_second, SOON));
    CHECK_TRUNCATED(sample(&in_second, &in_second, SOON));
    CHECK_TRUNCATED(sample(&in_first, &in_first, SOON));

    /* A watch that brings nothing is given up. */
    for (int i = 0; i < 40; i++)
        sample(&in_first, &in_first, SOON);
    CHECK_EQ(reread_next_pass(collector), UINT64_MAX);

    /* And so is one whose thread has no more cut stacks. */
    begin();
    sample(&in_first, &in_first, SOON);
    collector_set_time(collector, collector->out.time + NS_PER_S);
    CHECK_EQ(reread_next_pass(collector), UINT64_MAX);
    collector_free(collector);
    return 0;
}
