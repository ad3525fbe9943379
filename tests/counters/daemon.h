/* What a daemon does to its descriptors, and a check that nobody else has touched its new ones. */
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include "counters/work.h"

enum {
    FIRST_FILE = 3,
    FILES = 40
};

static const char file_text[512] = "the program's own";

/* Close all but the standard streams, and give each number to a file that has bytes to read. */
static inline void replace_descriptors(void)
{
    for (int fd = FIRST_FILE; fd < 1024; fd++)
        close(fd);
    for (int fd = FIRST_FILE; fd < FIRST_FILE + FILES; fd++) {
        CHECK_EQ(memfd_create("own", 0), fd);
        CHECK_EQ(pwrite(fd, file_text, sizeof file_text, 0), sizeof file_text);
    }
}

/* Each is still open, and neither a read nor a write has moved its position. */
static inline void check_files_untouched(void)
{
    for (int fd = FIRST_FILE; fd < FIRST_FILE + FILES; fd++) {
        struct stat status;
        CHECK(!fstat(fd, &status) && status.st_size == sizeof file_text);
        CHECK_EQ(lseek(fd, 0, SEEK_CUR), 0);
    }
}

static inline void close_files(void)
{
    for (int fd = FIRST_FILE; fd < FIRST_FILE + FILES; fd++)
        CHECK(!close(fd));
}
