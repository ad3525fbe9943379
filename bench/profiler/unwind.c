/* Usage: unwind DEPTH ours|libunwind    Prints the warm cost of a frame, in nanoseconds. */
#define UNW_LOCAL_ONLY
#include <libunwind.h>
#include <unistd.h>

#include "collect/collector.h"
#include "os/clock.h"
#include "profiler/descend.h"
#include "support/check.h"

enum {
    WALKS = 200000
};

static bool ours;

static int discard(struct consumer *self, const struct event *event)
{
    (void)self, (void)event;
    return 0;
}

static void measure(void)
{
    static struct consumer consumer = {.accept = discard};
    static ucontext_t context;
    static uint8_t copy[64 << 10];
    static void *addresses[256];
    extern void *__libc_stack_end;

    struct collector *c = collector_new();
    collector_begin(c, &consumer, &(struct event){.kind = EVENT_BEGIN, .time = clock_now()});
    struct process *self = tasks_fork(&c->tasks, getpid(), 0);
    tasks_read_maps(&c->tasks, self, c->out.time);
    struct code_space *space = frames_space(&c->frames, self);

    uint64_t registers[REGISTER_COUNT];
    getcontext(&context);
    registers_from_context(registers, &context);
    uint64_t sp = registers[REGISTER_SP];
    struct stack_copy stack = {sp, copy, (uintptr_t)__libc_stack_end - sp};
    CHECK(stack.size <= sizeof copy);
    memcpy(copy, (const void *)sp, stack.size);

    unwind(&c->cache, space, registers, &stack, &c->unwound);
    CHECK(c->unwound.complete);
    CHECK_EQ(unw_backtrace(addresses, 256), c->unwound.count);

    uint64_t start = clock_now();
    for (int i = 0; i < WALKS; i++)
        if (ours)
            unwind(&c->cache, space, registers, &stack, &c->unwound);
        else
            unw_backtrace(addresses, 256);
    printf("%f\n", (double)(clock_now() - start) / WALKS / (double)c->unwound.count);
    collector_free(c);
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    ours = strcmp(argv[2], "ours") == 0;
    descend(atoi(argv[1]) - 5, measure); /* under four frames of start-up, and over one of ours */
    return 0;
}
