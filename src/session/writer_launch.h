/* Starting the writer process so that the program cannot tell: it gets no SIGCHLD, and its wait()
 * finds no child. */
#pragma once

#include <sys/types.h>

/* It gets `socket`. Sets *keeper to a process that the caller must wait for with __WCLONE once the
 * writer has ended, or to 0. Threads: one of ours, which blocks all signals. */
int writer_launch(int socket, pid_t *keeper);
