/* An annotation: one function's source lines and instructions with their weights, as rows that the
 * terminal and the page only have to draw.
 *
 * A site is a frame whose address is in the function, or in a copy of it that was inlined. A line
 * or an instruction is hot if it has the least weight that was asked for. A part is a stretch of
 * hot ones with their surroundings. Parts are shown hottest first, and what is in none is folded.
 *
 * A row's weights come from its credits: the lines of sites (struct profile_line) whose samples
 * count for it. A stack that has several of a row's lines, as in recursion, counts once. */
#pragma once

#include "analysis/machine_code.h"
#include "symbols/source_file.h"

enum row_kind {
    ROW_TITLE,   /* the first row: the function's name */
    ROW_HEADING, /* of a source file or a body */
    ROW_PART,
    ROW_LINE,  /* of source, in the order of its file */
    ROW_PLACE, /* the source line of the instructions that follow */
    ROW_INSTRUCTION,
    ROW_FOLDED,
};

enum {
    ARROW_LANES = 5, /* so many arrows can run side by side */
    ARROW_WIDTH = ARROW_LANES + 2,
    ANNOTATION_DEFAULT_PERCENT = 1,
};

struct annotation_row {
    enum row_kind kind;
    const char *text; /* printable */
    char label[20];   /* a line's number, or an instruction's address */
    char arrows[ARROW_WIDTH + 1];
    uint64_t self, total;
    size_t stamp; /* the number of the last tally that counted for its total */
};

struct annotation_site {
    const struct profile_frame *frame;
    const struct profile_symbol *symbol;
    uint64_t weight; /* of the stacks that have it */
};

struct annotation_credit {
    uint32_t row, next; /* `next` is the same line's next credit, from 1 */
};

struct annotation_file {
    const char *path;
    struct source_file text;
};

/* Set the first four in a zeroed one. It may be built for one function after another, which is
 * quickest if those of one module follow each other. */
struct annotation {
    const struct ownperf_profile *profile;
    double min_percent; /* 0: fold nothing */
    bool reads_source;
    bool hides_folders; /* name source files without their directories */

    VEC(struct annotation_row) rows;
    VEC(const char *) notes; /* sentences on what is missing, or not to be trusted */

    /* The rest is for annotation*.c. */
    const char *name;
    uint32_t module;
    uint64_t least; /* the weight that is hot */
    VEC(struct annotation_site) sites;
    VEC(struct annotation_credit) credits;
    uint32_t *first_credit; /* by line, from 1 */
    uint32_t *nearest;      /* by stack: itself or the nearest caller whose frame is a site */
    VEC(struct annotation_file) files;
    struct machine_code code; /* of the module last needed */
    struct intern texts;
    int error; /* the first failure, after which nothing is added */
};

/* `name` is the profile's own string: a function's `name`, or the `plain_name` of several. */
int annotation_build(struct annotation *a, const char *name, uint32_t module);
void annotation_free(struct annotation *a);

/* For annotation_source.c and annotation_code.c. None of these returns a failure: see `error`. */

struct part {
    size_t first, end;
    uint64_t weight;
};

struct parts {
    VEC(struct part) all;
};

/* Add a stretch to the last part, if that is near, or else as a new one. Give them in order. */
void annotation_add_stretch(struct annotation *a, struct parts *parts, struct part stretch);
void parts_sort(struct parts *parts);
void parts_free(struct parts *parts);

/* Keeps `err` if it is the first failure. Returns whether there has been none. */
bool annotation_check(struct annotation *a, int err);

/* Returns the row's index, which is 0 after a failure. */
__attribute__((format(printf, 3, 4))) uint32_t
annotation_add_row(struct annotation *a, enum row_kind kind, const char *format, ...);
__attribute__((format(printf, 2, 3))) void annotation_note(struct annotation *a, const char *format,
                                                           ...);
void annotation_credit(struct annotation *a, uint32_t line, uint32_t row);

/* Whether a line of the profile is in the annotated function. */
bool annotation_has_line(const struct annotation *a, uint32_t line);

/* Make a->code that of this module. */
bool annotation_open_module(struct annotation *a, uint32_t module);

/* annotation_source.c: the text of a file that a->code was made from, valid until the next call. It
 * has no lines if it cannot be read. One that is newer than the code gets a note. */
const struct source_file *annotation_source(struct annotation *a, const char *path);

void annotation_add_source(struct annotation *a);
void annotation_add_code(struct annotation *a);
