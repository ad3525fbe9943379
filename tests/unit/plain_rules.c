/* The shortcut through .eh_frame gives the rules that libdw does, all over this program's files. */
#include <link.h>

#include "support/check.h"
#include "symbols/elf_file.h"
#include "unwind/cfi.h"

enum {
    ADDRESSES_PER_FUNCTION = 12
};

static uint64_t seed = 3, asked, plain;

static void check_function(const struct cfi *cfi, size_t index)
{
    struct cfi by_libdw = *cfi;
    by_libdw.eh_frame = (struct eh_frame){0};
    const uint64_t start = cfi->index_base + cfi->index[index].start;
    const uint64_t size = cfi->index[index + 1].start - cfi->index[index].start;
    for (int i = 0; size && i < ADDRESSES_PER_FUNCTION; i++) {
        /* Most rules change in the prologue. */
        uint64_t address = start + check_random(&seed) % (i % 2 && size > 24 ? 24 : size);
        struct rule found = cfi_rule(cfi, address), wanted = cfi_rule(&by_libdw, address);
        CHECK_EQ(found.kind, wanted.kind);
        CHECK_EQ(found.frame_size, wanted.frame_size);
        CHECK_EQ(found.return_at, wanted.return_at);
        CHECK_EQ(found.fp_at, wanted.fp_at);
        asked += wanted.kind != RULE_NONE;
        plain +=
            plain_rule(&cfi->eh_frame, cfi->index_base + cfi->index[index].fde, address, &found);
    }
}

static int check_file(struct dl_phdr_info *info, size_t size, void *unused)
{
    (void)size, (void)unused;
    struct elf_file file;
    struct cfi cfi;
    if (!elf_file_open(&file, *info->dlpi_name ? info->dlpi_name : "/proc/self/exe"))
        return 0; /* the vDSO */
    CHECK_EQ(cfi_open(&cfi, file.elf), 0);
    for (size_t i = 0; i + 1 < cfi.index_count; i++)
        check_function(&cfi, i);
    cfi_close(&cfi);
    elf_file_close(&file);
    return 0;
}

int main(void)
{
    dl_iterate_phdr(check_file, NULL);
    CHECK(asked > 10000 && plain > asked / 2);
    return 0;
}
