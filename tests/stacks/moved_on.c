/* A caller that a sample's copy lacks is never taken from the thread's memory, however soon that is
 * read and however often it has shown the same. This program's own stack is saved under two
 * callers, and each can play the sample or the thread's memory a little later. */
#include <sys/param.h>
#include <unistd.h>

#include "support/stand_in.h"

#define KEEP __attribute__((noinline, no_sanitize_address))
#define STAY() __asm__ volatile("") /* after a call, so that it is no tail call */

enum {
    FRAME_BYTES = 8 << 10,
    COPY_BYTES = 1000,
    LAG_NS = 1000,
    STEADY_SAMPLES = 100,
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

static uint64_t now(const struct system *self)
{
    (void)self;
    return collector->out.time + LAG_NS;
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
    collector = collector_new();
    begin_with_system(collector, &system);
    collector->period = NS_PER_MS;
    collector_set_time(collector, clock_now());
    struct process *self = tasks_fork(&collector->tasks, getpid(), 0);
    CHECK(tasks_read_maps(&collector->tasks, self, collector->out.time));
}

/* The next sample is handled when the thread is at `later`. */
static void check_sample(const struct moment *taken, const struct moment *later)
{
    struct collector *c = collector;
    memory = later;
    collector_set_time(c, c->out.time + c->period);
    struct thread *thread = tasks_thread(&c->tasks, tasks_process(&c->tasks, getpid()), getpid());
    const struct stack_copy copy = {taken->registers[REGISTER_SP], taken->stack, COPY_BYTES};
    const struct capture capture = {thread, 1, taken->registers, copy};
    collector_sample(c, &capture);
    CHECK_EQ(c->out.error, 0);
    CHECK_CONTAINS(spelt.last_sample, "[truncated];middle;large;save");
}

int main(void)
{
    static struct moment in_first, in_second;
    callee = middle;
    moment = &in_first;
    first();
    moment = &in_second;
    second();

    begin();
    for (int i = 0; i < STEADY_SAMPLES; i++)
        check_sample(&in_first, &in_first);
    /* The second caller's one turn ends just after its sample, so memory never shows it. */
    check_sample(&in_second, &in_first);
    check_sample(&in_first, &in_second);
    collector_free(collector);
    return 0;
}
