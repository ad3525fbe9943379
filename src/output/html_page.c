#include "output/html_page.h"

#include <libdeflate.h>

#include "base/error.h"
#include "base/scope.h"

enum {
    NUMBER_BYTES_MAX = 10,
    COMPRESSION_LEVEL = 3,
};

/* The page before and after the data, from viewer/bundle.py. */
extern const char viewer_head[], viewer_tail[];

void html_put_number(struct html_bytes *to, uint64_t number)
{
    if ((to->error = to->error ?: vec_reserve(&to->bytes, to->bytes.count + NUMBER_BYTES_MAX)))
        return;
    for (; number >= 0x80; number >>= 7)
        to->bytes.at[to->bytes.count++] = number | 0x80;
    to->bytes.at[to->bytes.count++] = number;
}

void html_put_line(struct html_bytes *to, const char *text)
{
    size_t length = strlen(text);
    if ((to->error = to->error ?: vec_reserve(&to->bytes, to->bytes.count + length + 1)))
        return;
    *(char *)mempcpy(to->bytes.at + to->bytes.count, text, length) = '\n';
    to->bytes.count += length + 1;
}

void html_bytes_free(struct html_bytes *bytes)
{
    vec_free(&bytes->bytes);
}

/* With no "<" in it, nothing in the data can end its script element or open a comment. */
static int write_inert(const char *text, size_t size, void *out)
{
    for (size_t i = 0; i < size; i++)
        if (text[i] == '<')
            fputs_unlocked("\\u003c", out);
        else
            fputc_unlocked(text[i], out);
    return 0;
}

static void write_base64(const uint8_t *bytes, size_t size, FILE *out)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < size; at += 3) {
        uint32_t group = 0;
        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (at + i < size ? bytes[at + i] : 0);
        for (size_t i = 0; i < 4; i++)
            fputc_unlocked(at + i <= size ? digits[group >> (18 - 6 * i) & 63] : '=', out);
    }
}

static int write_packed(const char *id, const struct html_bytes *plain, FILE *out)
{
    struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(COMPRESSION_LEVEL);
    size_t size = libdeflate_zlib_compress_bound(NULL, plain->bytes.count);
    scoped_free uint8_t *packed = compressor && !plain->error ? malloc(size) : NULL;
    if (packed)
        size = libdeflate_zlib_compress(compressor, plain->bytes.at ?: (const uint8_t *)"",
                                        plain->bytes.count, packed, size);
    libdeflate_free_compressor(compressor);
    if (!packed)
        return fail_memory();
    fprintf(out, "<script id=\"%s\" type=\"text/plain\">", id);
    write_base64(packed, size, out);
    fputs("</script>\n", out);
    return 0;
}

int html_write_page(const json_t *description, const struct html_bytes *numbers,
                    const struct html_bytes *texts, FILE *out)
{
    fputs(viewer_head, out);
    fputs("<script id=\"data\" type=\"application/json\">", out);
    if (!description || json_dump_callback(description, write_inert, out, JSON_COMPACT))
        return fail_memory();
    fputs("</script>\n", out);
    int err = write_packed("numbers", numbers, out) ?: write_packed("texts", texts, out);
    fputs(viewer_tail, out);
    return err;
}
