#include "sources/syscalls/int80.h"

#include <string.h>
#include <sys/syscall.h>

/* As perf numbers them. */
enum {
    BX = 1,
    CX = 2,
    SI = 4,
    DI = 5,
    IP = 8
};

/* `syscall` leaves its return address in rcx, except on a kernel that uses FRED. Every register
 * that is sampled costs the program time, so the longer list is only for those. */
void int80_choose_registers(struct int80 *int80)
{
#ifdef __x86_64__
    long number = SYS_getpid, cx = 0;
    __asm__ volatile("syscall" : "+a"(number), "+c"(cx) : : "r11", "memory");
    int80->registers = cx ? 1 << CX | 1 << IP : 1 << BX | 1 << CX | 1 << SI | 1 << DI;
#else
    int80->registers = 0;
#endif
}

void int80_free(struct int80 *int80)
{
    map_free(&int80->open_calls);
}

static uint64_t sampled(const uint64_t *values, uint64_t mask, int which)
{
    for (int earlier = 0; earlier < which; earlier++)
        values += mask >> earlier & 1;
    return *values;
}

bool int80_is_entry(const struct int80 *int80, struct cursor in, uint64_t mask,
                    const uint64_t arguments[SYSCALL_ARGUMENTS])
{
    uint64_t abi = int80->registers ? cursor_read(&in, uint64_t) : 0;
    if (!abi)
        return false;
    const uint64_t *values = cursor_take(&in, __builtin_popcountll(mask) * sizeof *values);
    /* It takes its first arguments from bx, cx, dx, si and di, and `syscall` from di and si. */
    if (in.overrun || (uint32_t)sampled(values, mask, CX) != (uint32_t)arguments[1])
        return false;
    if (int80->registers >> IP & 1)
        return sampled(values, mask, CX) != sampled(values, mask, IP);

    uint32_t bx = sampled(values, mask, BX), si = sampled(values, mask, SI);
    uint32_t di = sampled(values, mask, DI);
    bool fits_syscall = (uint32_t)arguments[0] == di && (uint32_t)arguments[1] == si;
    return !fits_syscall && (uint32_t)arguments[0] == bx && (uint32_t)arguments[3] == si &&
           (uint32_t)arguments[4] == di;
}

int int80_note_entry(struct int80 *int80, uint32_t tid, int64_t number, bool is_int80)
{
    if (!is_int80 || (uint64_t)number >= SYSCALL_NUMBERS) {
        if (int80->open_calls.count)
            map_remove(&int80->open_calls, tid);
        return 0;
    }
    char buffer[SYSCALL_NAME_MAX];
    const char *name = syscall_table_name(syscall_id(number, true), buffer);
    int80->has_forked[number] |= strstr(name, "fork") || strstr(name, "clone");
    return map_put(&int80->open_calls, tid, number + 1);
}

bool int80_is_return(struct int80 *int80, uint32_t tid, int64_t number, bool may_be_birth)
{
    if ((uint64_t)number >= SYSCALL_NUMBERS)
        return false;
    uint64_t entered = int80->open_calls.count ? map_get(&int80->open_calls, tid) : 0;
    if (!entered)
        return may_be_birth && int80->has_forked[number];
    map_remove(&int80->open_calls, tid);
    return entered == (uint64_t)number + 1; /* exec returns with the new program's number */
}
