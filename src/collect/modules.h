/* Finding the very file that a process mapped, and sharing it between processes.
 *
 * An "origin" is what a source has reported about a mapped file. It is bound to a module, which
 * holds the file's contents, only when a sample first falls in it. By then the file may have been
 * replaced or deleted, and the process may have gone. */
#pragma once

#include "collect/module.h"
#include "collect/system.h"

/* Mappings share it, also across fork. */
struct origin {
    unsigned users;
    uint64_t time;  /* when it was mapped, or seen to be */
    uint64_t inode; /* or 0 */
    char build_id[BUILD_ID_TEXT];
    bool deleted;
    struct module *module; /* NULL until it is bound */
    char path[];
};

/* A zeroed one is empty. */
struct modules {
    VEC(struct module *) loaded; /* the least recently wanted first */
    /* Where programs leave copies of the libraries that they delete, as BUILD_ID.library; or "". */
    char copies[256];
};

/* Who has mapped a file, and where. */
struct mapped_by {
    const struct system *system;
    const struct providers *providers; /* which may have a table in the file */
    uint32_t pid, parent;
    uint64_t start, end;
};

/* Set origin->module. A file that cannot be found, or has changed, gives a module with no rules
 * or names. Fails only when out of memory. */
int modules_bind(struct modules *modules, struct origin *origin, const struct mapped_by *by);

static inline bool is_same_inode(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_dev == b->st_dev;
}

/* The same inode, and not changed in between. */
bool modules_same_file(const struct stat *a, const struct stat *b);

void origin_release(struct origin *origin);

/* Unload modules that no process maps any longer, beyond a small reserve. */
void modules_trim(struct modules *modules);
void modules_free(struct modules *modules);
