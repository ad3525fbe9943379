/* The limits of catching command lines.
 *
 * A process that lives for under a millisecond may be gone before /proc is read, and then shows
 * only its name. One that runs a setuid or unreadable program and ends as soon keeps its
 * parent's name. */
#include "sources/perf/commands.h"

#include "agent/channel/protocol.h"
#include "os/clock.h"

enum {
    TRIES_MAX = 200
};

void commands_await(struct commands *commands, struct tasks *tasks, uint32_t pid)
{
    output_failed(tasks->out, vec_push(&commands->awaited, (struct awaited){.pid = pid}));
}

static void finish(struct commands *commands, struct tasks *tasks, struct awaited *a)
{
    if (a->text && a->read_at <= tasks->out->time)
        tasks_command(tasks, a->pid, a->text, a->size);
    free(a->text);
    *a = commands->awaited.at[--commands->awaited.count];
}

void commands_settle(struct commands *commands, struct tasks *tasks, uint32_t pid)
{
    for (size_t i = commands->awaited.count; i--;)
        if (commands->awaited.at[i].pid == pid)
            finish(commands, tasks, &commands->awaited.at[i]);
}

/* Returns whether it is worth trying again. */
static bool try_reading(struct tasks *tasks, struct awaited *a)
{
    char text[COMMAND_MAX + 1];
    ssize_t size = proc_command(a->pid, text, sizeof text);
    if (size > 0 && (a->text = output_allocated(tasks->out, malloc(size)))) {
        memcpy(a->text, text, size);
        a->size = size;
        a->read_at = clock_now();
    }
    return size >= 0 && a->tries++ < TRIES_MAX;
}

bool commands_poll(struct commands *commands, struct tasks *tasks)
{
    for (size_t i = commands->awaited.count; i--;) {
        struct awaited *a = &commands->awaited.at[i];
        if (a->text || !try_reading(tasks, a))
            finish(commands, tasks, a);
    }
    return commands->awaited.count;
}

void commands_free(struct commands *commands)
{
    vec_each (a, &commands->awaited)
        free(a->text);
    vec_free(&commands->awaited);
}
