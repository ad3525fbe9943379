/* Any registers and stack, in the code of the C library and its loader. The walk that fills the
 * cache, the fast one and the one that notes places must agree. */
#include <link.h>

#include "fuzz/collecting.h"
#include "unwind/instructions.h"

enum {
    REGISTERS = 'r',
    WORDS = 'w', /* of the stack */
    WALK = 'u',
    LIBRARIES_MAX = 2,
    LIBRARY_SPACE = 16 << 20,
};

static struct library {
    char path[16];
    struct stat identity;
    struct module *module;
} libraries[LIBRARIES_MAX];

static uint64_t base_of(const struct library *library)
{
    return (library - libraries + 1) * LIBRARY_SPACE;
}

static int add_library(struct dl_phdr_info *info, size_t size, void *count)
{
    (void)size;
    if (!strstr(info->dlpi_name, "/libc.so") && !strstr(info->dlpi_name, "/ld-linux"))
        return 0;
    struct library *library = &libraries[(*(size_t *)count)++];
    struct elf_file file;
    snprintf(library->path, sizeof library->path, "/library-%d", (int)(library - libraries));
    CHECK(!symlink(info->dlpi_name, library->path + 1) && !stat(library->path, &library->identity));
    CHECK(elf_file_open(&file, library->path));
    CHECK(library->module = module_load(&file, library->path, "", NULL));
    return 0;
}

static void set_up(void)
{
    size_t count = 0;
    dl_iterate_phdr(add_library, &count);
    CHECK_EQ(count, LIBRARIES_MAX);
}

static void check_same(const struct unwound *a, const struct unwound *b)
{
    CHECK_EQ(a->count, b->count);
    CHECK_EQ(a->complete, b->complete);
    CHECK(!memcmp(a->frames, b->frames, a->count * sizeof *a->frames));
}

/* Returns whether it began in known code. */
static bool walk(struct collecting *c, uint64_t *registers, const uint8_t *words, size_t size)
{
    static struct unwound cold, warm;
    struct collector *k = c->collector;
    scoped_free uint8_t *exact = malloc(size ?: 1);
    struct stack_copy stack = {registers[REGISTER_SP] = STACK, memcpy(exact, words, size), size};
    struct code_space *space = frames_space(&k->frames, c->process);
    unwind(&k->cache, space, registers, &stack, &cold);
    unwind(&k->cache, space, registers, &stack, &warm);
    unwind_with_places(&k->cache, space, registers, &stack, &k->unwound, k->places);
    CHECK(cold.count >= 1 && cold.count <= UNWIND_FRAMES_MAX);

    /* The fast walk adds the copy's address to SP, so where that could wrap it may go further. */
    bool wild = false;
    for (size_t i = 0; i < k->unwound.count; i++)
        wild |= k->places[i].sp >> 63;
    if (!wild) {
        check_same(&cold, &k->unwound);
        check_same(&warm, &k->unwound);
    }
    collector_sample(
        k, &(struct capture){tasks_thread(&k->tasks, c->process, PID), 1, registers, stack});
    if (size >= CALL_BYTES)
        instructions_call(exact + size - CALL_BYTES);
    instructions_prologue(exact, size);
    return cold.frames[0] != space->unknown_frame;
}

static bool run(struct cursor input)
{
    static uint8_t words[INPUT_MAX];
    uint64_t registers[REGISTER_COUNT] = {0};
    struct collecting c = collecting_begin();
    for (const struct library *l = libraries; l < libraries + LIBRARIES_MAX; l++)
        OK(code_map_add(
            &c.process->code,
            &(struct code){base_of(l), base_of(l) + LIBRARY_SPACE, 0, l->path, l->identity.st_ino},
            0));
    size_t size = 0;
    bool known = false;
    for (struct part p; next_part(&input, &p);)
        if (p.tag == REGISTERS)
            take_padded(&p.bytes, registers, sizeof registers);
        else if (p.tag == WORDS && cursor_left(&p.bytes) <= sizeof words - size)
            size += take_padded(&p.bytes, words + size, cursor_left(&p.bytes));
        else if (p.tag == WALK)
            known = walk(&c, registers, words, size);
    collecting_end(&c);
    return known;
}

/* Finds an address for each kind of rule that the library has. */
static void find_kinds(const struct library *library, uint64_t addresses[RULE_NONE + 1])
{
    static const int offsets[] = {1, 16, -2};
    const struct cfi *cfi = &library->module->cfi;
    for (size_t i = 0; i < cfi->index_count; i++)
        for (size_t j = 0; j < COUNT_OF(offsets); j++) {
            uint64_t address = cfi->index_base + cfi->index[i].start + offsets[j];
            struct rule rule = module_describe(library->module, address).rule;
            if (!addresses[rule.kind] && rule.frame_size < 128 &&
                module_address(library->module, address, &(uint64_t){0}))
                addresses[rule.kind] = base_of(library) + address;
        }
}

/* Words of the stack are in turn addresses further up and return addresses. */
static void sow_walk(uint64_t address, const uint64_t callers[RULE_NONE + 1])
{
    uint64_t registers[REGISTER_COUNT];
    for (int i = 0; i < REGISTER_COUNT; i++)
        registers[i] = STACK + 128;
    registers[REGISTER_RETURN] = callers[RULE_SP] + 1;
    registers[REGISTER_PC] = address;
    seed_part(REGISTERS, registers, sizeof registers);
    for (uint64_t i = 0; i < 32; i++) {
        uint64_t caller = (callers[i % (RULE_NONE + 1)] ?: callers[RULE_SP]) + 1;
        seed_part(WORDS, (uint64_t[]){i ? STACK + 16 * i + 32 : caller, caller}, 16);
    }
    seed_text(WALK, "");
    seed_end();
}

static void sow(void)
{
    for (const struct library *l = libraries; l < libraries + LIBRARIES_MAX; l++) {
        uint64_t addresses[RULE_NONE + 1] = {0};
        find_kinds(l, addresses);
        for (int kind = 0; kind <= RULE_NONE; kind++)
            if (addresses[kind])
                sow_walk(addresses[kind], addresses);
    }
}

const struct fuzz_target fuzz_target = {set_up, sow, run, 1000};
