/* Stands in for terminal.c. Callers ask terminal_load() first. */
#include "../cli.h"
#include "terminal.h"

bool terminal_load(void)
{
    return cli_fail(false,
                    "this ownperf was built without ncurses, so it prints plain tables. For "
                    "the live screen, install libncurses-dev and build with -Dncurses=enabled.");
}

bool terminal_open(void)
{
    return false;
}

void terminal_close(void)
{
}

int terminal_fd(void)
{
    return -1;
}

const sigset_t *terminal_waiting_mask(void)
{
    return NULL;
}

int terminal_key(void)
{
    return 0;
}

int terminal_erase(void)
{
    return 0;
}

int terminal_put(int line, enum style style, const char *text)
{
    (void)line, (void)style, (void)text;
    return 0;
}

void terminal_show(void)
{
}
