/* Reaching tracefs, the file system that describes the kernel's tracepoints. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct tracefs_mount {
    char path[256]; /* "" if none was found */
    bool is_private;
    int fd; /* of a private one */
};

/* Find a mount in which a tracepoint, given as "GROUP/NAME", can be read. Where tracefs is not
 * mounted, make a mount that nobody else sees. Returns -ENODEV if there is none at all, and else
 * how the most promising one fared. It sets no message. Close the mount whatever the result. */
int tracefs_mount_open(struct tracefs_mount *mount, const char *tracepoint, uint64_t *id);
void tracefs_mount_close(struct tracefs_mount *mount);

/* The number by which perf events know a tracepoint. */
int tracefs_read_id(const struct tracefs_mount *mount, const char *tracepoint, uint64_t *id);
