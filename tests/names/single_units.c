/* Units that are read one at a time give the same places as all of them read at once.
 * For each file that is named, it prints which way they were read. */
#include "base/scope.h"
#include "support/check.h"
#include "symbols/lines.h"

enum {
    RANGES_TRIED = 500,
    ADDRESSES_IN_EACH = 8,
};

static bool are_equal(const char *a, const char *b)
{
    return a && b ? !strcmp(a, b) : a == b;
}

static void compare_places(struct lines *single, struct lines *all, uint64_t address)
{
    struct source_place got[INLINE_DEPTH_MAX], wanted[INLINE_DEPTH_MAX];
    int count = lines_find(all, address, wanted);
    CHECK_EQ(lines_find(single, address, got), count);
    for (int i = 0; i < count; i++) {
        CHECK(are_equal(got[i].function, wanted[i].function));
        CHECK(are_equal(got[i].file, wanted[i].file));
        CHECK(are_equal(got[i].folder, wanted[i].folder));
        CHECK_EQ(got[i].line, wanted[i].line);
        CHECK(are_equal(got[i].definition.file, wanted[i].definition.file));
        CHECK_EQ(got[i].definition.line, wanted[i].definition.line);
        CHECK_EQ(got[i].definition.unit, wanted[i].definition.unit);
    }
}

static void check_file(const char *path)
{
    scoped(elf_file_close) struct elf_file file;
    scoped(lines_close) struct lines single = {0}, all = {0};
    struct debug_search search = {0};
    CHECK(elf_file_open(&file, path));
    CHECK_EQ(lines_open(&single, &file, path, &search), 0);
    CHECK_EQ(lines_open(&all, &file, path, &search), 0);

    /* No unit lists this address. */
    struct source_place places[INLINE_DEPTH_MAX];
    CHECK_EQ(lines_find(&all, 1, places), 0);
    CHECK(all.has_read_all);

    uint64_t seed = 1, address = 0;
    size_t count = single.single.ranges.count;
    for (size_t i = 0; i < single.single.ranges.count; i += 1 + count / RANGES_TRIED) {
        struct unit_range range = single.single.ranges.at[i];
        for (int j = 0; j < ADDRESSES_IN_EACH; j++) {
            address = range.start + check_random(&seed) % (range.end - range.start);
            compare_places(&single, &all, address);
        }
    }
    printf("%s\n", address && !single.has_read_all ? "one at a time" : "all at once");

    /* The unit that was open is read again as one of all. */
    compare_places(&single, &all, 1);
    compare_places(&single, &all, address);
    CHECK(!*single.trouble);
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        check_file(argv[i]);
    return 0;
}
