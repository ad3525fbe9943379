/* An output replaces a file only when it is kept, or in place at its first byte. */
#include <ownperf/output.h>
#include <sys/stat.h>

#include "base/scope.h"
#include "os/sys.h"
#include "support/check.h"

static void write_file(uint64_t flags, const char *text, int keep)
{
    struct ownperf_output *output;
    FILE *stream;
    CHECK_EQ(ownperf_output_open("file", flags, &output, &stream), 0);
    fputs(text, stream);
    CHECK_EQ(ownperf_output_close(output, keep), 0);
}

/* NULL for no file. There must be no other in the folder. */
static void check_file(const char *expected)
{
    char text[16] = "";
    int others = 0;
    CHECK_EQ(sys_read_file("file", text, sizeof text), expected ? (int)strlen(expected) : -ENOENT);
    CHECK(!expected || !strcmp(text, expected));
    scoped_dir DIR *folder = opendir(".");
    for (const struct dirent *entry; (entry = readdir(folder));)
        others += !strncmp(entry->d_name, ".ownperf", strlen(".ownperf"));
    CHECK_EQ(others, 0);
}

int main(void)
{
    struct stat st;
    write_file(0, "dropped", 0);
    write_file(OWNPERF_OUTPUT_IN_PLACE, "", 1);
    check_file(NULL);
    write_file(OWNPERF_OUTPUT_PRIVATE, "first", 1);
    write_file(0, "dropped", 0);
    write_file(OWNPERF_OUTPUT_IN_PLACE, "", 1);
    check_file("first");
    write_file(0, "second", 1);
    check_file("second");
    CHECK(!stat("file", &st) && (st.st_mode & ACCESSPERMS) == 0600);
    write_file(OWNPERF_OUTPUT_IN_PLACE, "3rd", 1);
    check_file("3rd");

    struct ownperf_output *output;
    FILE *stream;
    CHECK_EQ(chmod("file", 0444), 0);
    CHECK_EQ(ownperf_output_open("file", 0, &output, &stream), -EACCES);
    CHECK_CONTAINS(ownperf_error(), "file, which is read-only");
    CHECK_EQ(ownperf_output_open("file", 1 << 20, &output, &stream), -EINVAL);
    CHECK_EQ(ownperf_output_open("", 0, &output, &stream), -ENOENT);
    CHECK(!output && !stream);
    CHECK_EQ(ownperf_output_open("/dev/full", 0, &output, &stream), 0);
    fputs("lost", stream);
    CHECK_EQ(ownperf_output_close(output, 1), -ENOSPC);
}
