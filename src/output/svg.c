/* A flame graph as a picture. It has no script, so it shows the same in a browser, a README and a
 * slide. A frame's whole name and its share are its tooltip. The root is at the top, or one deep
 * and narrow stack would push all else out of sight. */
#include <inttypes.h>
#include <string.h>
#include <unistr.h>

#include "analysis/call_tree.h"
#include "analysis/short_name.h"
#include "base/scope.h"
#include "output/formats.h"
#include "output/summary.h"

/* In pixels. */
#define NARROWEST 0.2
#define CHARACTER_WIDTH 7.25 /* of a monospaced font at 12 px */
enum {
    WIDTH = 1200,
    MARGIN = 10,
    GRAPH_WIDTH = WIDTH - 2 * MARGIN,
    ROW_HEIGHT = 16,
    BASELINE = 12,
    PADDING = 3,
    HEADING_HEIGHT = 30,
};

enum {
    LINE_CHARACTERS = 160,
    LABEL_CHARACTERS_MIN = 3,
};

struct picture {
    const struct ownperf_profile *profile;
    const struct call_tree *tree;
    bool by_process;
    double scale; /* pixels for a unit of weight */
    unsigned top; /* of the root's frame */
    FILE *out;
};

/* Write `size` bytes of printable UTF-8 as XML text. */
static void put_text(FILE *out, const char *text, size_t size)
{
    for (const uint8_t *at = (const uint8_t *)text, *end = at + size; at < end;) {
        ucs4_t c;
        int length = u8_mbtouc(&c, at, end - at);
        if (c == '<' || c == '>' || c == '&')
            fprintf(out, "&#%u;", c);
        else if (c < ' ' || (c >= 0xfffd && c <= 0xffff)) /* XML forbids the last two */
            fputs("\uFFFD", out);
        else
            fwrite(at, 1, length, out);
        at += length;
    }
}

/* The bytes in the first `count` characters. */
static size_t prefix_size(const char *text, size_t count)
{
    const uint8_t *at = (const uint8_t *)text;
    for (; *at && count; count--)
        do
            at++;
        while ((*at & 0xc0) == 0x80);
    return (const char *)at - text;
}

static void put_cut(FILE *out, const char *text, size_t count)
{
    bool fits = !text[prefix_size(text, count)];
    put_text(out, text, prefix_size(text, fits ? count : count - 1));
    fputs(fits ? "" : "…", out);
}

/* Not "%f", whose decimal point follows the program's locale. */
static void put_decimal(FILE *out, const char *before, double value, const char *after)
{
    uint64_t hundredths = (uint64_t)(value * 100 + 0.5);
    fprintf(out, "%s%" PRIu64 ".%02" PRIu64 "%s", before, hundredths / 100, hundredths % 100,
            after);
}

/* Warm colours for running and blue for waiting. A function has the same one in every picture. */
static void put_colour(FILE *out, const char *name, const struct call *call)
{
    uint32_t hash = 0;
    for (const char *c = name; *c; c++)
        hash = hash * 31 + (unsigned char)*c;
    unsigned shade = hash % 100;
    if (call->off_cpu == call->total)
        fprintf(out, "#%02x%02xf0", 130 + shade / 2, 175 + shade / 3);
    else
        fprintf(out, "#f5%02x%02x", 125 + shade, 70 + shade / 3);
}

static const char *name_of(const struct picture *picture, const struct call *call)
{
    return call->depth ? call_name(picture->profile, picture->by_process, call) : "all";
}

static double width_of(const struct picture *picture, const struct call *call)
{
    return (double)call->total * picture->scale;
}

static void put_frame(const struct picture *picture, const struct call *call,
                      uint64_t weight_before)
{
    FILE *out = picture->out;
    const char *name = name_of(picture, call);
    double x = MARGIN + (double)weight_before * picture->scale, width = width_of(picture, call);
    unsigned y = picture->top + call->depth * ROW_HEIGHT;

    fputs("<g><title>", out);
    put_text(out, name, strlen(name));
    put_decimal(out, " (", 100 * width / GRAPH_WIDTH, " %)</title>");
    put_decimal(out, "<rect x=\"", x, "\"");
    put_decimal(out, " width=\"", width, "\"");
    fprintf(out, " y=\"%u\" height=\"%d\" rx=\"2\" fill=\"", y, ROW_HEIGHT - 1);
    put_colour(out, name, call);
    fputs("\"/>", out);

    double characters = (width - 2 * PADDING) / CHARACTER_WIDTH;
    if (characters >= LABEL_CHARACTERS_MIN) {
        char room[SHORT_NAME_MAX];
        put_decimal(out, "<text x=\"", x + PADDING, "\"");
        fprintf(out, " y=\"%u\">", y + BASELINE);
        put_cut(out, short_name(name, room), (size_t)characters);
        fputs("</text>", out);
    }
    fputs("</g>\n", out);
}

static int put_frames(const struct picture *picture)
{
    /* At each depth, the weight to the left of the next frame. */
    scoped_free uint64_t *left = calloc(picture->tree->max_depth + 2, sizeof *left);
    if (!left)
        return fail_memory();
    vec_each (call, &picture->tree->calls) {
        if (width_of(picture, call) >= NARROWEST)
            put_frame(picture, call, left[call->depth]);
        left[call->depth + 1] = left[call->depth];
        left[call->depth] += call->total;
    }
    return 0;
}

/* The bytes of the next line of the summary, which breaks at a space if it is too long. */
static size_t line_size(const char *text)
{
    size_t whole = strcspn(text, "\n"), most = prefix_size(text, LINE_CHARACTERS);
    if (whole <= most)
        return whole;
    const char *space = memrchr(text, ' ', most);
    return space ? (size_t)(space - text) : most;
}

static const char *next_line(const char *text)
{
    text += line_size(text);
    return text + (*text == '\n' || *text == ' ');
}

static void put_summary(FILE *out, const char *summary)
{
    unsigned y = HEADING_HEIGHT;
    for (const char *line = summary; *line; line = next_line(line), y += ROW_HEIGHT) {
        fprintf(out, "<text x=\"%d\" y=\"%u\" fill=\"#555\">", MARGIN, y + BASELINE);
        put_text(out, line, line_size(line));
        fputs("</text>\n", out);
    }
}

static void put_heading(const struct picture *picture, unsigned height)
{
    fprintf(picture->out,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%u\" "
            "viewBox=\"0 0 %d %u\" font-family=\"monospace\" font-size=\"12\">\n"
            "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n"
            "<text x=\"%d\" y=\"%d\" font-weight=\"bold\">",
            WIDTH, height, WIDTH, height, MARGIN, MARGIN + BASELINE);
    put_cut(picture->out, summary_title(picture->profile), LINE_CHARACTERS);
    fputs("</text>\n", picture->out);
}

int export_svg(const struct ownperf_profile *p, FILE *out)
{
    scoped(call_tree_free) struct call_tree tree;
    struct picture picture = {p, &tree, p->programs.are_several, .out = out};
    /* A little less than the narrowest frame, so that rounding cannot hide one. */
    uint64_t least = (uint64_t)((double)p->kept.weight * NARROWEST / WIDTH);
    int err = call_tree_build(p, picture.by_process, least, &tree);
    if (err)
        return err;
    scoped_free char *summary = summary_text(p);
    if (!summary)
        return fail_memory();

    if (tree.calls.at[0].total)
        picture.scale = GRAPH_WIDTH / (double)tree.calls.at[0].total;
    uint32_t rows = 0;
    vec_each (call, &tree.calls)
        if (width_of(&picture, call) >= NARROWEST && call->depth >= rows)
            rows = call->depth + 1;
    picture.top = HEADING_HEIGHT + MARGIN;
    for (const char *line = summary; *line; line = next_line(line))
        picture.top += ROW_HEIGHT;

    put_heading(&picture, picture.top + rows * ROW_HEIGHT + MARGIN);
    put_summary(out, summary);
    err = put_frames(&picture);
    fputs("</svg>\n", out);
    return err;
}
