/* Acting as the parent of a measured program: Ctrl-C, passing signals on, and its exit status. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Call before the child or any thread is started. The child inherits none of this. As PID 1 it
 * returns in another process: see init.h. False, after a message, on failure. */
bool supervise_start(void);

/* Whether we take this signal, and pass it on ourselves. */
bool supervise_handles(int number);

/* Pass SIGHUP and SIGQUIT on without stopping: services reload or dump their threads at them. */
void supervise_as_service(void);

/* Leave a signal as it was before supervise_start(). */
void supervise_release(int number);

/* Pass signals on to this child, those that have already come too. */
void supervise_child(pid_t pid);

/* Once the command has its copies, let go of the descriptors that we inherited, but for standard
 * error. Whoever is at the other end of a pipe then sees it close when the command closes it. */
void supervise_release_descriptors(void);

/* Wait until the descriptor is readable or a signal asks us to stop. */
void supervise_until(int fd);

/* For a caller that waits by itself: a descriptor that is readable once a signal has asked that. */
int supervise_stop_fd(void);

/* From now on Ctrl-C ends us at once, unless the command still runs. A summary can take long. */
void supervise_work_is_saved(void);

/* Unless the child is about to end, say that we wait for it, after the words `done`. */
void supervise_say_waiting(const char *done);

/* Wait for the child and return the status to exit with. Unless `done` is NULL, say so first, as
 * above. */
int supervise_reap(const char *done);

/* For a caller that reaps the command itself: the status to exit with, from that of waitpid(). */
int supervise_status(int wait_status);

/* Call last. If the command died of a signal, this dies of it too: a shell leaves a loop at Ctrl-C
 * only if its child did. Otherwise it returns `status`. */
int supervise_finish(int status);

/* Say why collection could not start, and become the command. Returns the status to exit with if
 * that fails. */
int supervise_exec_unmeasured(char **command);

/* Raise our limit on descriptors as far as we may. */
void supervise_raise_file_limit(void);

/* Fill those of the three standard descriptors that are closed, or a file of ours could get one of
 * their numbers, and with it our messages. A command still finds them closed. supervise_start()
 * does this by itself. */
void supervise_occupy_standard_descriptors(void);
