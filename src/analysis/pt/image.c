#include "analysis/pt/image.h"

#include "base/error.h"
#include "base/scope.h"
#include "base/search.h"

static int by_address(const void *a, const void *b)
{
    return COMPARE(((const struct pt_code *)a)->address, ((const struct pt_code *)b)->address);
}

static int add_section(struct kernel_image *image, const struct pt_code *code, uint64_t from,
                       uint64_t to)
{
    struct pt_section next = {from, code->offset + (from - code->address), to - from};
    struct pt_section *last = image->sections.count ? vec_last(&image->sections) : NULL;
    if (from >= to)
        return 0;
    if (!last || last->address + last->size != from || last->offset + last->size != next.offset)
        return vec_push(&image->sections, next);
    last->size += next.size;
    return 0;
}

/* Holes are left where the code changed, so that the decoder stops there. */
static int add_text(struct kernel_image *image, const struct pt_code *code,
                    const struct pt_code *all, size_t count)
{
    uint64_t from = code->address, end = from + code->size;
    int err = 0;
    for (const struct pt_code *c = all; !err && c < all + count && c->address < end; c++)
        if (c->kind == PT_CODE_CHANGED && c->address >= from) {
            err = add_section(image, code, from, c->address);
            from = c->address + c->size;
        }
    return err ?: add_section(image, code, from, end);
}

static int load_text(struct kernel_image *image, const struct pt_index *index)
{
    size_t count = index->code.count;
    scoped_free struct pt_code *all = calloc(count + 1, sizeof *all);
    if (!all)
        return fail_memory();
    for (size_t i = 0; i < count; i++)
        all[i] = index->code.at[i];
    qsort(all, count, sizeof *all, by_address);

    int err = 0;
    for (const struct pt_code *c = all; !err && c < all + count; c++)
        if (c->kind == PT_CODE_TEXT && pt_file_holds(&image->text, c->offset, c->size, c->checksum))
            err = add_text(image, c, all, count);
        else if (c->kind == PT_CODE_TEXT)
            image->wrong_file = PT_TEXT_FILE;
    return err;
}

static int load_symbols(struct kernel_image *image, const struct pt_index *index,
                        const char *directory)
{
    scoped(pt_file_unmap) struct pt_file file;
    int err = pt_file_map(&file, directory, PT_SYMBOLS_FILE);
    size_t good = 0;
    vec_each (c, &index->code)
        if (c->kind == PT_CODE_SYMBOLS && c->offset == good &&
            pt_file_holds(&file, c->offset, c->size, c->checksum))
            good += c->size;
        else if (c->kind == PT_CODE_SYMBOLS)
            image->wrong_file = image->wrong_file ?: PT_SYMBOLS_FILE;
    if (err || !good)
        return err;

    scoped_file FILE *lines = fmemopen(file.bytes, good, "r");
    if ((err = lines ? kernel_symbols_parse(&image->symbols, lines) : fail_memory()))
        return err;
    vec_each (c, &image->symbols.names)
        if (*c && (*c <= ' ' || *c > '~' || *c == '"' || *c == '\\'))
            *c = '?';
    return 0;
}

int kernel_image_load(struct kernel_image *image, const struct pt_index *index,
                      const char *directory)
{
    int err = pt_file_map(&image->text, directory, PT_TEXT_FILE);
    err = err ?: load_text(image, index);
    return err ?: load_symbols(image, index, directory);
}

void kernel_image_free(struct kernel_image *image)
{
    pt_file_unmap(&image->text);
    vec_free(&image->sections);
    kernel_symbols_free(&image->symbols);
}

const uint8_t *kernel_image_bytes(const struct kernel_image *image, uint64_t address, size_t size)
{
    size_t low = count_leading(i, image->sections.count, image->sections.at[i].address <= address);
    const struct pt_section *s = low ? &image->sections.at[low - 1] : NULL;
    if (!s || address - s->address >= s->size || size > s->size - (address - s->address))
        return NULL;
    return image->text.bytes + s->offset + (address - s->address);
}
