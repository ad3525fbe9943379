/* A recorder's connection to a program that runs with OWNPERF_ATTACH=1: agent/builtin/attach.h. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum {
    ATTACHMENT_ANSWER_MS = 10000 /* how long to wait for a process that the user has named */
};

struct attachment {
    int fd;       /* -1: none */
    bool awaited; /* an answer is overdue */
    bool ended;   /* by the program */
};

/* Have it sample into the memory `memory_fd`, or else trace into `trace_folder`. Fails with
 * -ECONNREFUSED if it does not listen. Call attachment_close() whether or not this succeeds. */
int attachment_open(struct attachment *attachment, pid_t pid, int memory_fd,
                    const char *trace_folder);

/* The steps of that, for a caller that cannot wait: connect, take the greeting, ask, and take the
 * answer. Taking a reply fails with -ETIMEDOUT if there is none yet, and may then be tried again.
 */
int attachment_connect(struct attachment *attachment, pid_t pid);
int attachment_take_reply(const struct attachment *attachment, int milliseconds);
int attachment_ask(const struct attachment *attachment, int memory_fd, const char *trace_folder);

/* Name the process in the message of a step that has failed. Returns `error`. */
int attachment_explain(pid_t pid, int error);

/* Have its sampler scan for new threads and libraries. A program that is stopped or starved does so
 * later. */
void attachment_request_scan(struct attachment *attachment);

/* Have this thread of it take a sample now. Threads: any. */
void attachment_request_sample(const struct attachment *attachment, uint32_t tid);

/* Have it stop, and wait a little for that. */
void attachment_close(struct attachment *attachment);

/* The same, without waiting. */
void attachment_abandon(struct attachment *attachment);

/* Add to the message of a failure to attach how a program is made ready for it. Returns `error`. */
int attachment_advise(int error);
