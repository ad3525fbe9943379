#include "collect/providers/cpython/codes.h"

#include <stdio.h>
#include <unistr.h>

#include "base/scope.h"
#include "os/clock.h"
#include "symbols/source_file.h"

/* Beyond the first, codes that have not been defined again for a while are dropped. */
#define BYTES_KEPT (8 << 20)
#define IN_USE_FOR (UINT64_C(3) << PYTHON_RESEND_SHIFT)

enum {
    FRAMES_MAX = 96 << 10,
    UTF8_MAX = 2 * PYTHON_TEXT_MAX + 1, /* a byte of Latin-1 can take two */
};

struct python_code {
    uint64_t id, defined_at;
    uint32_t number; /* never used twice */
    uint32_t first_line, minor_version, lines_size, bytes;
    bool lacks_lines, is_qualified;
    char *qualified; /* malloc'ed, if it differs from `name` */
    const char *name, *file;
    uint8_t lines[]; /* and then the two texts */
};

/* Lines. Each of these returns 0 if the table does not say. */

/* Pairs of bytes: how far on the next line begins, and how its number differs. */
static int64_t line_in_3_9(const struct python_code *code, uint32_t instruction)
{
    int64_t line = code->first_line;
    for (uint32_t i = 0, start = 0; i + 1 < code->lines_size; i += 2) {
        start += code->lines[i];
        if (start > instruction)
            return line;
        line += (int8_t)code->lines[i + 1];
    }
    return code->lacks_lines ? 0 : line;
}

/* Pairs of bytes: the length of a range of instructions, and how its line differs. */
static int64_t line_in_3_10(const struct python_code *code, uint32_t instruction)
{
    int64_t line = code->first_line;
    for (uint32_t i = 0, end = 0; i + 1 < code->lines_size; i += 2) {
        int8_t change = (int8_t)code->lines[i + 1];
        bool has_line = change != INT8_MIN;
        line += has_line ? change : 0;
        end += code->lines[i];
        if (instruction < end)
            return has_line ? line : 0;
    }
    return 0;
}

/* Six bits to a byte, the lowest first. The lowest bit of all is the sign. */
static int64_t read_signed(struct cursor *in)
{
    uint64_t value = 0;
    uint8_t byte = 64;
    for (unsigned shift = 0; byte & 64 && shift < 36; shift += 6) {
        byte = cursor_read(in, uint8_t);
        value |= (uint64_t)(byte & 63) << shift;
    }
    return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

/* Only an entry's first byte has its top bit set. It holds the entry's form, and the number of
 * two-byte instructions that it covers. */
static int64_t line_since_3_11(const struct python_code *code, uint32_t instruction)
{
    enum {
        SAME_LINE = 10, /* and the next two forms are one and two lines on */
        NO_COLUMNS = 13,
        NO_LINE = 15,
    };
    struct cursor in = cursor_over(code->lines, code->lines_size);
    int64_t line = code->first_line;
    for (uint32_t end = 0; cursor_left(&in);) {
        uint8_t first = cursor_read(&in, uint8_t), form = first >> 3 & 15;
        if (!(first & 128))
            continue;
        if (form >= SAME_LINE && form != NO_LINE)
            line += form < NO_COLUMNS ? form - SAME_LINE : read_signed(&in);
        end += 2 * ((first & 7) + 1);
        if (instruction < end)
            return form == NO_LINE || in.overrun ? 0 : line;
    }
    return 0;
}

static uint32_t line_of(const struct python_code *code, int32_t instruction)
{
    int64_t line;
    if (instruction < 0)
        line = code->first_line;
    else if (code->minor_version == 9)
        line = line_in_3_9(code, instruction);
    else if (code->minor_version == 10)
        line = line_in_3_10(code, instruction);
    else
        line = line_since_3_11(code, instruction);
    return line > 0 && line <= INT32_MAX ? line : 0;
}

/* Definitions */

/* Take a string of Python's, whose characters all have one width, as UTF-8. */
static bool take_text(struct cursor *in, size_t size, size_t width, char text[UTF8_MAX])
{
    const uint8_t *bytes = cursor_take(in, python_padded(size));
    if (!bytes || size >= PYTHON_TEXT_MAX || (size && width != 1 && width != 2 && width != 4))
        return false;
    for (size_t i = 0; size && i + width <= size; i += width) {
        uint32_t character = 0;
        memcpy(&character, bytes + i, width);
        int length = u8_uctomb((uint8_t *)text, character, 4);
        if (length > 0)
            text += length;
        else /* Python keeps a byte of a file's name that is not UTF-8 as a lone surrogate. */
            *text++ = (char)(character >> 7 == 0xdc80 >> 7 ? character : '?');
    }
    *text = '\0';
    return true;
}

static void free_code(struct python_code *code)
{
    free(code->qualified);
    free(code);
}

/* Drop the codes that were last defined before this time, and those that have been replaced. */
static void drop_codes(struct python_codes *codes, uint64_t time)
{
    size_t kept = 0;
    vec_each (entry, &codes->all) {
        struct python_code *code = *entry;
        bool is_current = map_get(&codes->by_id, code->id) == (uintptr_t)code;
        if (is_current && code->defined_at >= time) {
            codes->all.at[kept++] = code;
            continue;
        }
        if (is_current)
            map_remove(&codes->by_id, code->id);
        codes->bytes -= code->bytes;
        free_code(code);
    }
    codes->all.count = kept;
}

static void make_room(struct python_codes *codes, uint64_t now)
{
    if (codes->bytes < BYTES_KEPT)
        return;
    drop_codes(codes, now > IN_USE_FOR ? now - IN_USE_FOR : 0);
    if (codes->bytes > BYTES_KEPT / 4 * 3)
        drop_codes(codes, UINT64_MAX);
}

void python_codes_define(struct python_codes *codes, struct collector *c, uint64_t id,
                         unsigned minor_version, struct cursor definition)
{
    struct python_definition head = cursor_read(&definition, struct python_definition);
    struct python_code *code = (struct python_code *)map_get(&codes->by_id, id);
    if (code && code->lines_size >= head.lines_size) {
        code->defined_at = c->out.time;
        return;
    }
    char name[UTF8_MAX], file[UTF8_MAX];
    if (!take_text(&definition, head.name_size, head.name_width, name) ||
        !take_text(&definition, head.file_size, head.file_width, file) ||
        head.lines_size > cursor_left(&definition))
        return;

    make_room(codes, c->out.time);
    size_t bytes = sizeof *code + head.lines_size + strlen(name) + strlen(file) + 2;
    if (output_failed(&c->out, vec_reserve(&codes->all, codes->all.count + 1)) ||
        !(code = output_allocated(&c->out, malloc(bytes))))
        return;
    *code = (struct python_code){.id = id,
                                 .defined_at = c->out.time,
                                 .number = ++codes->last_number,
                                 .first_line = head.first_line > 0 ? head.first_line : 0,
                                 .minor_version = minor_version,
                                 .lines_size = head.lines_size,
                                 .bytes = bytes,
                                 .lacks_lines = head.lacks_lines,
                                 .is_qualified = minor_version >= 11};
    char *texts = mempcpy(code->lines, definition.at, head.lines_size);
    code->name = texts;
    code->file = strcpy(stpcpy(texts, name) + 1, file);
    codes->all.at[codes->all.count++] = code;
    codes->bytes += bytes;
    output_failed(&c->out, map_put(&codes->by_id, id, (uintptr_t)code));
}

/* Frames */

/* The file is looked for as the process sees it, and once that has ended as we do. */
static void qualify(struct python_code *code, const struct process *process)
{
    struct collector *c = process->collector;
    char folder[PROC_PATH_MAX], path[PROC_PATH_MAX + UTF8_MAX], qualified[QUALIFIED_NAME_MAX];
    bool is_absolute = *code->file == '/';
    code->is_qualified = true;
    if (!strcmp(code->name, "<module>") || *code->file == '<' ||
        !SYSTEM_ASK(c->system, path, process->pid, is_absolute ? "root" : "cwd", folder))
        return;
    snprintf(path, sizeof path, "%s/%s", folder, code->file);
    bool has_ended = access(folder, F_OK) != 0;

    scoped(source_file_close) struct source_file source = {0};
    int err = source_file_open(&source, has_ended && is_absolute ? code->file : path, NULL);
    if (err == -ENOMEM)
        output_failed(&c->out, err);
    if (err || !source.starts.count)
        return;
    source.text[*vec_last(&source.starts)] = '\0';
    if (python_qualify(source.text, code->name, code->first_line, qualified))
        code->qualified = output_allocated(&c->out, strdup(qualified));
}

uint32_t python_codes_frame(struct python_codes *codes, const struct process *process, uint64_t id,
                            int32_t instruction)
{
    struct frames *frames = &process->collector->frames;
    struct python_code *code = (struct python_code *)map_get(&codes->by_id, id);
    if (!code)
        return 0;
    if (codes->forgotten != frames->forgotten || codes->frames.count >= FRAMES_MAX)
        map_clear(&codes->frames);
    codes->forgotten = frames->forgotten;
    uint64_t key = map_pair(code->number, instruction);
    uint32_t frame = map_get(&codes->frames, key);
    if (frame)
        return frame;

    if (!code->is_qualified)
        qualify(code, process);
    const char *name = code->qualified ?: code->name;
    frame =
        scripts_frame(frames, &(struct script_line){*code->file ? code->file : "<unknown>",
                                                    *name ? name : "<unknown>", code->first_line,
                                                    .line = line_of(code, instruction)});
    if (frame)
        output_failed(frames->out, map_put(&codes->frames, key, frame));
    return frame;
}

void python_codes_free(struct python_codes *codes)
{
    vec_each (code, &codes->all)
        free_code(*code);
    vec_free(&codes->all);
    map_free(&codes->by_id);
    map_free(&codes->frames);
}
