/* Finding the very file that a process mapped, and sharing it between processes. */
#pragma once

#include "collect/module.h"

/* What is known of a mapped file. Mappings share it across fork. */
struct origin {
    unsigned users;
    uint64_t time;  /* when it was mapped, or seen to be */
    uint64_t inode; /* or 0 */
    char build_id[BUILD_ID_TEXT];
    bool deleted;
    struct module *module; /* set by the first sample that falls in it */
    char path[];
};

/* A zeroed one is empty. */
struct modules {
    VEC(struct module *) loaded; /* the least recently wanted first */
    /* Where programs leave copies of the libraries that they delete, as BUILD_ID.library; or "". */
    char copies[256];
};

struct mapped_by {
    uint32_t pid, parent;
    uint64_t start, end;
};

/* Set origin->module. A file that cannot be found, or has changed, gives a module with no rules
 * or names. Fails only when out of memory. */
int modules_bind(struct modules *modules, struct origin *origin, const struct mapped_by *by);

bool modules_same_file(const struct stat *a, const struct stat *b);

void origin_release(struct origin *origin);

/* Unload modules that no process maps any longer, beyond a small reserve. */
void modules_trim(struct modules *modules);
void modules_free(struct modules *modules);
