"""The preloaded library's interposers must not wait for anything that libc's functions do not."""
from support import run

LIBRARY = """
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

static void *set_up(void *unused)
{
    cpu_set_t cpus;
    if (pthread_setname_np(pthread_self(), "worker") || sched_getaffinity(0, sizeof cpus, &cpus) ||
        pthread_setaffinity_np(pthread_self(), sizeof cpus, &cpus))
        abort();
    return unused;
}

__attribute__((constructor)) static void start(void)
{
    pthread_t thread;
    alarm(30); /* ends a deadlock */
    if (pthread_create(&thread, NULL, set_up, NULL) || pthread_join(thread, NULL))
        abort();
}
"""

PROGRAM = """
#include <dlfcn.h>
#include <stdio.h>

int main(void)
{
    puts(dlopen("./worker.so", RTLD_NOW) ? "loaded" : dlerror());
}
"""


def test_a_thread_names_itself_while_a_constructor_waits_for_it(timer):
    """The loader's lock is held meanwhile, so looking a function up would deadlock."""
    run("gcc", "-shared", "-fPIC", "-pthread", "-xc", "-", "-o", "worker.so", input=LIBRARY)
    run("gcc", "-xc", "-", "-o", "program", "-ldl", input=PROGRAM)
    assert timer.record("./program").stdout == "loaded\n"
