#include "symbols/disassembler.h"

#include <elf.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

#if HAVE_ZYDIS
#include <Zydis/Zydis.h>

static void decode_x86_64(const uint8_t *bytes, size_t size, struct disassembled *out)
{
    ZydisDecoder decoder;
    ZydisDecodedInstruction in;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    if (ZYAN_FAILED(ZydisDecoderDecodeFull(&decoder, bytes, size, &in, operands)))
        return;
    out->length = in.length;
    out->is_call = in.meta.category == ZYDIS_CATEGORY_CALL;
    out->ends_flow =
        in.meta.category == ZYDIS_CATEGORY_RET || in.meta.category == ZYDIS_CATEGORY_UNCOND_BR;

    ZyanU64 place;
    if (in.meta.branch_type != ZYDIS_BRANCH_TYPE_NONE && in.operand_count_visible &&
        ZYAN_SUCCESS(ZydisCalcAbsoluteAddress(&in, operands, out->address, &place))) {
        out->has_target = operands->type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
        *(out->has_target ? &out->target : &out->slot) = place;
    }
    if (out->has_target) {
        snprintf(out->text, sizeof out->text, "%s ", ZydisMnemonicGetString(in.mnemonic));
        return;
    }

    ZydisFormatter f;
    ZydisFormatterInit(&f, ZYDIS_FORMATTER_STYLE_INTEL);
    ZydisFormatterSetProperty(&f, ZYDIS_FORMATTER_PROP_HEX_UPPERCASE, ZYAN_FALSE);
    ZydisFormatterSetProperty(&f, ZYDIS_FORMATTER_PROP_ADDR_PADDING_ABSOLUTE, 0);
    ZydisFormatterSetProperty(&f, ZYDIS_FORMATTER_PROP_DISP_PADDING, 0);
    ZydisFormatterSetProperty(&f, ZYDIS_FORMATTER_PROP_IMM_PADDING, 0);
    ZydisFormatterFormatInstruction(&f, &in, operands, in.operand_count_visible, out->text,
                                    sizeof out->text, out->address, NULL);
}
#endif

#if HAVE_CAPSTONE
#include <capstone.h>
#include <dlfcn.h>
#include <pthread.h>

#define QUOTED(text) #text
#define CAPSTONE_LIBRARY(version) "libcapstone.so." QUOTED(version)
#if CS_API_MAJOR >= 6
#define CS_ARCH_ARM64 CS_ARCH_AARCH64
#endif

/* Loaded on first use: relocating its tables would slow the start of every program. */
static struct {
    __typeof__(cs_open) *open;
    __typeof__(cs_close) *close;
    __typeof__(cs_disasm_iter) *disasm_iter;
    bool ready;
} cs;

#define FIND(library, name) (cs.name = (__typeof__(cs.name))dlsym(library, "cs_" #name))

static void load_capstone(void)
{
    void *library = dlopen(CAPSTONE_LIBRARY(CS_API_MAJOR), RTLD_NOW);
    cs.ready = library && FIND(library, open) && FIND(library, close) && FIND(library, disasm_iter);
}

static int open_capstone(struct disassembler *d, const char **obstacle)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_capstone);
    cs_err err = cs.ready ? cs.open(CS_ARCH_ARM64, CS_MODE_ARM, &d->capstone) : CS_ERR_ARCH;
    *obstacle =
        err ? "Showing arm64 code needs " CAPSTONE_LIBRARY(CS_API_MAJOR) ": install it" : NULL;
    return err == CS_ERR_MEM ? fail_memory() : 0;
}

/* The distance in a branch's field of `bits` bits from bit `low` up, which counts instructions. */
static int64_t branch_distance(uint32_t word, int low, int bits)
{
    return 4 * ((int64_t)((uint64_t)word << (64 - low - bits)) >> (64 - bits));
}

static void decode_arm64(csh capstone, const uint8_t *bytes, size_t size, struct disassembled *out)
{
    uint32_t word;
    out->length = size < sizeof word ? size : sizeof word;
    if (size < sizeof word)
        return;
    memcpy(&word, bytes, sizeof word);
    cs_insn in = {0};
    uint64_t address = out->address;
    if (!cs.disasm_iter(capstone, &bytes, &size, &address, &in)) {
        /* It may well be an instruction that is newer than the library. */
        snprintf(out->text, sizeof out->text, ".inst 0x%08x", word);
        return;
    }

    out->has_target = true;
    if ((word & 0x7c000000) == 0x14000000) /* b, bl */
        out->target = out->address + branch_distance(word, 0, 26);
    else if (word >> 24 == 0x54 || (word & 0x7e000000) == 0x34000000) /* b.cond, cbz, cbnz */
        out->target = out->address + branch_distance(word, 5, 19);
    else if ((word & 0x7e000000) == 0x36000000) /* tbz, tbnz */
        out->target = out->address + branch_distance(word, 5, 14);
    else
        out->has_target = false;
    out->is_call = !strcmp(in.mnemonic, "bl");
    out->ends_flow = !strcmp(in.mnemonic, "b") || !strncmp(in.mnemonic, "ret", 3);

    if (out->has_target) {
        char *last = strrchr(in.op_str, ' ');
        *(last ? last + 1 : in.op_str) = '\0';
    }
    snprintf(out->text, sizeof out->text, "%.15s%s%.80s", in.mnemonic,
             *in.op_str || out->has_target ? " " : "", in.op_str);
}
#endif

int disassembler_open(struct disassembler *d, unsigned machine, const char **obstacle)
{
    d->machine = machine;
    if (machine == EM_X86_64)
        *obstacle = HAVE_ZYDIS ? NULL : "Showing x86-64 code needs an ownperf built with Zydis";
    else if (machine == EM_AARCH64)
        *obstacle = "Showing arm64 code needs an ownperf built with Capstone";
    else
        *obstacle = "Only x86-64 and arm64 code can be shown";
#if HAVE_CAPSTONE
    if (machine == EM_AARCH64)
        return open_capstone(d, obstacle);
#endif
    return 0;
}

void disassembler_close(struct disassembler *d)
{
#if HAVE_CAPSTONE
    if (d->capstone)
        cs.close(&d->capstone);
#endif
    *d = (struct disassembler){0};
}

struct disassembled disassemble(const struct disassembler *d, const uint8_t *bytes, size_t size,
                                uint64_t address)
{
    struct disassembled out = {address, .length = 1, .text = "(bad)"};
    (void)d, (void)bytes, (void)size;
#if HAVE_ZYDIS
    if (d->machine == EM_X86_64)
        decode_x86_64(bytes, size, &out);
#endif
#if HAVE_CAPSTONE
    if (d->capstone)
        decode_arm64(d->capstone, bytes, size, &out);
#endif
    return out;
}
