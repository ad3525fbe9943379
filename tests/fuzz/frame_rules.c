/* A file's call-frame rules and DWARF expressions are arbitrary. libdw parses them, so they are
 * kept well formed enough to test what is done with them, and not libdw. */
#include <dwarf.h>
#include <sys/param.h>

#include "fuzz/fuzz.h"
#include "symbols/elf_file.h"
#include "unwind/unwind.h"

enum {
    /* A tag that is a DW_CFA_ code is that rule, for the register in the part's first byte. */
    SIGNAL_FRAME = 's',
    RETURN_REGISTER = 'r',
    WORDS = 'w', /* the stack */
    PLAIN = 'p', /* any bytes, as the rules of a function for plain_rule() */
    CODE = 0x1000,
    STACK = 0x10000,
};

struct image {
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    struct __attribute__((packed)) {
        uint8_t encodings[4];
        int32_t frames, count;
        struct cfi_index_entry entry;
    } index;
    struct __attribute__((packed)) cie {
        uint32_t length, id;
        uint8_t version;
        char augmentation[4];
        uint8_t code_factor, data_factor, return_register, data_size, encoding, padding[2];
    } cie;
    struct __attribute__((packed)) fde {
        uint32_t length, to_cie, start, size;
        uint8_t data_size, rules[1023];
    } fde;
    uint32_t end;
};

static const struct image empty = {
    {{ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
     ET_DYN,
     ELF_MACHINE,
     EV_CURRENT,
     .e_phoff = offsetof(struct image, segment),
     .e_ehsize = sizeof empty.header,
     .e_phentsize = sizeof empty.segment,
     .e_phnum = 1},
    {PT_GNU_EH_FRAME, PF_R, offsetof(struct image, index), offsetof(struct image, index),
     .p_filesz = sizeof empty.index},
    {{1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4, DW_EH_PE_datarel | DW_EH_PE_sdata4},
     sizeof empty.index - 4,
     1,
     {CODE - offsetof(struct image, index), sizeof empty.index + sizeof empty.cie}},
    {sizeof empty.cie - 4, 0, 1, "zR", 1, 0x78 /* -8 */, REGISTER_RETURN, 1, DW_EH_PE_udata4},
    {sizeof empty.fde - 4, sizeof empty.cie + 4, CODE, CODE},
};

/* In ten bytes of LEB128. */
static uint8_t *put_number(uint8_t *at, uint64_t number)
{
    for (int i = 0; i < 9; i++, number >>= 7)
        *at++ = number | 0x80;
    *at++ = number;
    return at;
}

static uint8_t *put_rule(uint8_t *at, struct part p)
{
    *at++ = p.tag;
    if (p.tag != DW_CFA_def_cfa_expression)
        *at++ = take_value(&p.bytes, uint8_t) % 128;
    if (p.tag == DW_CFA_def_cfa || p.tag == DW_CFA_offset_extended || p.tag == DW_CFA_val_offset ||
        p.tag == DW_CFA_register)
        return put_number(at, take_value(&p.bytes, uint64_t));
    if (p.tag == DW_CFA_undefined || p.tag == DW_CFA_same_value)
        return at;
    *at = take_padded(&p.bytes, at + 1, 127);
    return at + 1 + *at;
}

/* The rest moves up to the end of the shorter string. */
static void shorten_augmentation(struct cie *cie)
{
    uint8_t *bytes = (uint8_t *)cie;
    const size_t rest = offsetof(struct cie, code_factor);
    memmove(bytes + rest - 1, bytes + rest, 6);
}

static struct stack_copy assemble(struct image *image, struct cursor input)
{
    static const uint8_t codes[] = {
        DW_CFA_def_cfa,    DW_CFA_offset_extended, DW_CFA_val_offset,
        DW_CFA_register,   DW_CFA_undefined,       DW_CFA_same_value,
        DW_CFA_expression, DW_CFA_val_expression,  DW_CFA_def_cfa_expression};
    struct stack_copy stack = {STACK, input.at, 0};
    uint8_t *at = image->fde.rules, *last = at + sizeof image->fde.rules - 160;
    *image = empty;
    for (struct part p; next_part(&input, &p);)
        if (p.tag == SIGNAL_FRAME)
            image->cie.augmentation[2] = 'S';
        else if (p.tag == RETURN_REGISTER)
            image->cie.return_register = take_value(&p.bytes, uint8_t);
        else if (p.tag == WORDS)
            stack = (struct stack_copy){STACK, p.bytes.at, cursor_left(&p.bytes)};
        else if (memchr(codes, p.tag, sizeof codes) && at < last)
            at = put_rule(at, p);
    if (!image->cie.augmentation[2])
        shorten_augmentation(&image->cie);
    return stack;
}

/* The instructions end with the section, so that reading past them is caught. */
static void run_plain(struct cursor instructions)
{
    const size_t head = sizeof empty.cie + offsetof(struct fde, rules);
    const size_t size = head + cursor_left(&instructions);
    struct cie cie = empty.cie;
    struct fde fde = empty.fde;
    cie.encoding = DW_EH_PE_pcrel | DW_EH_PE_sdata4;
    shorten_augmentation(&cie);
    fde.length = size - sizeof cie - 4;
    fde.start = CODE - sizeof cie - offsetof(struct fde, start);

    scoped_free uint8_t *bytes = malloc(size);
    memcpy(mempcpy(bytes, &cie, sizeof cie), &fde, head - sizeof cie);
    cursor_copy(&instructions, bytes + head, size - head);
    struct rule found = {0};
    const struct eh_frame section = {&(Elf_Data){bytes, .d_size = size}};
    plain_rule(&section, sizeof cie, CODE + 40, &found);
    CHECK(found.kind <= RULE_LINK && found.frame_size >= 0);
}

static struct cfi cfi;
static struct rule rule;

static bool find(struct code_space *self, uint64_t address, struct site *site)
{
    (void)self;
    *site = (struct site){1, rule};
    return address - CODE < CODE;
}

static const struct cfi *rules(struct code_space *self, uint64_t *address)
{
    (void)self, (void)address;
    return &cfi;
}

static bool run(struct cursor input)
{
    static struct unwind_cache cache;
    static struct unwound out;
    static struct code_space space = {0, find, rules};
    struct cursor parts = input;
    for (struct part p; next_part(&parts, &p);)
        if (p.tag == PLAIN)
            run_plain(p.bytes);
    struct image *image = malloc(sizeof *image);
    struct stack_copy stack = assemble(image, input);
    struct elf_file file;
    CHECK(elf_file_adopt(&file, image, sizeof *image));
    cfi_open(&cfi, file.elf);
    CHECK_EQ(cfi_function_start(&cfi, CODE + 1), CODE);
    rule = cfi_rule(&cfi, CODE);

    uint64_t registers[REGISTER_COUNT];
    for (int i = 0; i < REGISTER_COUNT; i++)
        registers[i] = STACK;
    registers[REGISTER_RETURN] = CODE + 1;
    registers[REGISTER_PC] = CODE + 1;
    scoped_free uint8_t *exact = malloc(stack.size ?: 1);
    stack.bytes = memcpy(exact, stack.bytes, stack.size);
    space.id++;
    unwind(&cache, &space, registers, &stack, &out);
    CHECK(out.count >= 1 && out.count <= UNWIND_FRAMES_MAX);
    cfi_close(&cfi);
    elf_file_close(&file);
    return out.count >= 3;
}

static void add_rule(uint8_t code, uint8_t number, uint64_t value)
{
    SEED_PART(code, uint8_t, number);
    SEED_MORE(uint64_t, value);
}

#define EXPRESSION(code, ...) \
    seed_part(code, (uint8_t[]){__VA_ARGS__}, sizeof((uint8_t[]){__VA_ARGS__}))

static void end_seed(void)
{
    seed_part(WORDS, (uint64_t[]){STACK + 16, CODE + 2, STACK + 32, CODE + 3, 0, 0}, 48);
    seed_end();
}

static void sow(void)
{
    static const uint8_t bases[] = {REGISTER_SP, REGISTER_FP, 3};
    for (size_t i = 0; i < COUNT_OF(bases); i++) {
        add_rule(DW_CFA_def_cfa, bases[i], 16);
        add_rule(DW_CFA_offset_extended, REGISTER_RETURN, 1);
        add_rule(DW_CFA_offset_extended, i < 2 ? REGISTER_FP : 3, 2);
        add_rule(DW_CFA_register, 1, 2);
        add_rule(DW_CFA_undefined, 2, 0);
        EXPRESSION(PLAIN, DW_CFA_def_cfa, bases[i], 8, DW_CFA_offset + REGISTER_RETURN, 1,
                   DW_CFA_advance_loc + 1, DW_CFA_def_cfa_offset, 0x90, 1, DW_CFA_remember_state,
                   DW_CFA_advance_loc1, 4, DW_CFA_restore + REGISTER_RETURN, DW_CFA_restore_state);
        end_seed();
    }
    for (int signal = 0; signal < 2; signal++) {
        if (signal)
            seed_text(SIGNAL_FRAME, "");
        SEED_PART(RETURN_REGISTER, uint8_t, REGISTER_RETURN);
        EXPRESSION(DW_CFA_def_cfa_expression, DW_OP_breg0 + REGISTER_SP, 8, DW_OP_lit1, DW_OP_dup,
                   DW_OP_ge, DW_OP_const1u, 3, DW_OP_shl, DW_OP_plus);
        EXPRESSION(DW_CFA_expression, REGISTER_RETURN, DW_OP_lit8, DW_OP_minus);
        EXPRESSION(DW_CFA_val_expression, REGISTER_FP, DW_OP_bregx, REGISTER_SP, 0, DW_OP_deref,
                   DW_OP_swap, DW_OP_drop);
        add_rule(DW_CFA_val_offset, REGISTER_SP, 0);
        end_seed();
    }
}

const struct fuzz_target fuzz_target = {NULL, sow, run, 600};
