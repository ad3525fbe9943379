/* A JIT in miniature, for x86-64. Its code keeps no frame pointer and never returns, so its caller
 * has to be searched for, past a dead return address of its own. It adds code to a page that is
 * already in use. */
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define KEEP __attribute__((noipa))

static jmp_buf way_out;
static uint8_t *next;

static KEEP void nothing(void)
{
}

static KEEP void spin(void)
{
    for (clock_t end = clock() + CLOCKS_PER_SEC / 6; clock() < end;)
        for (volatile int i = 0; i < 100000; i++)
            continue;
}

static KEEP void helper(void)
{
    spin();
    longjmp(way_out, 1);
}

/* Code is read from the process, so that has to outlive the reading of its samples. */
static KEEP int finish(void)
{
    spin();
    return getchar() != EOF;
}

static void emit(const void *bytes, size_t size)
{
    memcpy(next, bytes, size);
    next += size;
}

static void emit_call(void (*function)(void))
{
    int32_t reach = (int32_t)((intptr_t)function - (intptr_t)(next + 5));
    emit("\xe8", 1);
    emit(&reach, sizeof reach);
}

static void (*compile(void))(void)
{
    uint8_t *start = next += 256;
    emit("\x48\x83\xec\x08", 4); /* sub $8, %rsp */
    emit_call(nothing);
    emit("\x48\x83\xec\x10", 4); /* sub $16, %rsp */
    emit_call(helper);
    emit("\x0f\x0b", 2); /* ud2 */
    return (void (*)(void))start;
}

static KEEP void run(void (*code)(void))
{
    code();
    __asm__ volatile("");
}

int main(void)
{
    /* Within reach of a direct call. */
    void *near = (void *)(((uintptr_t)main + (1 << 30)) & ~(uintptr_t)4095);
    next = mmap(near, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    if (next == MAP_FAILED)
        return 1;
    for (volatile int i = 0; i < 3; i++)
        if (!setjmp(way_out))
            run(compile());
    return finish();
}
