"""Programs that start threads and load libraries in ways that strain the preloaded library."""
import shutil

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


MANY_LIBRARIES = """
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

int main(void)
{
    void *handles[200];
    for (int i = 0; i < 200; i++) {
        char path[32];
        snprintf(path, sizeof path, "./copy%d.so", i);
        if (!(handles[i] = dlopen(path, RTLD_NOW)))
            return 1;
    }
    void (*spin)(void) = dlsym(handles[199], "spin");
    for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end;)
        spin();
    for (int i = 0; i < 200; i++)
        dlclose(handles[i]);
}
"""


def test_the_table_of_libraries_grows(timer):
    run("gcc", "-shared", "-fPIC", "-xc", "-", "-o", "spin.so",
        input="void spin(void) { for (volatile int i = 0; i < 1000000; i++); }")
    for i in range(200):
        shutil.copy("spin.so", f"copy{i}.so")
    run("gcc", "-xc", "-", "-o", "program", "-ldl", input=MANY_LIBRARIES)
    timer.record("./program")
    assert timer.stacks().share("main", "spin") > 50
