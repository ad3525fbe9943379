#pragma once

enum {
    REGISTER_FP = 6,
    REGISTER_SP = 7,
    REGISTER_PC = 16,
    REGISTER_RETURN = 16,
    REGISTER_COUNT = 17,
    ELF_MACHINE = EM_X86_64,
};

/* ax bx cx dx si di bp sp ip, and r8 to r15 */
#define PERF_REGISTER_MASK UINT64_C(0xff01ff)

static inline void registers_from_perf(uint64_t *out, const uint64_t *perf)
{
    static const uint8_t from[REGISTER_COUNT] = {0,  3,  2,  1,  4,  5,  6,  7, 9,
                                                 10, 11, 12, 13, 14, 15, 16, 8};
    for (int i = 0; i < REGISTER_COUNT; i++)
        out[i] = perf[from[i]];
}

static inline void registers_from_context(uint64_t *out, const ucontext_t *context)
{
    static const uint8_t from[REGISTER_COUNT] = {
        REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8,
        REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
    for (int i = 0; i < REGISTER_COUNT; i++)
        out[i] = context->uc_mcontext.gregs[from[i]];
}

static inline uint64_t code_address(uint64_t address)
{
    return address;
}

/* A system call leaves its return address in rcx, and this one's last argument is 8. */
static inline int registers_after_sigprocmask(const uint64_t *registers)
{
    return registers[2] == registers[REGISTER_PC] && registers[10] == 8;
}
