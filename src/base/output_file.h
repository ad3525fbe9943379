/* The rules for files that ownperf writes over. <ownperf/output.h> has the functions. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

/* The extended attribute that holds a file's access control list. */
#define ACL_ATTRIBUTE "system.posix_acl_access"

/* Root could write to such a file, but whoever took the permission away meant root too. */
static inline bool is_write_protected(const struct stat *st)
{
    return !(st->st_mode & (S_IWUSR | S_IWGRP | S_IWOTH));
}
