/* Who may read a recording. It holds command lines, tracepoints' strings and addresses, so it is
 * private unless its user has opened it, or the one that it replaces, to others.
 *
 * Every part is created private, and gets its access afterwards. A failure there leaves it private,
 * and so is no error. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

enum {
    PRIVATE_FOLDER = 0700,
    PRIVATE_FILE = 0600,
};

struct access {
    uid_t user;
    gid_t group; /* -1: whichever a new file gets */
    mode_t folder_mode, file_mode;
};

/* Private to this user. Under sudo that is the user who called it, and not root. */
struct access access_private(void);

/* Take over the modes and the group of the recording in `folder`, if it is the same user's. */
void access_inherit(struct access *access, int folder);

/* Give it to the directory itself. */
void access_grant_folder(const struct access *access, int folder);

/* Give it to the recording's parts in the directory. */
void access_grant_parts(const struct access *access, int folder);

/* Give a new part of the recording in `folder` the owner and mode that its events have. */
void access_follow_events(int folder, int part);

/* The same for every part. */
void access_even_out(int folder);

/* Whether the user has made the recording in `folder` read-only. */
bool access_is_read_only(int folder);
