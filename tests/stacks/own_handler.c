/* A sample that falls in ownperf's signal handler, on the alternate stack, is ownperf's own and not
 * a truncated one of the program's. This program plays the preloaded library. */
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/channel/program.h"
#include "support/stand_in.h"

static uint8_t alternate[128 << 10], copy[sizeof alternate];
static uint64_t registers[REGISTER_COUNT];

__attribute__((no_sanitize_address)) static void handler(int number)
{
    static ucontext_t context;
    (void)number;
    getcontext(&context);
    registers_from_context(registers, &context);
    for (size_t i = 0; i < sizeof copy; i++)
        copy[i] = ((volatile uint8_t *)alternate)[i];
}

/* With this program's code mapped under `name`. */
static const char *stack_as(const char *name)
{
    struct collector *c = collector_new();
    begin_with_system(c, &live_system);
    collector_set_time(c, clock_now());
    struct process *self = tasks_fork(&c->tasks, getpid(), 0);
    CHECK(tasks_read_maps(&c->tasks, self, c->out.time));

    char path[PATH_MAX];
    const struct mapping *own = code_map_find(&self->code, (uintptr_t)handler, c->out.time);
    snprintf(path, sizeof path, "/nowhere/%s", name);
    tasks_map_code(&c->tasks, self, NULL,
                   &(struct code){own->start, own->end, own->offset, path, own->origin->inode});

    const size_t unused = registers[REGISTER_SP] - (uintptr_t)alternate;
    const struct stack_copy stack = {registers[REGISTER_SP], copy + unused, sizeof copy - unused};
    collector_sample(
        c, &(struct capture){tasks_thread(&c->tasks, self, getpid()), 1, registers, stack});
    CHECK_EQ(c->out.error, 0);
    collector_free(c);
    return spelt.last_sample;
}

int main(void)
{
    CHECK_EQ(sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL), 0);
    CHECK_EQ(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK},
                       NULL),
             0);
    CHECK_EQ(raise(SIGUSR1), 0);

    CHECK(!strcmp(stack_as(PRELOAD_NAME), "[ownperf];[signal];handler"));
    const char *programs = stack_as("program");
    CHECK(strstr(programs, "[truncated];") == programs);
    CHECK_CONTAINS(programs, ";[signal];handler");
    return 0;
}
