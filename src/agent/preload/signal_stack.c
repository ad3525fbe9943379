/* Our handler always runs on an alternate stack, since a fiber's or a small thread's own may have
 * no room for a signal frame. A thread has only one, which the program's handlers with SA_ONSTACK
 * use too. Which it is depends on what the program has set for the thread:
 *
 *   a large stack   The program's.
 *   a small stack   One of ours that is larger by what a sample needs.
 *   none            Our minimal one, so that a thread costs little address space. The program's
 *                   handlers are moved off it, to the stack that they would have run on.
 *
 * In each case the program reads back what it set.
 *
 * A library in Go needs its handlers on the alternate stack, so in a program that loads one they
 * stay on ours. */
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "agent/preload/preload.h"

enum {
    LARGE_STACK = 64 << 10,
    GO_STACK = 1 << 20,
    HANDLER_BYTES = 8 << 10, /* for our handler, or for one of glibc's own */
    EXEC_BYTES = 16 << 10,   /* for our exec(), which a handler may call */
};

static HANDLER_TLS struct {
    void *minimal;           /* NULL if we do not manage this thread */
    stack_t larger;          /* mapped when the program first sets a small one */
    stack_t ours;            /* the one that the kernel has, if it has one of ours */
    stack_t programs;        /* as the program set it */
    unsigned moved_handlers; /* handlers that were moved off `minimal`, and whose frames are still
                                on it */
} stacks;

/* The program's handlers with SA_ONSTACK, for which the kernel has run_program_handler(). */
static struct program_handler {
    void (*run)(int, siginfo_t *, void *);
    uint64_t mask;
    int flags;
} handlers[NSIG];

/* A library that is written in Go asks the kernel itself for each thread's alternate stack, takes
 * ours for its own, and needs its handlers to run there. It shows itself by handling SIGURG with
 * SA_ONSTACK and SA_SIGINFO. From then on no handler is moved, and new threads get a large stack.
 */
static _Atomic bool has_go_library;

size_t signal_stack_size(void)
{
    /* Room for two frames, since a sample may interrupt one of glibc's handlers. */
    static size_t size;
    if (!size) {
        KEEP_ERRNO;
        size_t frame = getauxval(AT_MINSIGSTKSZ) ?: 5 << 10;
        size = (2 * frame + HANDLER_BYTES + 1023) / 1024 * 1024;
    }
    return size;
}

/* One that is outgrown stays mapped, since the return from a handler may give it to the kernel
 * again. */
static bool have_larger_stack(size_t size)
{
    if (stacks.larger.ss_size >= size)
        return true;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    stacks.larger = (stack_t){.ss_sp = memory, .ss_size = size};
    return true;
}

/* The kernel has just been given the program's stack. Replace it if need be. */
static void choose_stack(void)
{
    stacks.ours = (stack_t){0};
    real()->sigaltstack(NULL, &stacks.programs);
    size_t size = stacks.programs.ss_size;
    if (stacks.programs.ss_flags & SS_DISABLE) {
        if (has_go_library && have_larger_stack(GO_STACK))
            stacks.ours = stacks.larger;
        else if (!stacks.moved_handlers)
            stacks.ours = (stack_t){.ss_sp = stacks.minimal, .ss_size = signal_stack_size()};
    } else if (size < LARGE_STACK && have_larger_stack(size + signal_stack_size() + EXEC_BYTES)) {
        stacks.ours = stacks.larger;
        stacks.ours.ss_flags = stacks.programs.ss_flags & ~SS_ONSTACK;
    }
    if (stacks.ours.ss_sp)
        real()->sigaltstack(&stacks.ours, NULL);
}

void signal_stack_adopt(void *memory)
{
    stacks.minimal = memory;
    choose_stack();
}

void signal_stack_abandon(void)
{
    stack_t current;
    if (real()->sigaltstack(NULL, &current))
        return;
    if (current.ss_sp == stacks.ours.ss_sp && real()->sigaltstack(&stacks.programs, NULL))
        return; /* we are on it */
    if (stacks.larger.ss_sp)
        munmap(stacks.larger.ss_sp, stacks.larger.ss_size);
    stacks.ours = stacks.larger = (stack_t){0};
    stacks.minimal = NULL;
}

INTERPOSER int sigaltstack(const stack_t *stack, stack_t *old)
{
    if (!stacks.minimal)
        return real()->sigaltstack(stack, old);

    /* The kernel checks the program's stack by taking it, so no sample may land meanwhile. */
    bool confined = seccomp_confines();
    uint64_t mask = confined ? 0 : signals_change_mask(SIG_SETMASK, UINT64_MAX);
    int result = real()->sigaltstack(stack, old);
    KEEP_ERRNO;

    if (result == 0 && old && old->ss_sp && old->ss_sp == stacks.ours.ss_sp) {
        int in_use = stacks.programs.ss_flags & SS_DISABLE ? 0 : old->ss_flags & SS_ONSTACK;
        *old = stacks.programs;
        old->ss_flags |= in_use;
    }
    if (confined)
        return result;
    /* A bare child must leave its parent's stacks alone. */
    if (result == 0 && stack && process_is_ours())
        choose_stack();
    signals_change_mask(SIG_SETMASK, mask);
    return result;
}

/* Call function(argument) with the stack pointer at `top`. Unwinders can pass its frame. */
void call_on_stack(void *argument, void (*function)(void *), uintptr_t top);

__asm__(".pushsection .text\n"
        ".globl call_on_stack\n"
        ".hidden call_on_stack\n"
        ".type call_on_stack, %function\n"
        ".p2align 4\n"
        "call_on_stack:\n"
        ".cfi_startproc\n"
#if defined(__x86_64__)
        "push %rbp\n"
        ".cfi_def_cfa_offset 16\n"
        ".cfi_offset %rbp, -16\n"
        "mov %rsp, %rbp\n"
        ".cfi_def_cfa_register %rbp\n"
        "mov %rdx, %rsp\n"
        "call *%rsi\n"
        "leave\n"
        ".cfi_def_cfa %rsp, 8\n"
#else
        "stp x29, x30, [sp, -16]!\n"
        ".cfi_def_cfa_offset 16\n"
        ".cfi_offset x29, -16\n"
        ".cfi_offset x30, -8\n"
        "mov x29, sp\n"
        ".cfi_def_cfa_register x29\n"
        "mov sp, x2\n"
        "blr x1\n"
        "mov sp, x29\n"
        "ldp x29, x30, [sp], 16\n"
        ".cfi_def_cfa sp, 0\n"
        ".cfi_restore x29\n"
        ".cfi_restore x30\n"
#endif
        "ret\n"
        ".cfi_endproc\n"
        ".size call_on_stack, . - call_on_stack\n"
        ".popsection");

struct delivery {
    struct program_handler handler;
    int number;
    siginfo_t *info;
    ucontext_t *context;
};

static void call_handler(const struct delivery *delivery)
{
    const struct program_handler *handler = &delivery->handler;
    uint64_t mask = signal_bits(&delivery->context->uc_sigmask) | handler->mask;
    if (!(handler->flags & SA_NODEFER))
        mask |= signal_bit(delivery->number);
    signals_change_mask(SIG_SETMASK, mask);
    handler->run(delivery->number, delivery->info, delivery->context);
}

/* The signal's frame stays on our stack, so that must take no other until the handler returns. The
 * kernel then gives the thread that stack again, as it does the mask. */
static void call_moved_handler(void *delivery)
{
    stack_t programs = stacks.programs;
    stacks.moved_handlers++;
    real()->sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    call_handler(delivery);
    signals_change_mask(SIG_SETMASK, UINT64_MAX);
    stacks.moved_handlers--;
    stacks.programs = programs;
    stacks.ours = (stack_t){.ss_sp = stacks.minimal, .ss_size = signal_stack_size()};
}

static bool is_on_minimal_stack(uintptr_t address)
{
    return stacks.minimal && address - (uintptr_t)stacks.minimal < signal_stack_size();
}

/* Signals: a handler, with all others blocked so that their frames cannot pile up on our stack. */
static void run_program_handler(int number, siginfo_t *info, void *context)
{
    struct delivery delivery = {handlers[number], number, info, context};
    if (!context) { /* a handler that found us in the kernel is passing the signal on */
        delivery.handler.run(number, info, context);
        return;
    }
    uint64_t registers[REGISTER_COUNT];
    registers_from_context(registers, context);
    uintptr_t interrupted = registers[REGISTER_SP];
    if (!has_go_library && is_on_minimal_stack((uintptr_t)&delivery) &&
        !is_on_minimal_stack(interrupted))
        call_on_stack(&delivery, call_moved_handler,
                      (interrupted - RED_ZONE_BYTES) & ~(uintptr_t)15);
    else
        call_handler(&delivery);
}

static bool needs_moving(const struct sigaction *action)
{
    if (!(action->sa_flags & SA_ONSTACK) || action->sa_handler == SIG_DFL ||
        action->sa_handler == SIG_IGN || action->sa_sigaction == run_program_handler)
        return false;
    if (!process.library) /* we have yet to start */
        return true;
    return sampler.signal && !seccomp_confines() && process_is_ours();
}

static void note_go_library(void)
{
    KEEP_ERRNO;
    has_go_library = true;
    if (!stacks.minimal || stacks.ours.ss_sp != stacks.minimal)
        return;
    uint64_t mask = signals_change_mask(SIG_SETMASK, UINT64_MAX);
    if (have_larger_stack(GO_STACK) && syscall(SYS_sigaltstack, &stacks.larger, NULL) == 0)
        stacks.ours = stacks.larger;
    signals_change_mask(SIG_SETMASK, mask);
}

static void show_program_action(struct sigaction *action, const struct program_handler *handler)
{
    action->sa_sigaction = handler->run;
    action->sa_mask.__val[0] = handler->mask;
    action->sa_flags = (action->sa_flags & ~SA_SIGINFO) | (handler->flags & SA_SIGINFO);
}

int signal_stack_set_action(int number, const struct sigaction *action, struct sigaction *old)
{
    if (number <= 0 || number >= NSIG)
        return real()->sigaction(number, action, old);

    struct program_handler previous = handlers[number];
    struct sigaction wrapped;
    if (action && needs_moving(action)) {
        if (number == SIGURG && action->sa_flags & SA_SIGINFO)
            note_go_library();
        handlers[number] = (struct program_handler){
            action->sa_sigaction, signal_bits(&action->sa_mask), action->sa_flags};
        wrapped = *action;
        wrapped.sa_sigaction = run_program_handler;
        wrapped.sa_flags |= SA_SIGINFO;
        wrapped.sa_mask.__val[0] = UINT64_MAX;
        action = &wrapped;
    }
    int result = real()->sigaction(number, action, old);
    if (result == 0 && old && old->sa_sigaction == run_program_handler)
        show_program_action(old, &previous);
    return result;
}

sighandler_t signal_stack_program_handler(int number, sighandler_t installed)
{
    struct sigaction action = {.sa_handler = installed};
    if (action.sa_sigaction == run_program_handler)
        show_program_action(&action, &handlers[number]);
    return action.sa_handler;
}

void signal_stack_withdraw(void)
{
    signal_stack_abandon();
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (real()->sigaction(number, NULL, &action) || action.sa_sigaction != run_program_handler)
            continue;
        show_program_action(&action, &handlers[number]);
        real()->sigaction(number, &action, NULL);
    }
}
