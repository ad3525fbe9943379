/* System time for a user who may not sample the kernel.
 *
 * The kernel then drops each sample that falls in it. So the timer engine runs beside the perf
 * engine, and takes a sample only after a tick that found its thread in the kernel. The signal
 * comes as the thread returns to user mode, where the stack is still that of the call or the fault.
 */
#pragma once

#include "collect/engine.h"

/* Each gives NULL if no such timer is needed, or if there can be none: system time is then a row of
 * its thread. The first is as timer_engine_open(). The second is for the caller, or a running
 * process that lets us attach. */
struct engine *system_timer_for_command(const struct engine_request *request, const char *path,
                                        char ***envp);
struct engine *system_timer_for_running(const struct engine_request *request);

/* Before the perf engine starts. It closes the timer, which may be NULL. */
void perf_adopt_system_timer(struct engine *perf_engine, struct engine *timer);
