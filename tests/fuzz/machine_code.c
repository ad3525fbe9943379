/* A process's code has no rules and is arbitrary, as is its stack and the kernel's chain. So is a
 * .debug_frame section, as far as we read it ourselves. */
#include <sys/param.h>

#include "fuzz/fuzz.h"
#include "unwind/facts.h"
#include "unwind/unwind.h"

enum {
    INSTRUCTIONS = 'i',
    WORDS = 'w', /* of the stack */
    CHAIN = 'c',
    START = 's', /* the sampled address, from CODE */
    DEBUG_FRAME = 'd',
    CODE = 0x10000,
    CODE_BYTES = 1024,
    STACK = 0x20000,
};

static uint8_t code[CODE_BYTES];
static struct code_facts facts;
static uint32_t input_number;

/* The second half counts as generated. */
static bool identify(struct code_source *self, uint64_t address, struct code_key *key)
{
    (void)self;
    *key = (struct code_key){address, input_number, address >= CODE + CODE_BYTES / 2};
    return address - CODE < CODE_BYTES;
}

static size_t read_code(struct code_source *self, uint64_t address, uint8_t *out, size_t size)
{
    (void)self;
    if (address - CODE >= CODE_BYTES)
        return 0;
    size = MIN(size, CODE + CODE_BYTES - address);
    memcpy(out, code + (address - CODE), size);
    return size;
}

/* Every other stretch of 64 bytes is a function with a symbol. */
static struct code_function describe(struct code_source *self, uint64_t address)
{
    (void)self;
    return (struct code_function){address & 64 ? 0 : address & ~UINT64_C(63), ""};
}

/* The first few bytes are the root. */
static bool find(struct code_space *self, uint64_t address, struct site *site)
{
    (void)self;
    *site = (struct site){address, {.kind = address - CODE < 8 ? RULE_ROOT : RULE_NONE}};
    return address - CODE < CODE_BYTES;
}

static const struct cfi *no_rules(struct code_space *self, uint64_t *address)
{
    (void)self, (void)address;
    return NULL;
}

static struct code_facts *facts_of(struct code_space *self)
{
    static struct code_source source = {identify, read_code, describe};
    (void)self;
    facts.explorer.source = &source;
    return &facts;
}

static void read_debug_frame(struct cursor bytes)
{
    struct debug_frame section = {0};
    OK(debug_frame_open(&section, bytes.at, cursor_left(&bytes)));
    const struct debug_function *function = debug_frame_find(&section, CODE);
    CHECK(!function || CODE - function->start < function->size);
    debug_frame_close(&section);
}

static bool run(struct cursor input)
{
    static struct unwind_cache cache;
    static struct unwound out;
    struct code_space space = {++input_number, find, no_rules, .facts = facts_of};
    uint64_t registers[REGISTER_COUNT], chain[8];
    struct stack_copy stack = {STACK, input.at, 0, chain};
    for (int i = 0; i < REGISTER_COUNT; i++)
        registers[i] = STACK;
    memset(code, 0, sizeof code);

    for (struct part p; next_part(&input, &p);)
        if (p.tag == INSTRUCTIONS)
            take_padded(&p.bytes, code, sizeof code);
        else if (p.tag == WORDS)
            stack.bytes = p.bytes.at, stack.size = cursor_left(&p.bytes);
        else if (p.tag == CHAIN)
            stack.chain_count = take_padded(&p.bytes, chain, sizeof chain) / sizeof *chain;
        else if (p.tag == START)
            registers[REGISTER_PC] = CODE + take_value(&p.bytes, uint16_t) % CODE_BYTES;
        else if (p.tag == DEBUG_FRAME)
            read_debug_frame(p.bytes);

    scoped_free uint8_t *exact = malloc(stack.size ?: 1);
    stack.bytes = memcpy(exact, stack.bytes, stack.size);
    unwind(&cache, &space, registers, &stack, &out);
    CHECK(out.count >= 1 && out.count <= UNWIND_FRAMES_MAX);
    return out.complete || !decode_is_built;
}

#if defined(__x86_64__)

/* The root calls a function at 8. Each sample is at 13, after five bytes of its prologue. */
#define SEED(body, ...)                                                              \
    (SEED_BYTES(INSTRUCTIONS, "\xe8\x03\0\0\0\xf4\x90\x90" body),                    \
     seed_part(WORDS, (uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__})), \
     SEED_PART(START, uint16_t, 13), SEED_PART(CHAIN, uint64_t, CODE + 5), seed_end())

static void sow_code(void)
{
    /* push rbx; sub $8, rsp; loop; add $8, rsp; pop rbx; ret */
    SEED("\x53\x48\x83\xec\x08\xff\xcf\x75\xfc\x48\x83\xc4\x08\x5b\xc3", 0, 1, CODE + 5);
    /* push rbp; mov rsp, rbp; nop; call *rax; leave; ret */
    SEED("\x55\x48\x89\xe5\x90\xff\xd0\xc9\xc3", 0, CODE + 5);
    /* The same with too short a copy. */
    SEED("\x55\x48\x89\xe5\x90\xff\xd0\xc9\xc3", 0);
    /* push rbx; and $-16, rsp; jmp *rax */
    SEED("\x53\x48\x83\xe4\xf0\xff\xe0", 7, CODE + 9, 7, CODE + 5);
}

#else

/* The root calls a function at 8, which is sampled after two instructions. */
static void sow_code(void)
{
    /* bl; brk; stp x29, x30, [sp, -16]!; mov x29, sp; blr x0; ldp x29, x30, [sp], 16; ret */
    static const uint32_t words[] = {0x94000002, 0xd4200000, 0xa9bf7bfd, 0x910003fd,
                                     0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
    static const uint64_t stack[] = {0, CODE + 4};
    seed_part(INSTRUCTIONS, words, sizeof words);
    seed_part(WORDS, stack, sizeof stack);
    SEED_PART(START, uint16_t, 16);
    seed_end();
}

#endif

static void sow(void)
{
    sow_code();

    /* A common entry, and one function's. */
    SEED_BYTES(DEBUG_FRAME, "\x0c\0\0\0\xff\xff\xff\xff\x01\0\x01\x78\x10\x0c\x07\x08"
                            "\x14\0\0\0\0\0\0\0\0\0\x01\0\0\0\0\0\x40\0\0\0\0\0\0\0");
    SEED_PART(START, uint16_t, 0);
    seed_end();
}

const struct fuzz_target fuzz_target = {NULL, sow, run, 3000};
