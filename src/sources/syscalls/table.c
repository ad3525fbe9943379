/* Naming system calls.
 *
 * A call that is newer than the build is named for its number, as syscall_999. A 32-bit program
 * is told by the place of its vDSO, and its arguments are not named. On arm64 its calls are
 * named syscall32_NUMBER, and cannot be chosen by name. A kernel without CONFIG_FTRACE_SYSCALLS
 * gives six plain words for any call's arguments. */
#include "sources/syscalls/table.h"

#include <string.h>

#include "base/error.h"
#include "base/patterns.h"
#include "base/scope.h"

static const char *const native[SYSCALL_NUMBERS] = {
#include "sources/syscalls/syscalls_native.h"
};

static const char *const compat[SYSCALL_NUMBERS] = {
#ifdef __x86_64__
#include "sources/syscalls/syscalls_i386.h"
#endif
};

/* Those newer than the oldest headers that this builds with. All architectures number them alike.
 */
enum {
    FIRST_RECENT = 441
};
/* clang-format off */
static const char *const recent[] = {
    "epoll_pwait2", "mount_setattr", "quotactl_fd", "landlock_create_ruleset", "landlock_add_rule",
    "landlock_restrict_self", "memfd_secret", "process_mrelease", "futex_waitv",
    "set_mempolicy_home_node", "cachestat", "fchmodat2", "map_shadow_stack", "futex_wake",
    "futex_wait", "futex_requeue", "statmount", "listmount", "lsm_get_self_attr",
    "lsm_set_self_attr", "lsm_list_modules", "mseal", "setxattrat", "getxattrat", "listxattrat",
    "removexattrat", "open_tree_attr", "file_getattr", "file_setattr",
};
/* clang-format on */

static const char *known_name(uint32_t id)
{
    uint32_t number = id % SYSCALL_NUMBERS;
    if (id == SYSCALL_INVALID)
        return "invalid";
    const char *name = (id == number ? native : compat)[number];
    return name || number - FIRST_RECENT >= COUNT_OF(recent) ? name : recent[number - FIRST_RECENT];
}

const char *syscall_table_name(uint32_t id, char buffer[SYSCALL_NAME_MAX])
{
    if (known_name(id))
        return known_name(id);
    snprintf(buffer, SYSCALL_NAME_MAX, "syscall%s_%u", id < SYSCALL_NUMBERS ? "" : "32",
             id % SYSCALL_NUMBERS);
    return buffer;
}

static int match_all(const char *text, bool chosen[SYSCALL_IDS])
{
    struct patterns *patterns;
    char buffer[SYSCALL_NAME_MAX];
    int err = patterns_parse(text, &patterns), count = 0;
    for (uint32_t id = 0; !err && id < SYSCALL_IDS; id++)
        count += chosen[id] = patterns_match(patterns, syscall_table_name(id, buffer));
    patterns_free(patterns);
    return err ?: count;
}

/* A misspelt name among others would else pass for a call that was never made. */
static int check_each(const char *text)
{
    bool chosen[SYSCALL_IDS], in_regex = false;
    scoped_free char *copy = strdup(text);
    if (!copy)
        return fail_memory();
    for (char *rest = copy, *item; (item = strsep(&rest, ","));) {
        item += strspn(item, "! \t\r\n");
        const char *slash = strchr(item, '/');
        if (slash && slash == strrchr(item, '/'))
            in_regex = !in_regex;
        else if (*item && !in_regex && !match_all(item, chosen))
            return fail(EINVAL,
                        "no system call of this machine matches \"%.200s\". `man 2 syscalls` lists "
                        "them, and a pattern such as '*stat*' takes all the variants of one.",
                        item);
    }
    return 0;
}

static bool passes(const struct syscall_choice *choice, uint32_t number)
{
    uint32_t twin = number + SYSCALL_NUMBERS;
    return number < SYSCALL_NUMBERS &&
           (choice->chosen[number] || (choice->chosen[twin] && known_name(twin)));
}

static void write_filter(struct syscall_choice *choice)
{
    char *at = choice->filter, *limit = at + sizeof choice->filter - 64;
    at += sprintf(at, "id<0");
    if (choice->chosen[SYSCALL_INVALID])
        at += sprintf(at, "||id>=%d", SYSCALL_NUMBERS);
    for (uint32_t first = 0, last; first < SYSCALL_NUMBERS && at < limit; first = last + 1) {
        if (!passes(choice, last = first))
            continue;
        while (passes(choice, last + 1))
            last++;
        at += first == last ? sprintf(at, "||id==%u", first)
                            : sprintf(at, "||(id>=%u&&id<=%u)", first, last);
    }
    if (at >= limit)
        *choice->filter = '\0';
}

int syscall_table_choose(const char *patterns, struct syscall_choice *choice)
{
    int count = match_all(patterns, choice->chosen), err = count < 0 ? count : check_each(patterns);
    if (err)
        return err;
    if (!count)
        return fail(EINVAL, "\"%.200s\" leaves out every system call", patterns);
    *choice->filter = '\0';
    if (count < SYSCALL_IDS)
        write_filter(choice);
    return 0;
}
