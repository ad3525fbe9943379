/* Having the library's threads give up what the program gives up.
 *
 * The kernel keeps IDs and capabilities for each thread. glibc repeats a set-ID call, such as
 * setuid(), in all of them, and aborts if the results differ. Nothing repeats capset(),
 * PR_SET_KEEPCAPS or a bare system call. So each thread of ours follows the program's first thread:
 * just before it repeats a set-ID call, and when one of them checks and finds a change. */
#pragma once

#include <ownperf/base.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

/* Whether the calling thread has any capability. If not, it can never gain one, and the rest do
 * nothing. If so, whoever starts a thread of ours must wait until that thread has entered. */
OWNPERF_API bool ownperf_private_privileges_held(void);

/* The first and last calls of a thread of ours. */
OWNPERF_API void ownperf_private_privileges_enter(void);
OWNPERF_API void ownperf_private_privileges_leave(void);

/* Keep /proc's status file open, so that it can still be read after chroot(). For a thread with a
 * descriptor table of its own. */
OWNPERF_API void ownperf_private_privileges_keep_file(void);

/* Check, if that is due or the first thread's capabilities have changed, and tell our other threads
 * of a change. Returns how many nanoseconds may pass before the next call, which is also due when
 * a wait has ended with EINTR; UINT64_MAX once there is nothing left to give up. */
OWNPERF_API uint64_t ownperf_private_privileges_poll(void);

/* For the handler of glibc's set-ID signal, in any thread, before glibc's own. */
void privileges_on_signal(const siginfo_t *info);
