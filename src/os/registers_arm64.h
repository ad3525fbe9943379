#pragma once

enum {
    REGISTER_FP = 29,
    REGISTER_RETURN = 30,
    REGISTER_SP = 31,
    REGISTER_PC = 32,
    REGISTER_COUNT = 33,
    ELF_MACHINE = EM_AARCH64,
};

#define PERF_REGISTER_MASK ((UINT64_C(1) << REGISTER_COUNT) - 1)

static inline void registers_from_perf(uint64_t *out, const uint64_t *perf)
{
    memcpy(out, perf, REGISTER_COUNT * sizeof *out);
}

static inline void registers_from_context(uint64_t *out, const ucontext_t *context)
{
    memcpy(out, context->uc_mcontext.regs, REGISTER_SP * sizeof *out);
    out[REGISTER_SP] = context->uc_mcontext.sp;
    out[REGISTER_PC] = context->uc_mcontext.pc;
}

/* Pointer authentication signs the bits above the kernel's size of address, which is from 36 to 52.
 * The instruction XPACLRI knows which, and does nothing on a CPU that signs none. */
static inline uint64_t code_address(uint64_t address)
{
    register uint64_t link __asm__("x30") = address;
    __asm__("hint #7" : "+r"(link));
    return link & ((UINT64_C(1) << 52) - 1);
}

/* Its number, and its last argument. */
static inline int registers_after_sigprocmask(const uint64_t *registers)
{
    return registers[8] == 135 && registers[3] == 8;
}
