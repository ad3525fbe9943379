#include "events/roles.h"

/* clang-format off */
#define AT(field) offsetof(struct event, field)
#define THE(what, field) {NUMBERED_##what, AT(field)}

const struct event_role event_roles[EVENT_KINDS] = {
    [EVENT_UNSAMPLED] = {ROLE_STANDS, .pid = AT(unsampled.pid), .tid = AT(unsampled.tid)},
    [EVENT_WARNING] = {ROLE_STANDS, .pid = AT(warning.pid)},
    [EVENT_CPU_TIME] = {ROLE_PASSES, .pid = AT(cpu_time.pid)},
    [EVENT_FORK] = {ROLE_STANDS, .pid = AT(fork.pid)},
    [EVENT_EXEC] = {ROLE_STANDS, .pid = AT(exec.pid)},
    [EVENT_COMMAND] = {ROLE_STANDS, .pid = AT(command.pid)},
    [EVENT_EXIT] = {ROLE_PASSES, .pid = AT(exit.pid)},
    [EVENT_THREAD] = {ROLE_PASSES, .pid = AT(thread.pid), .tid = AT(thread.tid)},
    [EVENT_MODULE] = {ROLE_DEFINES, THE(MODULE, module.id)},
    [EVENT_FUNCTION] = {ROLE_DEFINES, THE(FUNCTION, function.id), {THE(MODULE, function.module)}},
    [EVENT_FRAME] = {ROLE_DEFINES, THE(FRAME, frame.id), {THE(FUNCTION, frame.function)}},
    [EVENT_STACK] = {ROLE_DEFINES, THE(STACK, stack.id)},
    [EVENT_SAMPLE] = {ROLE_PASSES, .uses = {THE(STACK, sample.stack)}, .tid = AT(sample.tid)},
    [EVENT_TRACING] = {ROLE_STANDS},
    [EVENT_SWITCH] = {ROLE_PASSES, .tid = AT(run_state.tid)},
    [EVENT_WAIT] = {ROLE_PASSES, .uses = {THE(STACK, wait.stack)}, .tid = AT(wait.tid)},
    [EVENT_WALL] = {ROLE_STANDS},
    [EVENT_FRAME_SOURCE] = {ROLE_AMENDS, THE(FRAME, frame_source.frame),
                            {THE(FUNCTION, frame_source.function)}},
    [EVENT_SYSCALLS] = {ROLE_STANDS},
    [EVENT_SYSCALL_NAME] = {ROLE_DEFINES, THE(SYSCALL, syscall_name.id)},
    [EVENT_SYSCALL] = {ROLE_PASSES, .uses = {THE(SYSCALL, syscall.name), THE(STACK, syscall.stack)},
                       .tid = AT(syscall.tid)},
    [EVENT_KERNEL_SAMPLE] = {ROLE_PASSES, .uses = {THE(STACK, kernel_sample.stack)}},
    [EVENT_SITE] = {ROLE_STANDS},
    [EVENT_TRACEPOINT] = {ROLE_STANDS},
};
/* clang-format on */
