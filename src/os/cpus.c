#include "os/cpus.h"

#include <ctype.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/sys.h"

#define CPU_FOLDER "/sys/devices/system/cpu/"

static bool take_number(const char **text, unsigned long *number)
{
    char *end;
    *text += strspn(*text, " \t");
    if (!isdigit((unsigned char)**text))
        return false;
    *number = strtoul(*text, &end, 10);
    *text = end + strspn(end, " \t\r\n");
    return *number < CPU_SETSIZE;
}

bool cpus_parse(const char *text, cpu_set_t *set)
{
    CPU_ZERO(set);
    for (text += strspn(text, " \t\r\n"); *text; text += *text == ',') {
        unsigned long first, last;
        if (!take_number(&text, &first))
            return false;
        last = first;
        if (*text == '-' && (text++, !take_number(&text, &last) || last < first))
            return false;
        for (; first <= last; first++)
            CPU_SET(first, set);
    }
    return true;
}

static bool read_list(const char *path, cpu_set_t *set)
{
    char text[4096];
    return sys_read_file(path, text, sizeof text) >= 0 && cpus_parse(text, set);
}

void cpus_online(cpu_set_t *set)
{
    if (read_list(CPU_FOLDER "online", set))
        return;
    CPU_ZERO(set);
    for (long cpu = sysconf(_SC_NPROCESSORS_CONF); cpu--;)
        CPU_SET(cpu, set);
}

static void remove_listed(cpu_set_t *set, const char *path)
{
    cpu_set_t listed;
    if (!read_list(path, &listed))
        return;
    CPU_AND(&listed, &listed, set);
    CPU_XOR(set, set, &listed);
}

void cpus_for_housekeeping(cpu_set_t *set)
{
    cpus_online(set);
    remove_listed(set, CPU_FOLDER "isolated");
    remove_listed(set, CPU_FOLDER "nohz_full");
    if (!CPU_COUNT(set))
        cpus_online(set);
}

/* A cpuset, a sandbox or a limit may refuse any of this, and the thread then works as it is. */
void cpus_do_housekeeping(const char *name, const cpu_set_t *known)
{
    cpu_set_t cpus;
    pthread_setname_np(pthread_self(), name);
    if (!known)
        cpus_for_housekeeping(&cpus);
    pthread_setaffinity_np(pthread_self(), sizeof cpus, known ?: &cpus);
    pthread_setschedparam(pthread_self(), SCHED_OTHER, &(struct sched_param){0});
}
