/* A filter is a classic BPF program, whose jumps all go forward. It is run here for each of our
 * calls, with the call's number and the architecture known. The arguments are not, so where a jump
 * depends on anything else, both ways are followed. */
#include "agent/preload/filter_check.h"

#include <linux/audit.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/scope.h"

#if defined(__x86_64__)
#define OWN_ARCHITECTURE AUDIT_ARCH_X86_64
#define OLD_CALLS SYS_access, SYS_readlink,
#else
#define OWN_ARCHITECTURE AUDIT_ARCH_AARCH64
#define OLD_CALLS
#endif

/* These must succeed. */
static const uint16_t vital_calls[] = {SYS_rt_sigreturn, SYS_rt_sigprocmask, SYS_rt_sigaction,
                                       SYS_sigaltstack,  SYS_getpid,         SYS_gettid,
                                       SYS_timer_delete, SYS_futex,          SYS_exit};

/* These may fail. Keep the list in step with what the library calls. */
/* clang-format off */
static const uint16_t other_calls[] = {
    OLD_CALLS SYS_clock_gettime, SYS_clone, SYS_close, SYS_faccessat, SYS_fallocate, SYS_flock,
    SYS_fstat, SYS_getcpu, SYS_getcwd, SYS_geteuid, SYS_getgid, SYS_getppid, SYS_getuid,
    SYS_getxattr, SYS_kill, SYS_mmap, SYS_mremap, SYS_munlock, SYS_munmap, SYS_newfstatat,
    SYS_openat, SYS_prctl, SYS_pread64, SYS_prlimit64, SYS_process_vm_readv, SYS_read,
    SYS_readlinkat, SYS_rt_sigpending, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo,
    SYS_sched_getaffinity, SYS_sched_yield, SYS_timer_create, SYS_timer_settime, SYS_truncate,
    SYS_close_range, SYS_ftruncate, SYS_lseek, SYS_madvise, SYS_sendfile, SYS_uname, SYS_write};
/* clang-format on */

/* What the accumulator holds on reaching an instruction. Paths that meet add their bits, so two
 * different values make an unknown one. */
enum accumulator {
    UNREACHED = 0,
    HOLDS_NUMBER = 1,
    HOLDS_ARCHITECTURE = 2,
    HOLDS_UNKNOWN = 3,
};

/* Two bits for each instruction, since the caller's stack may be small. */
struct paths {
    uint8_t bits[BPF_MAXINSNS / 4];
};

static void reach(struct paths *paths, uint64_t index, enum accumulator accumulator)
{
    if (index < BPF_MAXINSNS)
        paths->bits[index / 4] |= accumulator << index % 4 * 2;
}

static enum accumulator accumulator_at(const struct paths *paths, size_t index)
{
    return paths->bits[index / 4] >> index % 4 * 2 & 3;
}

static bool is_harmless(uint32_t verdict, bool may_fail)
{
    uint32_t action = verdict & SECCOMP_RET_ACTION_FULL;
    if (action == SECCOMP_RET_ERRNO) /* error 0 would feign success */
        return may_fail && verdict & SECCOMP_RET_DATA;
    return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG;
}

static enum accumulator loaded_by(const struct sock_filter *instruction)
{
    if (instruction->code != (BPF_LD | BPF_W | BPF_ABS))
        return HOLDS_UNKNOWN;
    if (instruction->k == offsetof(struct seccomp_data, nr))
        return HOLDS_NUMBER;
    if (instruction->k == offsetof(struct seccomp_data, arch))
        return HOLDS_ARCHITECTURE;
    return HOLDS_UNKNOWN;
}

static bool condition_holds(const struct sock_filter *jump, uint32_t value)
{
    switch (BPF_OP(jump->code)) {
    case BPF_JEQ:
        return value == jump->k;
    case BPF_JGT:
        return value > jump->k;
    case BPF_JGE:
        return value >= jump->k;
    default:
        return value & jump->k;
    }
}

static void follow_jump(struct paths *paths, size_t index, const struct sock_filter *jump,
                        uint32_t number)
{
    enum accumulator accumulator = accumulator_at(paths, index);
    if (BPF_OP(jump->code) == BPF_JA) {
        reach(paths, index + 1 + jump->k, accumulator);
        return;
    }
    bool known = accumulator != HOLDS_UNKNOWN && BPF_SRC(jump->code) == BPF_K;
    bool holds = condition_holds(jump, accumulator == HOLDS_NUMBER ? number : OWN_ARCHITECTURE);
    if (!known || holds)
        reach(paths, index + 1 + jump->jt, accumulator);
    if (!known || !holds)
        reach(paths, index + 1 + jump->jf, accumulator);
}

static bool allows_call(const struct sock_fprog *filter, uint32_t number, bool may_fail)
{
    struct paths paths = {0};
    reach(&paths, 0, HOLDS_UNKNOWN);
    for (size_t i = 0; i < filter->len; i++) {
        const struct sock_filter *instruction = &filter->filter[i];
        if (accumulator_at(&paths, i) == UNREACHED)
            continue;
        if (BPF_CLASS(instruction->code) == BPF_JMP)
            follow_jump(&paths, i, instruction, number);
        else if (BPF_CLASS(instruction->code) != BPF_RET)
            reach(&paths, i + 1, loaded_by(instruction));
        else if (BPF_RVAL(instruction->code) != BPF_K || !is_harmless(instruction->k, may_fail))
            return false;
    }
    return true;
}

bool filter_allows_sampler(const struct sock_fprog *filter)
{
    if (filter->len > BPF_MAXINSNS)
        return false;
    for (size_t i = 0; i < COUNT_OF(vital_calls); i++)
        if (!allows_call(filter, vital_calls[i], false))
            return false;
    for (size_t i = 0; i < COUNT_OF(other_calls); i++)
        if (!allows_call(filter, other_calls[i], true))
            return false;
    return true;
}
