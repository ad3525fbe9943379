/* Every type of source. To add one, add a line here.
 *
 * Hooks are called in this order, except that the types which edit a command's environment come
 * first. These depend on the order:
 * - The trace session is made before others are invited to it.
 * - Perf has the first choice of locked memory.
 * - The engines start before the sampler thread that uses them, and end after it.
 * - A group's CPU time counts from when the engine has started, and titles follow CPU times.
 * - A wait is emitted before the switch that ends it. */
#include "session/recorder.h"

#define EACH_SOURCE(X)         \
    X(trace_source)            \
    X(trace_invitation_source) \
    X(preloaded_timer_source)  \
    X(perf_source)             \
    X(builtin_timer_source)    \
    X(syscall_source)          \
    X(heap_source)             \
    X(pt_source)               \
    X(lock_source)             \
    X(wall_source)             \
    X(group_time_source)       \
    X(title_source)            \
    X(switch_source)           \
    X(wakeup_source)           \
    X(pressure_source)         \
    X(throttling_source)

#define DECLARE(name) extern const struct source_type name;
#define ADDRESS(name) &(name),

EACH_SOURCE(DECLARE)

const struct source_type *const *source_list(void)
{
    static const struct source_type *const types[] = {EACH_SOURCE(ADDRESS) NULL};
    return types;
}
