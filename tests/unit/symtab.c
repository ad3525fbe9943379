/* A symbol table finds the symbol that holds an address, and never a neighbour. */
#include "symbols/symtab.h"

#include "support/check.h"

static void check_table(uint64_t *seed, size_t count, uint64_t base, uint64_t spacing)
{
    struct symtab table = {0};
    for (size_t i = 0; i < 2 * count; i++) {
        struct symbol symbol = {base + i / 2 * spacing, 8, i % 2, .name = i % 2 ? "alias" : "name"};
        CHECK_EQ(vec_push(&table.symbols, symbol), 0);
        size_t other = check_random(seed) % (i + 1);
        table.symbols.at[i] = table.symbols.at[other];
        table.symbols.at[other] = symbol;
    }
    symtab_sort(&table);
    CHECK_EQ(table.symbols.count, count);

    for (uint64_t i = 0, start = base; i < count; i++, start += spacing) {
        const struct symbol *found = symtab_find(&table, start + check_random(seed) % 8, 0);
        CHECK(found && found->start == start && !strcmp(found->name, "name"));
        CHECK(!symtab_find(&table, start + 8, 0) && !symtab_find(&table, start - 1, 0));
    }
    symtab_free(&table);
}

int main(void)
{
    uint64_t seed = 7;
    for (int round = 0; round < 300; round++)
        check_table(&seed, check_random(&seed) % (round % 10 ? 40 : 5000),
                    1 + (check_random(&seed) >> (1 + round % 60)),
                    9 + check_random(&seed) % (1 << round % 24));
    return 0;
}
