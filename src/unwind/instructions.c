#include "unwind/instructions.h"

#include <string.h>

#include "base/cursor.h"

#if defined(__x86_64__)

/* The length of an instruction of one opcode byte, from the two bytes after that. */
static int length_with_operand(uint8_t modrm, uint8_t sib)
{
    int mode = modrm >> 6, base = modrm & 7, has_sib = mode != 3 && base == 4;
    bool is_absolute = mode == 0 && (has_sib ? sib & 7 : base) == 5;
    int displacement = mode == 2 || is_absolute ? 4 : mode == 1;
    return 2 + has_sib + displacement;
}

struct call_site instructions_call(const uint8_t code[CALL_BYTES])
{
    const uint8_t *end = code + CALL_BYTES;
    struct call_site site = {0, CALL_DIRECT};
    memcpy(&site.reach, end - 4, 4);
    /* The tail of an indirect call may look like a direct one that reaches absurdly far. */
    bool is_direct = end[-5] == 0xe8, is_near = site.reach > -(1 << 28) && site.reach < 1 << 28;
    for (int length = 2; length < CALL_BYTES && !(is_direct && is_near); length++) {
        const uint8_t *at = end - length;
        if (at[0] == 0xff && (at[1] >> 3 & 7) == 2 &&
            length_with_operand(at[1], length > 2 ? at[2] : 0) == length)
            return (struct call_site){0, CALL_INDIRECT};
    }
    return is_direct ? site : (struct call_site){0};
}

bool instructions_clear_fp(const uint8_t *code, size_t size)
{
    return memmem(code, size, "\x31\xed", 2); /* xor %ebp, %ebp */
}

bool instructions_return_from_signal(const uint8_t code[SIGRETURN_BYTES])
{
    /* mov $15, %rax or %eax; syscall */
    return !memcmp(code, "\x48\xc7\xc0\x0f\0\0\0\x0f\x05", 9) ||
           !memcmp(code, "\xb8\x0f\0\0\0\x0f\x05", 7);
}

bool instructions_end_thread(const uint8_t code[SIGRETURN_BYTES])
{
    (void)code;
    return false;
}

/* NOP or INT3, perhaps with prefixes. */
bool instructions_pad(const uint8_t *code, size_t length)
{
    size_t i = 0;
    while (i + 1 < length && (code[i] == 0x66 || code[i] == 0x2e))
        i++;
    return code[i] == 0x90 || code[i] == 0xcc ||
           (i + 1 < length && code[i] == 0x0f && code[i + 1] == 0x1f);
}

bool instructions_end_context(const uint8_t code[SIGRETURN_BYTES])
{
    return memmem(code, SIGRETURN_BYTES, "\x48\x89\xdc", 3); /* mov %rbx, %rsp */
}

/* Subtracting a register from SP, rounding it, or loading it from a register other than FP. */
static bool moves_sp_freely(const uint8_t *at)
{
    bool is_to_sp = (at[2] & 0xc7) == 0xc4;
    if (!memcmp(at, "\x40\xb4", 3) || !memcmp(at, "\x66\xbc", 3)) /* zero into its low bits */
        return true;
    return (at[0] & 0xfb) == 0x48 &&
           ((at[1] == 0x29 && is_to_sp) || (at[1] == 0x89 && is_to_sp && at[2] != 0xec) ||
            ((at[1] & 0xfd) == 0x81 && at[2] == 0xe4));
}

/* How far the instruction lowers SP by a constant. */
static int64_t lowers_sp_by(struct cursor in)
{
    const uint8_t *at = cursor_take(&in, 3);
    if (at[0] != 0x48 || (at[1] & 0xfd) != 0x81 || (at[2] != 0xec && at[2] != 0xc4))
        return 0;
    int64_t constant = at[1] == 0x83 ? cursor_read(&in, int8_t) : cursor_read(&in, int32_t);
    return at[2] == 0xec ? constant : -constant;
}

/* Compilers mix other instructions into a prologue, so every byte is tried. That may find some
 * that are not there, which only costs a search. */
struct prologue instructions_prologue(const uint8_t *code, size_t size)
{
    const uint8_t *end = code + size, *at = memmem(code, size, "\x48\x89\xe5", 3); /* FP = SP */
    struct prologue prologue = {0, at != NULL};
    for (; prologue.is_exact && end - at >= 3; at++) {
        int64_t growth = lowers_sp_by(cursor_over(at, end - at));
        prologue.is_exact = !moves_sp_freely(at) && !(growth > 0 && prologue.locals);
        if (growth > 0 && !prologue.locals)
            prologue.locals = growth;
    }
    return prologue;
}

#else

struct call_site instructions_call(const uint8_t code[CALL_BYTES])
{
    uint32_t word;
    memcpy(&word, code + CALL_BYTES - sizeof word, sizeof word);
    if (word >> 26 == 0x25) /* BL, whose signed offset is in words from itself */
        return (struct call_site){((int32_t)(word << 6) >> 4) - 4, CALL_DIRECT};
    /* BLR, and its forms that authenticate */
    bool is_call = (word & 0xfffffc1f) == 0xd63f0000 || (word & 0xfefff800) == 0xd63f0800;
    return (struct call_site){0, is_call ? CALL_INDIRECT : CALL_NONE};
}

bool instructions_clear_fp(const uint8_t *code, size_t size)
{
    return memmem(code, size, "\x1d\0\x80\xd2", 4); /* mov x29, #0 */
}

bool instructions_return_from_signal(const uint8_t code[SIGRETURN_BYTES])
{
    return !memcmp(code, "\x68\x11\x80\xd2\x01\0\0\xd4", 8); /* mov x8, #139; svc #0 */
}

bool instructions_end_thread(const uint8_t code[SIGRETURN_BYTES])
{
    return !memcmp(code, "\xa8\x0b\x80\xd2\x01\0\0\xd4", 8); /* mov x8, #93; svc #0 */
}

bool instructions_pad(const uint8_t *code, size_t length)
{
    return length == 4 && !memcmp(code, "\x1f\x20\x03\xd5", 4); /* nop */
}

bool instructions_end_context(const uint8_t code[SIGRETURN_BYTES])
{
    return memmem(code, SIGRETURN_BYTES, "\xe0\x03\x13\xaa", 4); /* mov x0, x19 */
}

/* A function that calls saves FP with its return address, so no prologue needs reading. */
struct prologue instructions_prologue(const uint8_t *code, size_t size)
{
    (void)code, (void)size;
    return (struct prologue){0};
}

#endif
