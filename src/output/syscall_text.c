#include "output/syscall_text.h"

#include <inttypes.h>
#include <string.h>

#include "base/scope.h"

enum {
    FIRST_RESTART = 512
};

int64_t syscall_argument(const struct ownperf_profile *p, const struct profile_syscall *call,
                         size_t index)
{
    enum syscall_type type = p->syscalls.names.at[call->name].parameters[index].type;
    int64_t bits = (int64_t)call->arguments[index];
    if (type == SYSCALL_INT)
        return (int32_t)bits;
    return type == SYSCALL_UNSIGNED ? (uint32_t)bits : bits;
}

const char *syscall_error(const struct profile_syscall *call)
{
    /* The kernel's internal errors, for a call that a signal interrupted. The program never sees
     * them. */
    static const char *const restarts[] = {"ERESTARTSYS", "ERESTARTNOINTR", "ERESTARTNOHAND", NULL,
                                           "ERESTART_RESTARTBLOCK"};
    if (!syscall_failed(call->flags, call->result))
        return NULL;
    size_t restart = -call->result - FIRST_RESTART;
    return restart < COUNT_OF(restarts) ? restarts[restart] : strerrorname_np((int)-call->result);
}

const char *syscall_state(uint8_t flags)
{
    if (flags & SYSCALL_END_LOST)
        return "end_lost";
    if (flags & SYSCALL_UNFINISHED)
        return "unfinished";
    if (flags & SYSCALL_NO_RETURN)
        return "no_return";
    return flags & SYSCALL_NO_START ? "no_start" : "whole";
}

/* Where the type does not say, a large number is taken for an address. */
static int put_number(char *at, enum syscall_type type, int64_t value)
{
    if (value && (type == SYSCALL_POINTER || (type == SYSCALL_WORD && value > UINT32_MAX)))
        return sprintf(at, "%#" PRIx64, value);
    return sprintf(at, "%" PRId64, value);
}

static void put_outcome(char *at, const struct profile_syscall *call)
{
    if (call->flags & SYSCALL_END_LOST)
        stpcpy(at, "? (its end was lost)");
    else if (call->flags & SYSCALL_UNFINISHED)
        stpcpy(at, "? (unfinished)");
    else if (!syscall_returned(call->flags))
        stpcpy(at, "? (never returned)");
    else if (syscall_error(call))
        stpcpy(at, syscall_error(call));
    else
        put_number(at, SYSCALL_WORD, call->result);
}

const char *syscall_format(const struct ownperf_profile *p, const struct profile_syscall *call,
                           char text[SYSCALL_TEXT_MAX])
{
    const struct syscall_name *name = &p->syscalls.names.at[call->name];
    char *at = stpcpy(stpcpy(text, name->name), call->flags & SYSCALL_NO_START ? "(..." : "(");
    for (size_t i = 0; i < call->argument_count; i++) {
        at = stpcpy(stpcpy(stpcpy(at, i ? ", " : ""), name->parameters[i].name), "=");
        at += put_number(at, name->parameters[i].type, syscall_argument(p, call, i));
    }
    put_outcome(stpcpy(at, ") = "), call);
    return text;
}

const char *next_function_name(struct line_walk *walk)
{
    const struct profile_line *line = line_walk_next(walk);
    return line ? walk->code->functions.at[line->function].name : NULL;
}

struct line_walk kernel_walk(const struct ownperf_profile *p, uint32_t stack, bool waiting)
{
    struct line_walk walk = {&p->code, stack}, ahead = walk;
    for (const char *name; waiting && (name = next_function_name(&ahead)); walk = ahead) {
        name += strspn(name, "_");
        if (strncmp(name, "schedule", 8) != 0 && strncmp(name, "io_schedule", 11) != 0)
            break;
    }
    return walk;
}

const char *kernel_function(const struct ownperf_profile *p, uint32_t stack, bool waiting)
{
    struct line_walk walk = kernel_walk(p, stack, waiting);
    return next_function_name(&walk) ?: "[kernel]";
}
