#include "symbols/symtab.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/search.h"

enum {
    SOURCES_MAX = (1 << 24) - 1,
    VERSION_HIDDEN = 0x8000, /* in .gnu.version: kept only for programs linked long ago */
};

/* The bytes from a symbol to the end of its section, if that is code. */
static uint64_t room_after(const struct elf_file *file, const GElf_Sym *symbol)
{
    GElf_Shdr section;
    if (!gelf_getshdr(elf_getscn(file->elf, symbol->st_shndx), &section) ||
        !(section.sh_flags & SHF_EXECINSTR) ||
        symbol->st_value - section.sh_addr >= section.sh_size)
        return 0;
    return section.sh_addr + section.sh_size - symbol->st_value;
}

static bool is_code(const struct elf_file *file, const GElf_Sym *symbol)
{
    int type = GELF_ST_TYPE(symbol->st_info);
    if (symbol->st_shndx == SHN_UNDEF)
        return false;
    return type == STT_NOTYPE ? room_after(file, symbol) > 0
                              : type == STT_FUNC || type == STT_GNU_IFUNC;
}

static enum symbol_extent extent_of(const GElf_Sym *symbol, const char *name)
{
    if (symbol->st_size)
        return EXTENT_STATED;
    if (symbol->st_info != GELF_ST_INFO(STB_LOCAL, STT_NOTYPE))
        return EXTENT_OPEN;
    /* NASM and Yasm call a label `function.label`, or in a macro `..@12.label`. */
    return strchr(name, '.') ? EXTENT_STATED : EXTENT_DOUBTFUL;
}

/* The name that a programmer would know: malloc before __libc_malloc, free before cfree. */
static uint32_t rank(const GElf_Sym *symbol, const char *name)
{
    bool is_label = !symbol->st_size && extent_of(symbol, name) == EXTENT_STATED;
    return is_label << 4 | (symbol->st_size == 0) << 3 | (name[0] == '_') << 2 |
           (GELF_ST_BIND(symbol->st_info) == STB_LOCAL) << 1 | (name[0] == '_' && name[1] == '_');
}

/* Nothing in a file says that functions were folded. But in C, a second name that is given on
 * purpose is nearly always weak, reserved, versioned or made up by the compiler. */
static bool may_be_folded(const GElf_Sym *symbol, const char *name)
{
    if (!symbol->st_size || GELF_ST_TYPE(symbol->st_info) != STT_FUNC || strpbrk(name, "@ "))
        return false;
    if (name[0] == '_')
        return name[1] == 'Z' || name[1] == 'R';
    return GELF_ST_BIND(symbol->st_info) != STB_WEAK && !strstr(name, ".localalias");
}

static struct symbol describe(const struct elf_file *file, const GElf_Sym *entry, const char *name,
                              bool lists_all)
{
    struct symbol symbol = {entry->st_value, entry->st_size, rank(entry, name),
                            .may_be_folded = may_be_folded(entry, name), .name = name};
    /* Where functions may be missing from the table, the next symbol is not the next function. */
    if (lists_all)
        symbol.extent = extent_of(entry, name);
    if (symbol.extent != EXTENT_STATED) {
        uint64_t room = room_after(file, entry);
        symbol.size = room < UINT32_MAX ? room : UINT32_MAX;
    }
    return symbol;
}

int symtab_add_file(struct symtab *table, const struct elf_file *file)
{
    int err = 0, shortage = 0;
    GElf_Shdr header;
    Elf_Scn *full = elf_file_section(file, ".symtab", &header);
    Elf_Scn *section = full ?: elf_file_section(file, ".dynsym", &header);
    Elf_Data *data = try_lookup(&shortage, elf_getdata(section, NULL));
    Elf_Data *versions = full ? NULL : elf_file_data(file, ".gnu.version", &shortage);

    size_t source = 0;
    GElf_Sym entry;
    for (int i = 0; !err && data && gelf_getsym(data, i, &entry); i++) {
        bool is_source = GELF_ST_TYPE(entry.st_info) == STT_FILE;
        if (!is_source && (!is_code(file, &entry) || entry.st_size > UINT32_MAX))
            continue;
        const char *name =
            try_lookup(&shortage, elf_strptr(file->elf, header.sh_link, entry.st_name)) ?: "";
        /* A source file's local symbols follow its name. */
        if (is_source) {
            source = *name && table->sources.count < SOURCES_MAX ? table->sources.count + 1 : 0;
            err = source ? vec_push(&table->sources, basename(name)) : 0;
            continue;
        }
        /* arm64 marks code and data with $x and $d. */
        if (!*name || *name == '$' || !strncmp(name, ".L", 2))
            continue;

        GElf_Versym version;
        struct symbol symbol = describe(file, &entry, name, full);
        if (GELF_ST_BIND(entry.st_info) == STB_LOCAL)
            symbol.source = source;
        if (versions && gelf_getversym(versions, i, &version) && version & VERSION_HIDDEN)
            symbol.may_be_folded = false;
        err = vec_push(&table->symbols, symbol);
    }
    return err ?: fail_reading(shortage, "a symbol table");
}

/* Of two names for one address: the lower rank, then the shorter without its version. */
static bool is_better(const struct symbol *a, const struct symbol *b)
{
    if (a->rank != b->rank)
        return a->rank < b->rank;
    size_t a_length = strcspn(a->name, "@"), b_length = strcspn(b->name, "@");
    if (a_length != b_length)
        return a_length < b_length;
    return strcmp(a->name, b->name) < 0;
}

/* An in-place radix sort. The rings of samples fill while the collector does this, and on a large
 * program they would overflow before qsort() was done. */
static void sort_by_start(struct symbol *at, size_t count)
{
    uint64_t differing = 0;
    bool is_sorted = true;
    for (size_t i = 1; i < count; i++) {
        differing |= at[i].start ^ at[0].start;
        is_sorted &= at[i - 1].start <= at[i].start;
    }
    if (is_sorted)
        return;

    int bits = count < 16 ? 2 : count < 256 ? 5 : 8, top = 64 - __builtin_clzll(differing);
    int shift = top > bits ? top - bits : 0;
    uint32_t buckets = 1U << bits, next[256], end[256];
    memset(end, 0, buckets * sizeof *end);
    for (size_t i = 0; i < count; i++)
        end[at[i].start >> shift & (buckets - 1)]++;
    for (uint32_t b = 0, sum = 0; b < buckets; b++) {
        next[b] = sum;
        end[b] = sum += end[b];
    }

    for (uint32_t b = 0, first = 0; b < buckets; first = end[b++]) {
        while (next[b] < end[b]) {
            struct symbol *here = &at[next[b]], moving = *here;
            struct symbol *home = &at[next[moving.start >> shift & (buckets - 1)]++];
            *here = *home;
            *home = moving;
        }
        sort_by_start(at + first, end[b] - first);
    }
}

/* Whether `other`, at the same address, is a function of its own. A C library gives many functions
 * a second name for large files, as glob64 for glob. */
static bool was_folded_into(const struct symbol *other, const struct symbol *best)
{
    size_t length = strlen(best->name);
    if (!other->may_be_folded || other->size != best->size)
        return false;
    if (strncmp(other->name, best->name, length) != 0)
        return true;
    return other->name[length] && strcmp(other->name + length, "64") != 0;
}

/* Of the symbols at one address, keep the best, and before it those that were folded into it. */
static void drop_aliases(struct symtab *table)
{
    struct symbol *at = table->symbols.at;
    size_t kept = 0, count = table->symbols.count;
    for (size_t first = 0, end = 0; first < count; first = end) {
        struct symbol best = at[first];
        while (++end < count && at[end].start == best.start)
            if (is_better(&at[end], &best))
                best = at[end];
        for (size_t i = first; best.may_be_folded && i < end; i++)
            if (was_folded_into(&at[i], &best))
                at[kept++] = at[i];
        at[kept++] = best;
    }
    table->symbols.count = kept;
}

/* A function without a size ends at the next, and is a label if it lies within another. */
static void settle_extents(struct symtab *table)
{
    struct symbol *last = NULL;
    vec_each (symbol, &table->symbols) {
        if (!symbol->size)
            continue;
        bool is_within = last && symbol->start - last->start < last->size;
        if (is_within && last->extent != EXTENT_STATED) {
            last->size = symbol->start - last->start;
        } else if (is_within && symbol->extent != EXTENT_STATED) {
            symbol->size = 0;
            symbol->extent = EXTENT_STATED;
            continue;
        }
        last = symbol;
    }
}

void symtab_sort(struct symtab *table)
{
    sort_by_start(table->symbols.at, table->symbols.count);
    drop_aliases(table);
    settle_extents(table);
}

const struct symbol *symtab_find(const struct symtab *table, uint64_t address,
                                 uint64_t function_start)
{
    size_t low = count_leading(i, table->symbols.count, table->symbols.at[i].start <= address);

    /* Labels inside a function lie between its symbol and the address. */
    while (low--) {
        const struct symbol *symbol = &table->symbols.at[low];
        if (symbol->extent != EXTENT_STATED && function_start > symbol->start)
            return NULL;
        if (symbol->size)
            return address - symbol->start < symbol->size ? symbol : NULL;
        if (symbol->start == function_start)
            return symbol;
    }
    return NULL;
}

static void write_source(const struct symtab *table, size_t index, struct symbol_details *details)
{
    const char *name = table->sources.at[index];
    unsigned number = 1;
    for (size_t i = 0; i < index; i++)
        number += !strcmp(table->sources.at[i], name);
    int length = snprintf(details->source, sizeof details->source, "%.*s", NAME_MAX, name);
    if (number > 1)
        snprintf(details->source + length, sizeof details->source - length, "#%u", number);
}

void symtab_details(const struct symtab *table, const struct symbol *symbol,
                    struct symbol_details *details)
{
    *details->source = *details->aliases = '\0';
    if (!symbol)
        return;
    if (symbol->source)
        write_source(table, symbol->source - 1, details);

    char *at = details->aliases, *end = at + sizeof details->aliases - sizeof " ...";
    while (symbol > table->symbols.at && symbol[-1].start == symbol->start) {
        const char *name = (--symbol)->name;
        at = stpcpy(at, at > details->aliases ? " " : "");
        if ((ptrdiff_t)strlen(name) >= end - at) {
            strcpy(at, "...");
            return;
        }
        at = stpcpy(at, name);
    }
}

void symtab_free(struct symtab *table)
{
    vec_free(&table->symbols);
    vec_free(&table->sources);
}
