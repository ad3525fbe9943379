/* The frame provider for Go. Names and unwind rules come from the table by which Go's runtime walks
 * its own stacks. Unlike DWARF, that table survives stripping, and says which functions switch
 * between a goroutine's stack and its thread's.
 *
 * The table is read as Go 1.18 and later write it, and older programs are unwound by frame
 * pointers. A goroutine moves to its thread's own stack for the garbage collector, a cgo call or
 * the vDSO. The scheduler's stacks start at runtime.mcall or runtime.morestack, since it runs for
 * no goroutine. On x86-64, before Go 1.21, the direct caller of runtime.systemstack is inferred,
 * and is [unknown] if it was itself called through a pointer. */
#include "collect/provider.h"
#include "symbols/go_table.h"

/* A program from before Go 1.18 gets an empty table, which keeps its .debug_frame out of use too.
 */
static int open_table(struct elf_file *file, void **table, size_t *bytes)
{
    struct go_table go;
    int err = go_table_open(&go, file);
    if (err || (!go.size && !elf_file_section(file, ".gopclntab", NULL)))
        return err;
    if (!(*table = malloc(sizeof go)))
        return fail_memory();
    memcpy(*table, &go, sizeof go);
    *bytes = go.size;
    return 0;
}

static bool is_named(const struct go_function *function, const char *name)
{
    return strcmp(function->name, name) == 0;
}

static struct rule rule_of(const struct go_function *f)
{
    const int32_t used = f->stack_used;
    /* These enter the scheduler, which runs on behalf of no goroutine. */
    if (f->is_root || is_named(f, "runtime.mcall") || is_named(f, "runtime.morestack"))
        return (struct rule){.kind = RULE_ROOT};

    /* The other stack is not in the copy. The kernel's chain of frame pointers may lead to it, but
     * arm64's kernel ends that chain at the first record with a lower address than the last. */
    if (HAS_LINK_REGISTER && f->switches_stacks)
        return (struct rule){used, 0, 0, used ? RULE_SWITCH : RULE_UNKNOWABLE};
    if (HAS_LINK_REGISTER && used)
        return (struct rule){used, 0, 0, RULE_SP, FP_AT_OWN_RECORD};
    if (HAS_LINK_REGISTER)
        return (struct rule){.kind = RULE_LINK};

    /* Before Go 1.21 these two had no frames, but left the frame pointer alone. */
    bool keeps_fp = is_named(f, "runtime.systemstack") || is_named(f, "runtime.asmcgocall");
    if (f->switches_stacks && !used && !keeps_fp)
        return (struct rule){.kind = RULE_UNKNOWABLE};
    return (struct rule){used + 8, used, used ? -16 : 0, f->switches_stacks ? RULE_SWITCH : RULE_SP,
                         used ? FP_AT_OWN_RECORD : FP_AT_CALLERS_RECORD};
}

static bool describe(const void *table, uint64_t address, struct place *place)
{
    struct go_function function;
    if (!go_table_find(table, address, &function))
        return false;
    *place = (struct place){address, function.start, function.name, .rule = rule_of(&function)};
    return true;
}

const struct provider_ops go_provider = {
    .open_table = open_table,
    .describe = describe,
};
