/* Which seccomp filters the preloaded library takes to be harmless. */
#include "agent/preload/filter_check.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/syscall.h>

#include "support/check.h"

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define SKIP_UNLESS(test, value, count) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, count)
#define RETURN(verdict) BPF_STMT(BPF_RET | BPF_K, verdict)
#define KILL RETURN(SECCOMP_RET_KILL_PROCESS)
#define ALLOW RETURN(SECCOMP_RET_ALLOW)

#define SPARES(...)                                                                    \
    ({                                                                                 \
        struct sock_filter code[] = {__VA_ARGS__};                                     \
        filter_allows_sampler(&(struct sock_fprog){sizeof code / sizeof *code, code}); \
    })

static bool spares_with(unsigned call, unsigned verdict)
{
    return SPARES(LOAD(nr), SKIP_UNLESS(BPF_JEQ, call, 1), RETURN(verdict), ALLOW);
}

static void verdicts(void)
{
    CHECK(spares_with(SYS_reboot, SECCOMP_RET_KILL_PROCESS));
    CHECK(spares_with(SYS_timer_create, SECCOMP_RET_ERRNO | EPERM));
    CHECK(spares_with(SYS_timer_create, SECCOMP_RET_LOG));
    CHECK(!spares_with(SYS_timer_create, SECCOMP_RET_KILL_THREAD));
    CHECK(!spares_with(SYS_timer_create, SECCOMP_RET_TRAP));
    CHECK(!spares_with(SYS_timer_create, SECCOMP_RET_TRACE));
    CHECK(!spares_with(SYS_mmap, SECCOMP_RET_ERRNO));
    CHECK(!spares_with(SYS_rt_sigreturn, SECCOMP_RET_ERRNO | EPERM));
}

static void jumps(void)
{
    CHECK(SPARES(LOAD(arch), SKIP_UNLESS(BPF_JEQ, AUDIT_ARCH_I386, 1), KILL, ALLOW));
    CHECK(SPARES(LOAD(nr), SKIP_UNLESS(BPF_JGE, 0x40000000, 1), KILL, ALLOW));
    CHECK(!SPARES(LOAD(nr), SKIP_UNLESS(BPF_JGT, 100, 1), KILL, ALLOW));
    CHECK(SPARES(BPF_STMT(BPF_JMP | BPF_JA, 1), KILL, ALLOW));
    CHECK(!SPARES(LOAD(nr), BPF_STMT(BPF_RET | BPF_A, 0)));

    /* Arguments may have any value. */
    CHECK(SPARES(LOAD(nr), SKIP_UNLESS(BPF_JEQ, SYS_socket, 3), LOAD(args),
                 SKIP_UNLESS(BPF_JEQ, 7, 1), KILL, ALLOW));
    CHECK(!SPARES(LOAD(nr), SKIP_UNLESS(BPF_JEQ, SYS_prctl, 3), LOAD(args),
                  SKIP_UNLESS(BPF_JEQ, 7, 1), KILL, ALLOW));
}

/* A program that never returns a harmful verdict is harmless, wherever its jumps lead. */
static void arbitrary_instructions(void)
{
    static struct sock_filter code[BPF_MAXINSNS];
    uint64_t seed = 1;
    for (int round = 0; round < 50; round++) {
        unsigned short count = 1 + check_random(&seed) % BPF_MAXINSNS;
        for (int i = 0; i < count; i++) {
            uint64_t bits = check_random(&seed);
            code[i] = (struct sock_filter){bits, bits >> 16, bits >> 24, check_random(&seed)};
            if (BPF_CLASS(code[i].code) == BPF_RET)
                code[i] = (struct sock_filter)ALLOW;
        }
        CHECK(filter_allows_sampler(&(struct sock_fprog){count, code}));
    }
}

int main(void)
{
    verdicts();
    jumps();
    arbitrary_instructions();
    return 0;
}
