/* Running the self-tests, so that one which crashes or hangs is a result like any other. */
#include "self_test.h"

#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli.h"

enum {
    LONGEST_TEST_SECONDS = 60
};

static const struct self_test *running;

enum test_outcome self_test_result(enum test_outcome outcome, const char *format, ...)
{
    static const char *const words[] = {
        [TEST_PASSED] = "pass", [TEST_FAILED] = "FAIL", [TEST_SKIPPED] = "skip"};
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    /* An error's first line has the cause, and plain `doctor` gives the remedy. */
    printf("%-5s %-20s %.*s\n", words[outcome], running->name, (int)strcspn(text, "\n"), text);
    fflush(stdout);
    return outcome;
}

/* The lines of /proc/cpuinfo that name the first CPU, on x86-64 and on arm64. */
static void print_cpu(void)
{
    static const char *const keys[] = {"model name", "cpu family",      "model",    "stepping",
                                       "microcode",  "CPU implementer", "CPU part", "CPU revision"};
    FILE *file = fopen("/proc/cpuinfo", "re");
    const char *separator = "";
    for (char line[256]; file && fgets(line, sizeof line, file) && *line != '\n';) {
        const char *value = strstr(line, ": ");
        line[strcspn(line, "\n")] = '\0';
        line[strcspn(line, "\t")] = '\0';
        for (size_t i = 0; value && i < CLI_COUNT(keys); i++) {
            if (strcmp(line, keys[i]) != 0)
                continue;
            printf("%s%s %s", separator, line, value + strlen(": "));
            separator = ", ";
        }
    }
    if (file)
        fclose(file);
    printf("\n");
}

static void print_machine(void)
{
    struct utsname system = {0};
    uname(&system);
    printf("ownperf %s on Linux %s, %s, %ld CPUs, %s\n", ownperf_version(), system.release,
           system.machine, sysconf(_SC_NPROCESSORS_ONLN), geteuid() ? "not root" : "as root");
    print_cpu();
    printf("\n");
    fflush(stdout);
}

static enum test_outcome run_in_child(const char *folder)
{
    pid_t child = fork();
    if (child < 0)
        return self_test_result(TEST_FAILED, "cannot start a process: %m");
    if (!child) {
        alarm(LONGEST_TEST_SECONDS);
        if (chdir(folder))
            _exit(self_test_result(TEST_FAILED, "cannot enter %s: %m", folder));
        _exit(running->run());
    }
    int status;
    if (waitpid(child, &status, 0) < 0)
        return self_test_result(TEST_FAILED, "cannot wait for the test: %m");
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    if (WTERMSIG(status) == SIGALRM)
        return self_test_result(TEST_FAILED, "it did not end within %d s", LONGEST_TEST_SECONDS);
    return self_test_result(TEST_FAILED, "it was killed by SIG%s",
                            sigabbrev_np(WTERMSIG(status)) ?: "RT");
}

int self_test_all(void)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s/ownperf-test-XXXXXX", secure_getenv("TMPDIR") ?: "/tmp");
    if (!mkdtemp(folder))
        return cli_fail(1, "cannot make a directory for the tests, %s: %m", folder);
    signal(SIGCHLD, SIG_DFL);
    print_machine();

    bool failed = false;
    for (running = self_tests; running->name; running++) {
        enum test_outcome outcome = run_in_child(folder);
        failed |= outcome != TEST_PASSED && outcome != TEST_SKIPPED;
    }
    cli_remove_tree(folder);
    if (failed)
        printf("\nA result is wrong. Please put all of this in a bug report.\n");
    return failed;
}
