/* Go's runtime has a structure `g` for each goroutine and one for each thread's own stack, and a
 * structure `m` for each thread. Register x28 points at the `g` whose stack is in use. A function's
 * frame begins with its return address, and its arguments begin a word above the frame's end. */
#include "collect/goroutine.h"

#include "collect/collector.h"
#include "unwind/facts.h"

enum {
    REGISTER_G = 28,
    /* Compiled code and assembly depend on these offsets in `g`, which no release since Go 1.18 has
     * changed. */
    G_STACK_TOP = 8,
    G_M = 48,
    G_SAVED_SP = 56,

    /* systemstack() begins by loading `m` into the first, and its goroutine into the second. */
    REGISTER_M = 4,
    REGISTER_GOROUTINE = 6,
    PROLOGUE_INSTRUCTIONS = 32,
};

/* 0 if it cannot be read. */
static uint64_t read_word(const struct goroutine *g, uint64_t address)
{
    uint64_t word;
    const size_t size = SYSTEM_ASK(g->collector->system, read_memory, g->capture->thread->tid,
                                   address, &word, sizeof word);
    return size == sizeof word ? word : 0;
}

/* Where `m` points at its goroutine differs between releases, so the code is asked. 0 if unknown.
 */
static int32_t offset_of_goroutine(const struct goroutine *g, uint64_t systemstack)
{
    uint32_t code[PROLOGUE_INSTRUCTIONS] = {0};
    facts_read(g->facts, systemstack, (uint8_t *)code, sizeof code);
    for (size_t i = 0; i < PROLOGUE_INSTRUCTIONS; i++) {
        const struct instruction instruction = decode((const uint8_t *)&code[i], sizeof *code);
        const struct move *move = instruction.moves;
        if (instruction.move_count == 1 && move->kind == MOVE_LOAD &&
            move->subject == REGISTER_GOROUTINE && move->base == REGISTER_M)
            return move->offset;
    }
    return 0;
}

static bool locate_from_systemstack(struct goroutine *g, uint64_t systemstack)
{
    const int32_t offset = offset_of_goroutine(g, systemstack);
    const uint64_t m = offset ? read_word(g, g->capture->registers[REGISTER_G] + G_M) : 0;
    const uint64_t current = m ? read_word(g, m + offset) : 0;
    g->kind = SWITCH_SYSTEMSTACK;
    g->sp = current ? read_word(g, current + G_SAVED_SP) : 0;
    return g->sp;
}

/* asmcgocall() pushes the goroutine, and how much of its stack is in use. */
static bool locate_from_cgo(struct goroutine *g)
{
    uint64_t current;
    if (!stack_read(&g->capture->stack, g->switcher.sp, &current) || !current ||
        !stack_read(&g->capture->stack, g->switcher.sp + 8, &g->position))
        return false;
    g->kind = SWITCH_CGO;
    g->sp = read_word(g, current + G_SAVED_SP);
    return g->sp && g->sp + g->position == read_word(g, current + G_STACK_TOP);
}

/* These leave the frame pointer at their own record, which is a word below their frame. */
static bool locate_from_vdso(struct goroutine *g)
{
    g->kind = SWITCH_VDSO;
    g->sp = g->position = g->switcher.fp + 8;
    return g->switcher.fp;
}

/* A symbol may have a suffix that names its calling convention. */
static bool is_named(struct code_function function, const char *name)
{
    const size_t length = strlen(name);
    return !strncmp(function.name, name, length) &&
           (!function.name[length] || !strcmp(function.name + length, ".abi0"));
}

bool goroutine_locate(struct goroutine *g)
{
    struct code_source *source = g->facts->explorer.source;
    const struct code_function function = source->describe(source, g->switcher.pc - 1);
    if (is_named(function, "runtime.systemstack"))
        return locate_from_systemstack(g, function.start);
    if (is_named(function, "runtime.asmcgocall"))
        return locate_from_cgo(g);
    if (is_named(function, "runtime.nanotime1") || is_named(function, "runtime.walltime"))
        return locate_from_vdso(g);
    return false;
}

/* The first argument is a C function, or a closure whose first word is its function. */
static bool calls_the_same(const struct goroutine *g, const struct stack_copy *stack,
                           uint64_t frame_end)
{
    uint64_t function;
    if (!stack_read(stack, frame_end + 8, &function))
        return false;
    if (g->kind == SWITCH_SYSTEMSTACK && !stack_read(stack, function, &function))
        function = read_word(g, function);
    const enum link least = g->kind == SWITCH_CGO ? LINK_POSSIBLE : LINK_DIRECT;
    return facts_link_by_target(g->facts, function, g->callee) >= least;
}

bool goroutine_find_caller(const struct goroutine *g, const struct stack_copy *stack,
                           uint64_t *registers)
{
    struct code_space *space = frames_space(&g->collector->frames, g->capture->thread->process);
    struct site site;
    uint64_t return_address;
    if (!space->find(space, g->switcher.pc - 1, &site) ||
        !stack_read(stack, g->sp, &return_address) ||
        facts_link(g->facts, return_address, g->switcher.pc - 1) != LINK_DIRECT)
        return false;

    registers[REGISTER_PC] = return_address - 1; /* in the call, as for any other caller */
    registers[REGISTER_SP] = g->sp + site.rule.frame_size;
    return g->kind == SWITCH_VDSO || calls_the_same(g, stack, registers[REGISTER_SP]);
}
