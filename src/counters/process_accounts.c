#include "counters/process_accounts.h"

#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/scope.h"
#include "base/shortage.h"
#include "os/clock.h"
#include "os/sys.h"

struct thread_switches {
    pid_t id;
    uint64_t switches;
};

struct family_member {
    pid_t id;
    uint64_t start_time; /* tells it from a later process of that ID */
    bool is_excluded;    /* it is older than the counting, or descends from one that is */
    bool is_orphan, has_ended;
    struct kernel_usage own, children;
    VEC(struct thread_switches) threads;
    uint64_t ended_switches; /* of its threads that are gone */
};

/* Also orders struct thread_switches, which starts with the ID. */
static int by_id(const void *a, const void *b)
{
    return COMPARE(*(const pid_t *)a, *(const pid_t *)b);
}

int process_threads(pid_t process, thread_list *threads)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task", process);
    threads->count = 0;
    scoped_dir DIR *folder = opendir(path);
    if (!folder)
        return errno == ENOENT || errno == ESRCH ? 0 : fail_errno("cannot read %s", path);
    int err = 0;
    for (const struct dirent *entry; !err && (entry = readdir(folder));)
        if (entry->d_name[0] != '.')
            err = vec_push(threads, (pid_t)strtol(entry->d_name, NULL, 10));
    vec_sort(threads, by_id);
    return err;
}

static bool read_thread_file(pid_t process, pid_t thread, const char *name, char *text, size_t size)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/%s", process, thread, name);
    return sys_read_file(path, text, size) > 0;
}

static bool read_switches(pid_t process, pid_t thread, uint64_t *switches)
{
    char text[16384];
    if (!read_thread_file(process, thread, "status", text, sizeof text))
        return false;
    static const char *const keys[] = {"\nvoluntary_ctxt_switches:",
                                       "\nnonvoluntary_ctxt_switches:"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        const char *line = strstr(text, keys[i]);
        if (!line)
            return false;
        *switches += strtoull(line + strlen(keys[i]), NULL, 10);
    }
    return true;
}

static void add(struct kernel_usage *sum, struct kernel_usage more)
{
    sum->cpu_ns += more.cpu_ns;
    sum->switches += more.switches;
    sum->minor_faults += more.minor_faults;
    sum->major_faults += more.major_faults;
}

static struct kernel_usage excess(struct kernel_usage a, struct kernel_usage b)
{
    return (struct kernel_usage){a.cpu_ns - MIN(a.cpu_ns, b.cpu_ns),
                                 a.switches - MIN(a.switches, b.switches),
                                 a.minor_faults - MIN(a.minor_faults, b.minor_faults),
                                 a.major_faults - MIN(a.major_faults, b.major_faults)};
}

/* Raise each figure to what it is `now`, and add the rise to `sum` unless that is NULL. */
static void raise_to(struct kernel_usage *figures, struct kernel_usage now,
                     struct kernel_usage *sum)
{
    struct kernel_usage rise = excess(now, *figures);
    add(figures, rise);
    if (sum)
        add(sum, rise);
}

static struct family_member *find_member(const struct process_accounts *accounts, pid_t id)
{
    vec_each (member, &accounts->family)
        if (member->id == id)
            return member;
    return NULL;
}

/* Moves the members. */
static int add_children(struct process_accounts *accounts, pid_t process, pid_t thread,
                        bool is_excluded)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/children", process, thread);
    scoped_file FILE *list = sought(file_from_fd(sys_open(path), "r"));
    int err = 0;
    for (char word[16]; !err && list && fscanf(list, "%15s", word) == 1;) {
        struct family_member child = {(pid_t)strtol(word, NULL, 10), .is_excluded = is_excluded};
        if (!find_member(accounts, child.id))
            err = vec_push(&accounts->family, child);
    }
    return err;
}

/* Replace its threads with those in `ids`, keeping the last figure of any that has ended. */
static int update_threads(struct process_accounts *accounts, struct family_member *member,
                          const thread_list *ids)
{
    __typeof__(member->threads) now = {.room = ids->count + 1};
    if (!(now.at = calloc(now.room, sizeof *now.at)))
        return fail_memory();
    uint64_t live = 0;
    vec_each (id, ids) {
        struct thread_switches thread = {.id = *id};
        if (read_switches(member->id, *id, &thread.switches)) {
            now.at[now.count++] = thread;
            live += thread.switches;
        }
    }
    vec_each (old, &member->threads)
        if (!bsearch(old, now.at, now.count, sizeof *old, by_id)) {
            member->ended_switches += old->switches;
            accounts->switches_gap = true;
        }
    vec_free(&member->threads);
    member->threads = now;
    raise_to(&member->own, (struct kernel_usage){.switches = member->ended_switches + live},
             &accounts->own);
    return 0;
}

struct process_stat {
    pid_t parent;
    uint64_t start_time, ignored_signals;
    struct kernel_usage own, children;
};

/* False if the process is gone. */
static bool read_stat(pid_t process, struct process_stat *stat)
{
    /* As proc(5) numbers the fields. */
    enum {
        PARENT = 4,
        MINOR = 10,
        CHILDREN_MINOR,
        MAJOR,
        CHILDREN_MAJOR,
        CHILDREN_USER = 16,
        CHILDREN_SYSTEM,
        START_TIME = 22,
        IGNORED = 33
    };
    char path[64], text[1024];
    snprintf(path, sizeof path, "/proc/%d/stat", process);
    char *at = sys_read_file(path, text, sizeof text) > 0 ? strrchr(text, ')') : NULL;
    clockid_t clock;
    if (!at || strlen(at) < strlen(") S ") || clock_getcpuclockid(process, &clock))
        return false;
    at += strlen(") S ");
    uint64_t field[IGNORED + 1], tick = NS_PER_S / sysconf(_SC_CLK_TCK);
    for (int i = PARENT; i <= IGNORED; i++)
        field[i] = strtoull(at, &at, 10);
    *stat =
        (struct process_stat){.parent = (pid_t)field[PARENT],
                              .start_time = field[START_TIME],
                              .ignored_signals = field[IGNORED],
                              .own = {clock_read(clock), 0, field[MINOR], field[MAJOR]},
                              .children = {(field[CHILDREN_USER] + field[CHILDREN_SYSTEM]) * tick,
                                           0, field[CHILDREN_MINOR], field[CHILDREN_MAJOR]}};
    return true;
}

static void take_stat(struct process_accounts *accounts, struct family_member *member,
                      const struct process_stat *stat)
{
    const struct family_member *parent = find_member(accounts, stat->parent);
    member->start_time = stat->start_time;
    member->is_orphan = !parent || parent->is_excluded;
    if (member->is_excluded) {
        raise_to(&member->own, stat->own, NULL);
        raise_to(&member->children, stat->children, NULL);
        return;
    }
    accounts->gap |= stat->ignored_signals >> (SIGCHLD - 1) & 1;
    accounts->switches_gap |=
        accounts->started && stat->children.minor_faults != member->children.minor_faults;
    raise_to(&member->own, stat->own, &accounts->own);
    raise_to(&member->children, stat->children, &accounts->children);
}

/* Also adds its new children to the family. */
static int update_member(struct process_accounts *accounts, size_t index)
{
    struct family_member *member = &accounts->family.at[index];
    struct process_stat stat;
    member->has_ended = !sought(read_stat(member->id, &stat)) ||
                        (member->start_time && member->start_time != stat.start_time);
    if (member->has_ended)
        return 0;
    take_stat(accounts, member, &stat);

    pid_t process = member->id;
    bool excludes_children = member->is_excluded || !accounts->started;
    thread_list ids = {0};
    int err = process_threads(process, &ids);
    if (!err && !member->is_excluded)
        err = update_threads(accounts, member, &ids);
    for (size_t i = 0; !err && i < ids.count; i++)
        err = add_children(accounts, process, ids.at[i], excludes_children);
    vec_free(&ids);
    return err;
}

static void drop_ended(struct process_accounts *accounts)
{
    for (size_t i = accounts->family.count; --i;) {
        struct family_member *member = &accounts->family.at[i];
        if (!member->has_ended)
            continue;
        if (!member->is_orphan) {
            add(&accounts->ended, member->own);
            add(&accounts->ended, member->children);
        }
        /* Nobody will tell what an orphan did after its last reading. */
        accounts->gap |= member->is_orphan && !member->is_excluded;
        vec_free(&member->threads);
        *member = accounts->family.at[--accounts->family.count];
    }
}

/* Only the system call, not libc's waitid(), gives the usage of a child without reaping it. */
bool process_final_usage(pid_t process, struct rusage *usage)
{
    siginfo_t info = {0};
    return !syscall(SYS_waitid, P_PID, process, &info, WEXITED | WNOHANG | WNOWAIT, usage) &&
           info.si_pid;
}

static int read_family(struct process_accounts *accounts)
{
    int err = 0;
    if (!accounts->family.count)
        err = vec_push(&accounts->family, (struct family_member){.id = accounts->process});
    shortage_take();
    for (size_t i = 0; !err && i < accounts->family.count; i++)
        err = update_member(accounts, i);
    if (!err)
        err = shortage_check("/proc");
    if (!err && !accounts->started && accounts->family.at[0].has_ended)
        return fail(ESRCH, "cannot read /proc/%d/stat", accounts->process);
    return err;
}

int process_accounts_update(struct process_accounts *accounts)
{
    if (accounts->complete)
        return 0;
    struct rusage usage;
    bool is_final = process_final_usage(accounts->process, &usage);
    int err = read_family(accounts);
    if (err)
        return err;
    accounts->started = true;

    /* A parent may have been read just before it waited, so its count is due only now. */
    uint64_t faults_due = accounts->ended.minor_faults;
    drop_ended(accounts);
    struct family_member *first = accounts->family.at;
    accounts->gap |= first->has_ended && !is_final;
    if (is_final) {
        struct kernel_usage final = {clock_from_timeval(usage.ru_utime) +
                                     clock_from_timeval(usage.ru_stime)};
        accounting_take_usage(&final, &usage);
        raise_to(&first->children, excess(final, first->own), &accounts->children);
        if (accounts->family.count == 1)
            faults_due = accounts->ended.minor_faults;
        accounts->switches_gap = false;
        accounts->complete = true;
    }
    /* A child has gone into nobody's count, as with SA_NOCLDWAIT, which /proc does not show. */
    accounts->gap |= faults_due > accounts->children.minor_faults;

    struct kernel_usage totals = accounts->own;
    add(&totals, excess(accounts->children, accounts->ended));
    raise_to(&accounts->totals, totals, NULL);
    return 0;
}

void process_accounts_free(struct process_accounts *accounts)
{
    vec_each (member, &accounts->family)
        vec_free(&member->threads);
    vec_free(&accounts->family);
}
