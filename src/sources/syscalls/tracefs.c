#include "sources/syscalls/tracefs.h"

#include <string.h>

#include "base/error.h"
#include "base/scope.h"
#include "os/perf_access.h"
#include "os/sys.h"

#define MOUNT_COMMAND "sudo mount -t tracefs nodev /sys/kernel/tracing"

static int check_privilege(bool mounted)
{
    int code = perf_probe(false);
    if (code && code != -EACCES && !is_shortage(-code))
        return fail(EPERM,
                    "tracing system calls needs perf events, which are denied: %s.\n"
                    "To allow them: %s",
                    perf_denial(code).cause, perf_denial(code).remedy);
    int in_kernel = perf_probe(true);
    if (!in_kernel)
        return 0;
    if (is_shortage(-in_kernel))
        return fail(-in_kernel, "cannot trace system calls: %s", strerror(-in_kernel));
    /* The paranoid level that denies even the plainest event ignores CAP_PERFMON. */
    return fail(EPERM,
                "this user may not trace system calls. Run as root%s, or allow it to all: sudo "
                "sysctl kernel.perf_event_paranoid=1%s",
                code ? "" : " or with CAP_PERFMON",
                mounted ? "" : " (tracefs is needed too, and is not mounted: " MOUNT_COMMAND ")");
}

int tracefs_open(struct tracefs *tracefs)
{
    *tracefs = (struct tracefs){0};
    int code = tracefs_mount_open(&tracefs->mount, "raw_syscalls/sys_enter", &tracefs->enter_id);
    if (!code)
        code = tracefs_read_id(&tracefs->mount, "raw_syscalls/sys_exit", &tracefs->exit_id);
    int err = check_privilege(code != -ENODEV);
    if (err || !code)
        return err;
    if (is_shortage(-code) || (!*tracefs->mount.path && code != -ENODEV))
        return fail(-code, "cannot look for tracefs: %s", strerror(-code));
    if (code == -ENODEV)
        return fail(ENODEV, "tracing system calls needs tracefs, which is not mounted, and which "
                            "this process may not mount. To mount it: " MOUNT_COMMAND);
    if (code == -EACCES || code == -EPERM)
        return fail(EPERM,
                    "tracing system calls needs to read %s/events, which this user may not. Run as "
                    "root, or open it to your group: sudo mount -o remount,gid=%d,mode=750 %s",
                    tracefs->mount.path, getgid(), tracefs->mount.path);
    return fail(ENOTSUP,
                "this kernel has no tracepoints for system calls (%s/events/raw_syscalls: %s). Use "
                "one with CONFIG_EVENT_TRACING=y that is not locked down.",
                tracefs->mount.is_private ? "tracefs" : tracefs->mount.path, strerror(-code));
}

void tracefs_close(struct tracefs *tracefs)
{
    tracefs_mount_close(&tracefs->mount);
}

int tracefs_check(void)
{
    scoped(tracefs_close) struct tracefs tracefs = {0};
    return tracefs_open(&tracefs);
}

static bool is_among(const char *word, const char *list)
{
    char spaced[128];
    snprintf(spaced, sizeof spaced, " %.100s ", word);
    return strstr(list, spaced);
}

static enum syscall_type type_of(const char *type, const char *name)
{
    type += strncmp(type, "const ", 6) ? 0 : 6;
    if (strchr(type, '*') || is_among(name, " addr brk "))
        return SYSCALL_POINTER;
    /* Some calls declare a descriptor unsigned, or long. */
    if (is_among(name, " fd ") ||
        is_among(type, " int pid_t clockid_t timer_t mqd_t key_t key_serial_t rwf_t __s32 "))
        return SYSCALL_INT;
    if (!strcmp(type, "unsigned int") ||
        is_among(type, " unsigned u32 __u32 uint32_t uid_t gid_t qid_t umode_t "))
        return SYSCALL_UNSIGNED;
    return !strcmp(type, "long") || is_among(type, " off_t loff_t ") ? SYSCALL_LONG : SYSCALL_WORD;
}

/* A few calls go by another name inside the kernel. */
static const char *inner_name(const char *name)
{
    static const char *const pairs[][2] = {{"stat", "newstat"},        {"fstat", "newfstat"},
                                           {"lstat", "newlstat"},      {"uname", "newuname"},
                                           {"sendfile", "sendfile64"}, {"umount2", "umount"}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (!strcmp(name, pairs[i][0]))
            return pairs[i][1];
    return name;
}

/* Each is a line such as "field:const char * path; offset:16; size:8;", after the call's number. */
static void parse_format(const char *format, char *parameters)
{
    char declaration[128], size[8], *end = parameters;
    *end = '\0';
    for (int i = 0; i < SYSCALL_ARGUMENTS && (format = strstr(format + 1, "field:")); i++) {
        if (sscanf(format, "field:%127[^;]; offset:%*[0-9]; size:%7[0-9]", declaration, size) != 2)
            return;
        char *name = strrchr(declaration, ' ');
        if (!name || strcmp(size, "8") != 0)
            return;
        *name++ = '\0';
        name += strspn(name, "_");
        end += sprintf(end, "%s%c:%.*s", i ? " " : "", type_of(declaration, name),
                       SYSCALL_NAME_MAX - 1, name);
    }
}

void tracefs_parameters(const struct tracefs *tracefs, const char *name,
                        char parameters[SYSCALL_PARAMETERS_MAX])
{
    char path[512], format[2048];
    const char *number = NULL;
    snprintf(path, sizeof path, "%s/events/syscalls/sys_enter_%s/format", tracefs->mount.path,
             inner_name(name ?: ""));
    if (name && sys_read_file(path, format, sizeof format) > 0)
        number = strstr(format, "__syscall_nr;");
    if (number)
        parse_format(number, parameters);
    else
        strcpy(parameters, "w:arg1 w:arg2 w:arg3 w:arg4 w:arg5 w:arg6");
}
