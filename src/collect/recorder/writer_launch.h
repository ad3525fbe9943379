/* Starting the writer process so that the program cannot tell: it gets no SIGCHLD, and its wait()
 * finds no child. */
#pragma once

#include <limits.h>
#include <sys/types.h>

/* Threads: the program's, since it takes the loader's lock, which that thread may be holding.
 * Leaves "" if there is none. */
void writer_locate(char path[PATH_MAX]);

/* It gets `socket`. Sets *keeper to a process that the caller must wait for with __WCLONE once the
 * writer has ended, or to 0. Threads: one of ours, which blocks all signals. */
int writer_launch(const char *path, int socket, pid_t *keeper);
