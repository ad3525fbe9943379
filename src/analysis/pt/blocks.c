#include "analysis/pt/blocks.h"

#include "base/error.h"

enum {
    BLOCK_MAX = 128,
    PROBE_ADDRESS = 19,
};

/* libipt reads instructions only along a trace, so this is one: it starts at an address, in 64-bit
 * mode, and takes one branch. */
static const uint8_t probe[] = {
    0x02, 0x82, 0x02, 0x82, 0x02, 0x82, 0x02, 0x82,    /* PSB */
    0x02, 0x82, 0x02, 0x82, 0x02, 0x82, 0x02, 0x82,    /* */
    0x99, 0x01,                                        /* MODE.Exec */
    0xdd, 0,    0,    0,    0,    0,    0,    0,    0, /* FUP */
    0x02, 0x23,                                        /* PSBEND */
    0x06,                                              /* TNT */
};
_Static_assert(sizeof probe == sizeof((struct blocks *)0)->probe, "it is copied there");

static int read_code(uint8_t *out, size_t size, const struct pt_asid *space, uint64_t address,
                     void *kernel)
{
    (void)space;
    const uint8_t *bytes = NULL;
    while (size && !(bytes = kernel_image_bytes(kernel, address, size)))
        size--;
    if (!bytes)
        return -pte_nomap;
    memcpy(out, bytes, size);
    return (int)size;
}

int blocks_open(struct blocks *b, const struct kernel_image *kernel)
{
    b->kernel = kernel;
    memcpy(b->probe, probe, sizeof probe);
    struct pt_config config = {sizeof config, b->probe, .end = b->probe + sizeof probe};
    if (!(b->decoder = pt_insn_alloc_decoder(&config)))
        return fail_memory();
    pt_image_set_callback(pt_insn_get_image(b->decoder), read_code, (void *)kernel);
    return 0;
}

void blocks_close(struct blocks *b)
{
    for (size_t i = 0; i < b->by_address.size; i++)
        free((void *)b->by_address.slots[i].value);
    map_free(&b->by_address);
    pt_insn_free_decoder(b->decoder);
}

static void seek(struct blocks *b, uint64_t address)
{
    struct pt_event event;
    memcpy(b->probe + PROBE_ADDRESS, &address, sizeof address);
    int status = pt_insn_sync_set(b->decoder, 0);
    while (status >= 0 && status & pts_event_pending)
        status = pt_insn_event(b->decoder, &event, sizeof event);
}

/* The decoder has followed the branch if the probe's trace was enough for it. */
static void end_with_branch(struct blocks *b, struct block *block, const struct pt_insn *branch,
                            bool followed)
{
    enum pt_insn_class kind = branch->iclass;
    struct pt_insn target = {0};
    block->kind = kind;
    block->exit = kind == ptic_cond_jump                                 ? EXIT_CONDITIONAL
                  : followed && (kind == ptic_call || kind == ptic_jump) ? EXIT_DIRECT
                                                                         : EXIT_INDIRECT;
    block->transfer = kind == ptic_call         ? TRANSFER_CALL
                      : kind == ptic_return     ? TRANSFER_RETURN
                      : kind == ptic_far_return ? TRANSFER_FAR_RETURN
                                                : TRANSFER_JUMP;
    if (block->exit != EXIT_INDIRECT) {
        pt_insn_next(b->decoder, &target, sizeof target); /* gives the address even if it fails */
        block->successors[1] = target.ip;
    }
}

static void fill(struct blocks *b, struct block *block, uint8_t sizes[BLOCK_MAX])
{
    uint64_t address = block->address;
    seek(b, address);
    while (block->count < BLOCK_MAX && address - block->function.start < block->function.size) {
        struct pt_insn insn = {0};
        int status = pt_insn_next(b->decoder, &insn, sizeof insn);
        if (insn.iclass == ptic_error) {
            block->error = status < 0 ? status : -pte_bad_insn;
            block->exit = block->count ? EXIT_DIRECT : EXIT_NONE;
            return;
        }
        address += sizes[block->count++] = insn.size;
        block->successors[0] = block->successors[1] = address;
        if (insn.iclass != ptic_other && insn.iclass != ptic_ptwrite) {
            end_with_branch(b, block, &insn, status >= 0);
            return;
        }
    }
}

struct block *blocks_read(struct blocks *b, uint64_t address)
{
    static struct block no_memory = {.exit = EXIT_NONE, .error = -pte_nomem, .function.name = ""};
    uint8_t sizes[BLOCK_MAX];
    struct block read = {.address = address,
                         .function = tree_function(&b->kernel->symbols.table, address)};
    fill(b, &read, sizes);

    struct block *block = malloc(sizeof read + read.count);
    if (!block || map_put(&b->by_address, address, (uintptr_t)block)) {
        free(block);
        return &no_memory;
    }
    *block = read;
    memcpy(block->sizes, sizes, read.count);
    return block;
}
