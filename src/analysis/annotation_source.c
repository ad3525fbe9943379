/* The first half of an annotation: the function's own lines, file by file. */
#include <string.h>
#include <sys/param.h>

#include "analysis/annotation.h"
#include "base/scope.h"

enum {
    CONTEXT_LINES = 2,
};

/* A line of the function at one site. */
struct sampled_line {
    const char *file;
    uint32_t number;
    uint32_t line, module; /* the profile's */
    uint64_t weight;
    bool is_shown;
};

struct sampled_lines {
    VEC(struct sampled_line) all;
};

static void sampled_lines_free(struct sampled_lines *lines)
{
    vec_free(&lines->all);
}

/* Code cannot have been built later than it ran, though a copy of its file can be younger. */
static void note_if_newer(struct annotation *a, const char *path, const struct source_file *file)
{
    uint64_t ran = a->profile->origin.unix_time, built = a->code.modified;
    bool knows_build = built && built < ran;
    if (file->modified > (knows_build ? built : ran))
        annotation_note(a, "%s is newer than %s, so its lines may not be the ones that ran.",
                        basename(path), knows_build ? a->code.module->name : "the recording");
}

const struct source_file *annotation_source(struct annotation *a, const char *path)
{
    static const struct source_file none;
    vec_each (file, &a->files)
        if (!strcmp(file->path, path))
            return &file->text;
    if (!a->reads_source ||
        !annotation_check(a, vec_push(&a->files, (struct annotation_file){path})))
        return &none;
    struct source_file *text = &vec_last(&a->files)->text;
    annotation_check(a, source_file_open(text, path, a->profile->code.search.source_map));
    if (!text->cause)
        note_if_newer(a, path, text);
    return text;
}

static int by_place(const void *left, const void *right)
{
    const struct sampled_line *a = left, *b = right;
    return strcmp(a->file, b->file) ?: COMPARE(a->number, b->number);
}

static void find_lines(struct annotation *a, struct sampled_lines *lines)
{
    vec_each (site, &a->sites)
        for (uint32_t level = 0; level < site->frame->line_count; level++) {
            uint32_t index = site->frame->first_line + level;
            const struct profile_line *line = &a->profile->code.lines.at[index];
            struct sampled_line found = {line->file, line->number, index, site->symbol->module,
                                         site->weight};
            if (line->number && annotation_has_line(a, index))
                annotation_check(a, vec_push(&lines->all, found));
        }
    vec_sort(&lines->all, by_place);
}

/* Parts are ranges of line numbers. Without the text, hot lines get no surroundings. */
static void find_parts(struct annotation *a, const struct sampled_line *first,
                       const struct sampled_line *end, bool has_text, struct parts *parts)
{
    for (const struct sampled_line *line = first; line < end;) {
        size_t number = line->number;
        struct part stretch = {number > CONTEXT_LINES ? number - CONTEXT_LINES : 1,
                               number + CONTEXT_LINES + 1};
        for (; line < end && line->number == number; line++)
            stretch.weight += line->weight;
        if (!has_text)
            stretch = (struct part){number, number + 1, stretch.weight};
        if (stretch.weight >= a->least)
            annotation_add_stretch(a, parts, stretch);
    }
    parts_sort(parts);
}

static void add_part(struct annotation *a, const struct source_file *text, struct part part,
                     uint32_t heading, struct sampled_line *line, const struct sampled_line *end)
{
    size_t count = source_file_lines(text);
    while (line < end && line->number < part.first)
        line++;
    for (size_t number = part.first; number < part.end; number++) {
        /* Where there is no text, only sampled lines get a row. */
        if (number > count && (line == end || (number = line->number) >= part.end))
            break;
        char room[SOURCE_LINE_MAX + 4];
        uint32_t row = annotation_add_row(a, ROW_LINE, "%s", source_file_line(text, number, room));
        snprintf(a->rows.at[row].label, sizeof a->rows.at->label, "%u", (uint32_t)number);
        for (; line < end && line->number == number; line++) {
            annotation_credit(a, line->line, row);
            if (heading)
                annotation_credit(a, line->line, heading);
            line->is_shown = true;
        }
    }
}

static void add_file(struct annotation *a, struct sampled_line *first, struct sampled_line *end)
{
    const char *name = a->hides_folders ? basename(first->file) : first->file;
    if (!annotation_open_module(a, first->module))
        return;
    const struct source_file *text = annotation_source(a, first->file);
    size_t count = source_file_lines(text);
    scoped(parts_free) struct parts parts = {0};
    find_parts(a, first, end, count, &parts);
    if (!parts.all.count)
        return;
    if (text->cause)
        annotation_note(a, "Cannot read %s: %s. If it has moved, give --source-map OLD=NEW.", name,
                        text->cause == EINVAL ? "it is not a regular file" : strerror(text->cause));
    else if (a->reads_source && end[-1].number > count)
        annotation_note(a, "%s has no line %u, so it is not the file that ran.", name,
                        end[-1].number);

    annotation_add_row(a, ROW_HEADING, "Lines of %s", name);
    vec_each (part, &parts.all) {
        uint32_t heading = 0;
        if (count && parts.all.count > 1)
            heading = annotation_add_row(a, ROW_PART, "from line %zu", part->first);
        add_part(a, text, *part, heading, first, end);
    }
}

static void note_no_lines(struct annotation *a, const struct profile_module *module)
{
    const char *why = module->unreadable ?: module->absent;
    if (module->kind == MODULE_RUNTIME)
        why = "Its runtime gave none";
    else if (!*module->path || module->kind == MODULE_KERNEL ||
             a->profile->code.search.flags & OWNPERF_LOAD_NO_DEBUG_INFO)
        return;
    annotation_note(a, "No source lines. %s.", why ?: "Build its source file with -g");
}

void annotation_add_source(struct annotation *a)
{
    scoped(sampled_lines_free) struct sampled_lines lines = {0};
    scoped(parts_free) struct parts files = {0}; /* ranges of `lines` */
    find_lines(a, &lines);
    struct sampled_line *all = lines.all.at;
    if (!all) {
        if (a->sites.count)
            note_no_lines(a, &a->profile->code.modules.at[a->sites.at->symbol->module]);
        return;
    }
    for (size_t i = 0; i < lines.all.count;) {
        struct part file = {i};
        for (; i < lines.all.count && all[i].file == all[file.first].file; i++)
            file.weight += all[i].weight;
        file.end = i;
        annotation_check(a, vec_push(&files.all, file));
    }
    parts_sort(&files);
    vec_each (file, &files.all)
        add_file(a, all + file->first, all + file->end);

    /* With no heading above it, this row would be all that there is. */
    uint32_t folded = 0;
    vec_each (line, &lines.all) {
        if (line->is_shown || a->rows.count == 1)
            continue;
        if (!folded)
            folded = annotation_add_row(a, ROW_FOLDED, "in other lines");
        annotation_credit(a, line->line, folded);
    }
}
