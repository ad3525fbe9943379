#include "screen.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "command_output.h"
#include "terminal.h"

enum {
    LINES_ABOVE = 3, /* the target, the figures and the query */
    CALLERS_MIN = 3,
};

#define KEYS_LINE "Enter open  Esc back  b by  / filter  m measure  p pause  s save  ? help  q quit"

static const char help[] =
    "Up, Down, j, k    choose a row; also Page Up, Page Down, Home and End\n"
    "Enter, Right      a function's callers and callees, or the functions of a\n"
    "                  program, process, thread or unit\n"
    "Esc, Left         drop the filter, or go back\n"
    "b, Tab            rows by function, program, process, thread or unit\n"
    "/                 show only the rows that contain some text\n"
    "t                 sort functions by total time, or by self time again\n"
    "m                 the next measure: cpu, off_cpu or wall. Needs --wall.\n"
    "p, Space          pause the screen, or go on. Sampling does not stop.\n"
    "s                 save the last minute as a recording, for `ownperf report`\n"
    "q                 quit, and end the command if ownperf started it\n\n"
    "Self is the time in a function itself, and total includes all that it calls.\n";

static struct page *page_shown(struct screen *s)
{
    return &s->pages[s->depth];
}

static void page_free(struct page *page)
{
    free(page->query.function);
    free(page->query.scope);
    free(page->chosen);
    *page = (struct page){0};
}

/* NULL if the table is empty. */
static const struct row *row_at_cursor(struct screen *s)
{
    size_t cursor = page_shown(s)->cursor;
    return cursor < s->table.count && s->table.rows[cursor].entry ? &s->table.rows[cursor] : NULL;
}

static void forget_choice(struct page *page)
{
    free(page->chosen);
    page->chosen = NULL;
    page->cursor = page->first_shown = 0;
}

/* Headings are passed over. */
static void move_cursor(struct screen *s, long steps)
{
    struct page *page = page_shown(s);
    long step = steps < 0 ? -1 : 1;
    for (long i = (long)page->cursor + step; steps && i >= 0 && i < (long)s->table.count; i += step)
        if (s->table.rows[i].entry) {
            page->cursor = i;
            steps -= step;
        }
}

static void choose_row(struct screen *s, long steps)
{
    struct page *page = page_shown(s);
    move_cursor(s, steps);
    const struct row *row = row_at_cursor(s);
    free(page->chosen);
    /* At the very top the cursor stays with whatever is heaviest. */
    page->chosen = row && page->cursor > 1 ? strdup(row->entry->key) : NULL;
    page->chosen_section = row ? row->section : SECTION_MAIN;
}

static void open_row(struct screen *s)
{
    const struct query *from = &page_shown(s)->query;
    const struct row *row = row_at_cursor(s);
    if (!row || (from->function && row->section == SECTION_MAIN))
        return;
    struct page page = {.query = {BY_FUNCTION, from->measure, from->event, from->sorts_by_total}};
    bool is_function = from->by == BY_FUNCTION;
    const char *scope = is_function ? from->scope : row->entry->key;
    page.query.scope_by = is_function ? from->scope_by : from->by;
    if ((scope && !(page.query.scope = strdup(scope))) ||
        (is_function && !(page.query.function = strdup(row->entry->key)))) {
        page_free(&page);
        strcpy(s->message, "Out of memory.");
        return;
    }
    /* The oldest page but the first makes way. */
    if (s->depth + 1 == PAGES_MAX) {
        page_free(&s->pages[1]);
        memmove(&s->pages[1], &s->pages[2], --s->depth * sizeof *s->pages);
    }
    s->pages[++s->depth] = page;
}

static void go_back(struct screen *s)
{
    struct page *page = page_shown(s);
    if (*page->query.filter)
        *page->query.filter = '\0';
    else if (s->depth)
        page_free(&s->pages[s->depth--]);
}

/* Only samples of a cgroup or of the machine know their units. */
static void change_grouping(struct screen *s)
{
    while (page_shown(s)->query.function)
        page_free(&s->pages[s->depth--]);
    struct page *page = page_shown(s);
    page->query.by = (page->query.by + 1) % (s->has_units ? GROUPINGS : BY_UNIT);
    *page->query.filter = '\0';
    forget_choice(page);
}

static void change_measure(struct screen *s)
{
    if (!s->has_waits) {
        strcpy(s->message, "There is no other measure. Start with --wall for off_cpu and wall.");
        return;
    }
    enum measure next = (page_shown(s)->query.measure + 1) % MEASURES;
    for (size_t i = 0; i <= s->depth; i++)
        s->pages[i].query.measure = next;
}

static void save(struct screen *s)
{
    char name[64];
    struct tm now = {0};
    localtime_r(&(time_t){time(NULL)}, &now);
    strftime(name, sizeof name, "top-%Y%m%d-%H%M%S.data", &now);
    if (ownperf_profile_save_history(s->profile, name))
        snprintf(s->message, sizeof s->message, "Not saved: %s", ownperf_error());
    else
        snprintf(s->message, sizeof s->message, "Saved. Read it with: ownperf report %s", name);
}

static void type_filter(struct screen *s, int key)
{
    struct page *page = page_shown(s);
    char *filter = page->query.filter;
    size_t length = strlen(filter);
    if (key == PRESSED_ENTER || key == PRESSED_ESCAPE) {
        s->is_typing = false;
        length = key == PRESSED_ENTER ? length : 0;
        while (length && filter[length - 1] == ' ')
            length--;
    } else if (key == PRESSED_BACKSPACE) {
        while (length && (filter[--length] & 0xc0) == 0x80)
            continue;
    } else if (key >= ' ' + !length && key < PRESSED_UP && length + 1 < FILTER_MAX) {
        filter[length++] = (char)key;
    }
    filter[length] = '\0';
    forget_choice(page);
}

/* How far a key moves the cursor. */
static long steps_of(const struct screen *s, int key)
{
    switch (key) {
    case PRESSED_UP:
    case 'k':
        return -1;
    case PRESSED_DOWN:
    case 'j':
        return 1;
    case PRESSED_PAGE_UP:
        return -(long)s->rows_shown;
    case PRESSED_PAGE_DOWN:
        return (long)s->rows_shown;
    case PRESSED_HOME:
        return -(long)s->table.count;
    case PRESSED_END:
        return (long)s->table.count;
    default:
        return 0;
    }
}

bool screen_take_key(struct screen *s, int key)
{
    bool moves_cursor = !s->is_typing && steps_of(s, key);
    s->is_table_current &= moves_cursor;
    if (key == PRESSED_OTHER)
        return true;
    *s->message = '\0';
    if (s->is_typing) {
        type_filter(s, key);
        return true;
    }
    key = key >= 'A' && key <= 'Z' ? key - 'A' + 'a' : key;
    if (s->shows_help) {
        s->shows_help = false;
        return true;
    }
    if (moves_cursor) {
        choose_row(s, steps_of(s, key));
        return true;
    }

    switch (key) {
    case PRESSED_ENTER:
    case PRESSED_RIGHT:
        open_row(s);
        break;
    case PRESSED_ESCAPE:
    case PRESSED_LEFT:
    case PRESSED_BACKSPACE:
        go_back(s);
        break;
    case 'b':
    case '\t':
        change_grouping(s);
        break;
    case '/':
        s->is_typing = true;
        break;
    case 't':
        page_shown(s)->query.sorts_by_total ^= true;
        break;
    case 'm':
        change_measure(s);
        break;
    case 'p':
    case ' ':
        s->is_paused ^= true;
        break;
    case 's':
        save(s);
        break;
    case '?':
    case 'h':
        s->shows_help = true;
        break;
    default:
        break;
    }
    return key != 'q';
}

/* Put the cursor on the chosen row, or else as near as can be to where it was. */
static void find_cursor(struct screen *s)
{
    struct page *page = page_shown(s);
    const struct table *table = &s->table;
    page->cursor = page->chosen ? MIN(page->cursor, table->count - 1) : 0;
    for (size_t i = 0; page->chosen && i < table->count; i++) {
        const struct row *row = &table->rows[i];
        if (row->entry && row->section == page->chosen_section &&
            !strcmp(row->entry->key, page->chosen))
            page->cursor = i;
    }
    if (!row_at_cursor(s))
        move_cursor(s, 1);
    if (!row_at_cursor(s))
        move_cursor(s, -1);
}

/* The first heading stays in place, and the rest scroll below it. */
static void draw_table(struct screen *s)
{
    struct page *page = page_shown(s);
    const struct table *table = &s->table;
    size_t last_first = table->count > s->rows_shown ? table->count - s->rows_shown : 1;
    page->first_shown = MIN(page->first_shown, MIN(last_first, page->cursor));
    if (page->cursor >= page->first_shown + s->rows_shown)
        page->first_shown = page->cursor + 1 - s->rows_shown;
    page->first_shown = MAX(page->first_shown, 1);

    char line[LINE_MAX_BYTES];
    for (size_t place = 0; place <= s->rows_shown; place++) {
        size_t i = place ? page->first_shown + place - 1 : 0;
        if (i >= table->count)
            break;
        enum style style = i == page->cursor ? STYLE_SELECTED : STYLE_PLAIN;
        format_row(table, &page->query, &table->rows[i], line);
        terminal_put(LINES_ABOVE + (int)place, table->rows[i].entry ? style : STYLE_HEADING, line);
    }
    if (table->count > 1 || !s->window->newest)
        return;
    const char *why = table->weight ? "No row matches. Esc drops the filter." : "Nothing ran.";
    if (!table->weight && page->query.measure == MEASURE_OFF_CPU)
        why = "Nothing waited.";
    terminal_put(LINES_ABOVE + 1, STYLE_PLAIN, why);
}

/* Returns the first line that is still free. */
static int draw_paragraphs(int line, int end, enum style style, const char *text)
{
    for (; *text && line < end; line++) {
        text += terminal_put(line, style, text);
        text += *text == '\n';
    }
    return line;
}

static const char *newest_caveats(const struct window *window)
{
    for (const struct period *p = window->newest; p; p = p->older)
        if (p->caveats)
            return p->caveats;
    return NULL;
}

static void draw_last_line(struct screen *s, int last)
{
    char line[LINE_MAX_BYTES];
    if (s->is_typing) {
        snprintf(line, sizeof line, "Filter: %s_", page_shown(s)->query.filter);
        terminal_put(last, STYLE_TITLE, line);
    } else if (*s->message) {
        terminal_put(last, STYLE_TITLE, s->message);
    } else {
        terminal_put(last, STYLE_HEADING, s->shows_help ? "Any key goes back." : KEYS_LINE);
    }
}

bool screen_draw(struct screen *s)
{
    int end = terminal_erase() - 1;
    const char *caveats = newest_caveats(s->window), *output = command_output_last_line();
    char line[LINE_MAX_BYTES];
    draw_last_line(s, end);
    if (*output) {
        snprintf(line, sizeof line, "> %s", output);
        terminal_put(--end, STYLE_PLAIN, line);
    }
    if (caveats && !s->shows_help)
        terminal_put(--end, STYLE_WARNING, "Some samples are missing: ? says why.");
    size_t rows = MAX(end - LINES_ABOVE - 1, 1);
    s->is_table_current &= rows == s->rows_shown;
    s->rows_shown = rows;

    if (!s->is_table_current && !table_build(&s->table, s->window, &page_shown(s)->query,
                                             MAX(s->rows_shown / 3, CALLERS_MIN)))
        return false;
    s->is_table_current = true;
    find_cursor(s);

    snprintf(line, sizeof line, "ownperf top%s: %s", s->is_paused ? " (paused)" : "", s->target);
    terminal_put(0, s->is_paused ? STYLE_WARNING : STYLE_TITLE, line);
    if (s->shows_help) {
        int next = draw_paragraphs(1, end, STYLE_WARNING, caveats ?: "");
        draw_paragraphs(next + 1, end, STYLE_PLAIN, help);
    } else {
        format_figures(s->window, line);
        terminal_put(1, STYLE_PLAIN, line);
        format_query(&page_shown(s)->query, line);
        terminal_put(2, STYLE_PLAIN, line);
        draw_table(s);
    }
    terminal_show();
    return true;
}

void screen_free(struct screen *s)
{
    for (size_t i = 0; i <= s->depth; i++)
        page_free(&s->pages[i]);
    table_free(&s->table);
}
