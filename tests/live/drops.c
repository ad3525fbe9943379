/* Usage: drops SCENARIO    With OWNPERF_ATTACH=1, as root. Gives up privileges in one of the usual
 * ways, and waits until no thread has more than the first. */
#include <dirent.h>
#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <ownperf/trace.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/check.h"

enum {
    NOBODY = 65534,
    SET_IDS = 1 << CAP_SETUID | 1 << CAP_SETGID,
};

static void keep_only(uint32_t capabilities)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct words[2] = {{capabilities, capabilities, 0}};
    CHECK(!syscall(SYS_capset, &header, words));
}

/* Empty if the thread has ended. */
static void read_privileges(const char *tid, char out[1024])
{
    char line[300];
    snprintf(line, sizeof line, "/proc/self/task/%s/status", tid);
    FILE *status = fopen(line, "r");
    for (*out = '\0'; status && fgets(line, sizeof line, status);)
        if (strstr(line, "Uid:") || strstr(line, "Gid:") || strstr(line, "CapPrm:") ||
            strstr(line, "CapEff:"))
            out = stpcpy(out, line);
    if (status)
        fclose(status);
}

static bool all_alike(int count)
{
    char first[1024], other[1024];
    DIR *threads = opendir("/proc/self/task");
    bool alike = true;
    CHECK(threads);
    read_privileges("..", first);
    for (struct dirent *entry; (entry = readdir(threads));)
        if (entry->d_name[0] != '.') {
            read_privileges(entry->d_name, other);
            alike &= !strcmp(first, other);
            count--;
        }
    closedir(threads);
    return alike && !count;
}

static void await_alike(int count)
{
    for (int waited = 0; !all_alike(count); waited++) {
        CHECK(waited < 30000);
        usleep(1000);
    }
}

static void *change_user(void *unused)
{
    for (int i = 0; i < 50; i++)
        CHECK(!seteuid(NOBODY) && setgid(NOBODY) && !seteuid(0));
    CHECK(!setgid(NOBODY) && !setuid(NOBODY) && setuid(0) && errno == EPERM);
    return unused;
}

static void keep_capabilities(void)
{
    CHECK(!prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0) && !setresuid(NOBODY, NOBODY, NOBODY));
    CHECK(setgid(NOBODY) && errno == EPERM);
    keep_only(SET_IDS);
    CHECK(!setresgid(NOBODY, NOBODY, NOBODY) && !setgroups(0, NULL));
    keep_only(0);
}

int main(int argc, char **argv)
{
    pthread_t thread;
    int status;
    OWNPERF_SPAN("drop");
    CHECK(argc == 2);
    if (!strcmp(argv[1], "child") && fork())
        return wait(&status) < 0 || status;

    if (!strcmp(argv[1], "user")) {
        change_user(NULL);
    } else if (!strcmp(argv[1], "thread")) {
        CHECK(!pthread_create(&thread, NULL, change_user, NULL) && !pthread_join(thread, NULL));
    } else if (!strcmp(argv[1], "capabilities")) {
        keep_only(0);
        CHECK(setuid(NOBODY) && errno == EPERM);
    } else if (!strcmp(argv[1], "without-libc")) {
        CHECK(!syscall(SYS_setresuid, NOBODY, NOBODY, NOBODY));
    } else {
        keep_capabilities();
    }
    await_alike(2);
    return 0;
}
