/* The program's end of writer_protocol.h. */
#pragma once

#include "output/metrics/metrics.h"
#include "session/fanout.h"
#include "sources/source.h"

struct writer_link;

/* writer_launch.c. Start the writer process so that the program cannot tell: it gets no SIGCHLD,
 * and its wait() finds no child. The writer gets `socket`. Sets *keeper to a process that the
 * caller must wait for with __WCLONE once the writer has ended, or to 0. Threads: one of ours,
 * which blocks all signals. */
int writer_launch(int socket, pid_t *keeper);

/* These run on the worker, in the process that starts the recording. */

/* Start the writer, and become a member. The events will be those that `fanout` passes on.
 * Sets the request's `trace_folder` and `pt_store`. Leaves nothing behind if it fails. */
int writer_link_open(const char *directory, struct recording_request *request,
                     const struct fanout *fanout, struct writer_link **link);

struct consumer *writer_link_consumer(struct writer_link *link);

/* Send the events that wait, and the time that the collector has reached. */
int writer_link_send(struct writer_link *link);

/* Whether a piece is due to end. Send all that belongs in it, and then have it cut. */
bool writer_link_awaits_cut(const struct writer_link *link);
int writer_link_cut(struct writer_link *link);

/* As writer_commit(). */
int writer_link_commit(struct writer_link *link);

/* For a recording with metrics, once it is committed: ask for those of traced events. */
int writer_link_fetch_totals(struct writer_link *link, struct metrics *metrics);

/* Close the socket, if it is still ours. Also in a forked child that has a copy. */
void writer_link_hang_up(struct writer_link *link);

/* These run on any thread of any member. A request takes effect once the starter has hung up. */

/* Ask for the recording's end. */
void writer_link_ask_to_stop(struct writer_link *link);

/* Cease to be a member, and ask for all to be written. If no other is left, the recording ends. */
void writer_link_leave(struct writer_link *link);

/* Wait until that is done. Returns the failure that ended the writing, if any. */
int writer_link_await(struct writer_link *link);

bool writer_link_starter_has_left(const struct writer_link *link);

/* After the end has been awaited. */
void writer_link_free(struct writer_link *link);
