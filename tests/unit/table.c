/* One description of a table, in each of its three forms. */
#include "output/table.h"
#include "support/check.h"

static void put_row(struct table *t, const char *name, uint64_t time, double share, char mark)
{
    table_begin_row(t, NULL);
    table_string(t, name, "name");
    table_number(t, time, "ns", "time", 10, CELL_DURATION, .is_unknown = !time);
    table_real(t, share, "percent", "share", 7, CELL_PERCENT, .order = -1);
    table_string(t, mark ? "odd" : "", NULL, "note", -6, .mark = mark);
    table_end_named_row(t, name);
}

static void check_form(bool is_json, bool is_markdown, bool has_rows, const char *expected)
{
    char written[512] = "";
    struct json_writer j;
    struct table t = {fmemopen(written, sizeof written, "w"), is_json ? &j : NULL, is_markdown};
    json_start(&j, t.out, 0);
    table_begin(&t, NULL, "what");
    if (has_rows) {
        put_row(&t, "a|`b", 1500, 99.5, '!');
        put_row(&t, "c", 0, 0.5, 0);
    }
    if (table_lacks_headings(&t))
        put_row(&t, "none", 0, 0, 0);
    table_end(&t);
    json_flush(&j);
    CHECK_EQ(fclose(t.out), 0);
    if (strcmp(written, expected) != 0)
        FAIL("wrote\n%s\nand not\n%s", written, expected);
}

int main(void)
{
    check_form(false, false, true,
               "\n"
               "  share      time  note  what\n"
               "  99.5%   1.50 µs  odd ! a|`b\n"
               "   0.5%                  c\n");
    check_form(false, false, false, "\n  share      time  note  what\n");
    check_form(false, true, true,
               "\n"
               "|  share |      time | note | what |\n"
               "|--:|--:|---|---|\n"
               "|  99.5% |   1.50 µs |  odd ! | `` a\\|`b `` |\n"
               "|   0.5% |           |        | `c` |\n");
    check_form(true, false, true,
               "[{\"name\":\"a|`b\",\"ns\":1500,\"percent\":99.5},"
               "{\"name\":\"c\",\"ns\":null,\"percent\":0.5}]");
    check_form(true, false, false, "[]");
    return 0;
}
