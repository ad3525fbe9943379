/* Making a recording's directory without harm to what is already there.
 *
 * A new recording starts under a hidden name. It takes its real name, and the previous one
 * becomes NAME.old, only once the program has started. A directory that cannot be renamed, such as
 * a mount point or the current one, stays, and keeps the previous recording as NAME/ownperf.old. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "recording/access.h"

enum {
    HIDDEN_NAME_MAX = 40
};

struct folder {
    int fd;
    bool committed;
    bool stays;      /* it has a previous recording, and cannot be renamed */
    bool is_cleared; /* any part of a recording that is now in it is the new one's */
    struct access access;
    char path[PATH_MAX];
    char staging[PATH_MAX];      /* "" when the directory is used as it stands */
    char aside[HIDDEN_NAME_MAX]; /* if it stays, where in it the previous recording waits */
};

/* If it is for `pieces`, a directory of pieces is used as it stands. */
int folder_create(struct folder *folder, const char *path, bool pieces);
int folder_commit(struct folder *folder);

/* Removes the new recording, and puts the previous one back, if it was never committed. */
void folder_close(struct folder *folder);

/* For a directory that has been locked as in use. */
void folder_unlock_and_close(int fd);

/* Whether this entry of a directory is part of a recording. */
bool folder_owns(const char *name);

/* Whether this entry is one that a desktop leaves in any directory that it shows. */
bool folder_is_desktop_file(const char *name);

/* Whether an ownperf is still writing this recording. */
bool folder_in_use(int fd);
