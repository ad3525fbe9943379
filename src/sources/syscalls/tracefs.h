/* What only tracefs tells: the IDs of the kernel's tracepoints, and the parameters of its calls. */
#pragma once

#include "events/syscall.h"
#include "sources/tracefs_mount.h"

enum {
    SYSCALL_PARAMETERS_MAX = SYSCALL_ARGUMENTS * (SYSCALL_NAME_MAX + 3)
};

struct tracefs {
    struct tracefs_mount mount;
    uint64_t enter_id, exit_id; /* of raw_syscalls */
};

/* Fails, with the cause and the remedy, unless this user may trace system calls. Where tracefs is
 * not mounted, it makes a mount that nobody else sees. Call tracefs_close() whatever the result. */
int tracefs_open(struct tracefs *tracefs);
void tracefs_close(struct tracefs *tracefs);

/* Both of those. */
int tracefs_check(void);

/* As events/syscall.h has them. Six plain words if the kernel does not say, or `name` is NULL. */
void tracefs_parameters(const struct tracefs *tracefs, const char *name,
                        char parameters[SYSCALL_PARAMETERS_MAX]);
