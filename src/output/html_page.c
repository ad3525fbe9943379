#include "output/html_page.h"

#include <libdeflate.h>
#include <string.h>

#include "analysis/short_name.h"
#include "base/error.h"
#include "base/memory_stream.h"
#include "base/scope.h"

enum {
    COMPRESSION_LEVEL = 3
};

/* The page before and after the data, from viewer/bundle.py. */
extern const char viewer_head[], viewer_tail[];

int html_page_start(struct html_page *page, FILE *out)
{
    for (int i = 0; i < HTML_BLOCKS; i++) {
        page->blocks[i].out = memory_stream_open(&page->blocks[i].bytes, &page->blocks[i].size);
        if (!page->blocks[i].out)
            return fail_memory();
    }
    page->out = out;
    fputs(viewer_head, out);
    fputs("<script id=\"data\" type=\"application/json\">", out);
    json_start(&page->description, out, JSON_STYLE_IN_HTML);
    json_open_object(&page->description, NULL);
    return 0;
}

void html_page_free(struct html_page *page)
{
    for (int i = 0; i < HTML_BLOCKS; i++) {
        if (page->blocks[i].out)
            fclose(page->blocks[i].out);
        free(page->blocks[i].bytes);
    }
}

/* Seven bits to a byte, the lowest first. The eighth says that more follow. */
void html_put_number(struct html_page *page, uint64_t number)
{
    FILE *out = page->blocks[BLOCK_NUMBERS].out;
    for (; number >= 0x80; number >>= 7)
        fputc_unlocked((int)(number & 0x7f) | 0x80, out);
    fputc_unlocked((int)number, out);
}

void html_put_function(struct html_page *page, const char *name, const char *module, bool inlined)
{
    struct json_writer *j = &page->description;
    char room[SHORT_NAME_MAX];
    json_open_array(j, NULL);
    json_put_string(j, NULL, name);
    json_put_string(j, NULL, module);
    json_put_bool(j, NULL, inlined);
    /* Only a name with template arguments has shorter forms. */
    if (strchr(name, '<')) {
        const char *shorter = short_name(name, room);
        json_put_string(j, NULL, shorter == name ? NULL : shorter);
        json_put_string(j, NULL, bare_name(name, room));
    }
    json_close(j);
}

void html_put_measure(struct html_page *page, const struct measure *measure)
{
    struct json_writer *j = &page->description;
    json_open_object(j, NULL);
    json_put_string(j, "name", measure->name);
    /* A plain count is of whatever the measure is named for, such as page faults. */
    json_put_string(j, "unit", strcmp(measure->unit, "count") ? measure->unit : measure->name);
    json_put_unsigned(j, "id", measure->id);
    json_open_array(j, "includes");
    for (unsigned id = 0; id < MEASURES_MAX; id++)
        if (measure_includes(measure, id))
            json_put_unsigned(j, NULL, id);
    json_close(j);
    json_close(j);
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

static int write_block(const char *id, const char *bytes, size_t size, FILE *out)
{
    size_t room = libdeflate_zlib_compress_bound(NULL, size);
    scoped_free uint8_t *packed = malloc(room);
    if (!packed)
        return fail_memory();
    struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(COMPRESSION_LEVEL);
    if (!compressor)
        return fail_memory();
    size_t packed_size = libdeflate_zlib_compress(compressor, bytes ?: "", size, packed, room);
    libdeflate_free_compressor(compressor);

    fprintf(out, "<script id=\"%s\" type=\"text/plain\">", id);
    write_base64(packed, packed_size, out);
    fputs("</script>\n", out);
    return 0;
}

int html_page_finish(struct html_page *page)
{
    static const char *const ids[HTML_BLOCKS] = {"numbers", "texts", "breakdowns"};
    json_close(&page->description);
    json_finish(&page->description);
    fputs("</script>\n", page->out);
    for (int i = 0; i < HTML_BLOCKS; i++) {
        if (fflush(page->blocks[i].out) || ferror(page->blocks[i].out))
            return fail_memory();
        int err = write_block(ids[i], page->blocks[i].bytes, page->blocks[i].size, page->out);
        if (err)
            return err;
    }
    fputs(viewer_tail, page->out);
    return 0;
}
