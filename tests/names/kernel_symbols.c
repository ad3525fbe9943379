/* Functions that are asked for one at a time are those of /proc/kallsyms. */
#include "base/scope.h"
#include "support/check.h"
#include "symbols/kernel.h"

/* Of several names for one address, the kernel may prefer another than we do. */
static bool is_listed(const char *listing, const struct symbol *symbol)
{
    char address[32], name[KERNEL_ANSWER_SIZE];
    snprintf(address, sizeof address, "%016llx ", (unsigned long long)symbol->start);
    for (const char *at = listing; (at = strstr(at, address)); at++)
        if (sscanf(at, "%*s %*c %600s", name) == 1 && !strcmp(name, symbol->name))
            return true;
    return false;
}

int main(void)
{
    scoped(kernel_symbols_free) struct kernel_symbols asked = {0}, all = {0};
    scoped(kernel_query_close) struct kernel_query query = {0};
    CHECK_EQ(kernel_symbols_read(&asked), 0);
    CHECK(!kernel_symbols_find(&asked, 4096));
    CHECK_EQ(asked.query.is_open, asked.text_start && kernel_query_open(&query));

    scoped_file FILE *file = fopen("/proc/kallsyms", "r");
    scoped_free char *listing = NULL;
    CHECK(file && getdelim(&listing, &(size_t){0}, '\0', file) > 0);
    scoped_file FILE *copy = fmemopen(listing, strlen(listing), "r");
    CHECK_EQ(kernel_symbols_parse(&all, copy), 0);
    CHECK_EQ(asked.text_start, all.text_start);
    if (!all.text_start)
        return 0; /* they are hidden from this user */

    /* Modules and BPF programs, which may come and go, lie after the end of the kernel's text. */
    const char *end_line = strstr(listing, " _etext\n");
    CHECK(end_line);
    uint64_t end = strtoull(end_line - strlen("0123456789abcdef T"), NULL, 16), seed = 1;
    for (int i = 0; i < 2000; i++) {
        const struct symbol *wanted =
            &all.table.symbols.at[check_random(&seed) % all.table.symbols.count];
        if (wanted->start < all.text_start || wanted->start >= end)
            continue;
        for (int again = 0; again < 2; again++) {
            const struct symbol *found = kernel_symbols_find(&asked, wanted->start);
            CHECK(found && found->start == wanted->start);
            CHECK(!strcmp(found->name, wanted->name) || is_listed(listing, found));
            uint64_t last = found->start + found->size - 1;
            CHECK(kernel_symbols_find(&asked, last)->start == wanted->start);
        }
    }
    for (size_t i = 1; i < asked.table.symbols.count; i++) {
        const struct symbol *before = &asked.table.symbols.at[i - 1];
        CHECK(before->start + before->size <= before[1].start);
    }
    return 0;
}
