#include "counters/tree_usage.h"

#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/scope.h"
#include "os/clock.h"
#include "os/procfs.h"

struct thread_switches {
    pid_t id;
    uint64_t switches;
};

struct tree_process {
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

static int add_thread(void *threads, uint32_t tid)
{
    return vec_push((thread_list *)threads, (pid_t)tid);
}

int process_threads(pid_t process, thread_list *threads)
{
    threads->count = 0;
    /* proc_visit_threads() would take a process that is hidden from us for one that has gone. */
    char path[PROC_PATH_MAX];
    scoped_fd int folder = proc_open(process, PROC_WHOLE, "task");
    int err = folder < 0 ? folder : proc_visit_folder(folder, add_thread, threads);
    vec_sort(threads, by_id);
    return proc_is_gone(err) ? 0 : fail_reading(err, proc_path(path, process, PROC_WHOLE, "task"));
}

void kernel_usage_add(struct kernel_usage *sum, struct kernel_usage more)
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
    kernel_usage_add(figures, rise);
    if (sum)
        kernel_usage_add(sum, rise);
}

static struct tree_process *find_member(const struct tree_usage *tree, pid_t id)
{
    vec_each (member, &tree->members)
        if (member->id == id)
            return member;
    return NULL;
}

struct new_children {
    struct tree_usage *tree;
    bool are_excluded;
};

/* This may move the members. */
static int add_child(void *context, uint32_t pid)
{
    const struct new_children *children = context;
    struct tree_process child = {(pid_t)pid, .is_excluded = children->are_excluded};
    return find_member(children->tree, child.id) ? 0 : vec_push(&children->tree->members, child);
}

/* Replace its threads with those in `ids`, keeping the last figure of any that has ended. */
static int update_threads(struct tree_usage *tree, struct tree_process *member,
                          const thread_list *ids)
{
    __typeof__(member->threads) now = {.room = ids->count + 1};
    if (!(now.at = calloc(now.room, sizeof *now.at)))
        return fail_memory();
    uint64_t live = 0;
    vec_each (id, ids) {
        char status[PROC_STATUS_MAX];
        int err = proc_read_status(member->id, *id, status);
        if (is_shortage(-err)) {
            vec_free(&now);
            return err;
        }
        if (!*proc_status_field(status, "nonvoluntary_ctxt_switches"))
            continue;
        uint64_t switches = proc_status_number(status, "voluntary_ctxt_switches") +
                            proc_status_number(status, "nonvoluntary_ctxt_switches");
        now.at[now.count++] = (struct thread_switches){*id, switches};
        live += switches;
    }
    vec_each (old, &member->threads)
        if (!bsearch(old, now.at, now.count, sizeof *old, by_id)) {
            member->ended_switches += old->switches;
            tree->switches_gap = true;
        }
    vec_free(&member->threads);
    member->threads = now;
    raise_to(&member->own, (struct kernel_usage){.switches = member->ended_switches + live},
             &tree->own);
    return 0;
}

static void take_reading(struct tree_usage *tree, struct tree_process *member,
                         const struct proc_stat *stat, uint64_t cpu_time)
{
    struct kernel_usage own = {cpu_time, 0, stat->minor_faults, stat->major_faults};
    struct kernel_usage children = {stat->children_user_time + stat->children_system_time, 0,
                                    stat->children_minor_faults, stat->children_major_faults};
    const struct tree_process *parent = find_member(tree, (pid_t)stat->parent);
    member->start_time = stat->start_time;
    member->is_orphan = !parent || parent->is_excluded;
    if (tree->counted == CHILDREN_NONE) {
        raise_to(&member->own, own, &tree->own);
        return;
    }
    if (member->is_excluded) {
        raise_to(&member->own, own, NULL);
        raise_to(&member->children, children, NULL);
        return;
    }
    tree->gap |= stat->ignored_signals >> (SIGCHLD - 1) & 1;
    tree->switches_gap |= tree->started && children.minor_faults != member->children.minor_faults;
    raise_to(&member->own, own, &tree->own);
    raise_to(&member->children, children, &tree->children);
}

/* Also adds its new children to the members. */
static int update_member(struct tree_usage *tree, size_t index)
{
    struct tree_process *member = &tree->members.at[index];
    pid_t process = member->id;
    struct proc_stat stat;
    clockid_t clock;
    int err = proc_read_stat(process, PROC_WHOLE, &stat);
    if (is_shortage(-err))
        return err;
    member->has_ended = err || clock_getcpuclockid(process, &clock) ||
                        (member->start_time && member->start_time != stat.start_time);
    if (member->has_ended)
        return 0;
    take_reading(tree, member, &stat, clock_read(clock));

    struct new_children children = {tree, member->is_excluded ||
                                              (!tree->started && tree->counted == CHILDREN_NEW)};
    thread_list ids = {0};
    err = process_threads(process, &ids);
    if (!err && !member->is_excluded)
        err = update_threads(tree, member, &ids);
    for (size_t i = 0; !err && tree->counted != CHILDREN_NONE && i < ids.count; i++)
        err = proc_visit_children(process, ids.at[i], add_child, &children);
    vec_free(&ids);
    return err;
}

static void drop_ended(struct tree_usage *tree)
{
    for (size_t i = tree->members.count; --i;) {
        struct tree_process *member = &tree->members.at[i];
        if (!member->has_ended)
            continue;
        if (!member->is_orphan) {
            kernel_usage_add(&tree->ended, member->own);
            kernel_usage_add(&tree->ended, member->children);
        }
        /* No parent's figures will show what an orphan did after its last reading. */
        tree->gap |= member->is_orphan && !member->is_excluded;
        vec_free(&member->threads);
        *member = tree->members.at[--tree->members.count];
    }
}

/* Only the system call, not libc's waitid(), gives the usage of a child without reaping it. */
bool process_final_usage(pid_t process, struct rusage *usage)
{
    siginfo_t info = {0};
    return !syscall(SYS_waitid, P_PID, process, &info, WEXITED | WNOHANG | WNOWAIT, usage) &&
           info.si_pid;
}

static int read_members(struct tree_usage *tree)
{
    int err = 0;
    if (!tree->members.count)
        err = vec_push(&tree->members, (struct tree_process){.id = tree->process});
    for (size_t i = 0; !err && i < tree->members.count; i++)
        err = update_member(tree, i);
    if (!err && !tree->started && tree->members.at[0].has_ended)
        return fail(ESRCH, "cannot read /proc/%d/stat", tree->process);
    return fail_reading(err, "/proc");
}

int tree_usage_update(struct tree_usage *tree)
{
    if (tree->complete)
        return 0;
    struct rusage usage;
    bool is_final = tree->counted != CHILDREN_NONE && process_final_usage(tree->process, &usage);
    int err = read_members(tree);
    if (err)
        return err;
    tree->started = true;

    /* A parent may have been read just before it waited for a child, so its figures need to include
     * only the children that had ended by the reading before this one. */
    uint64_t faults_due = tree->ended.minor_faults;
    drop_ended(tree);
    struct tree_process *first = tree->members.at;
    tree->gap |= first->has_ended && !is_final;
    if (is_final) {
        struct kernel_usage final = {clock_from_timeval(usage.ru_utime) +
                                     clock_from_timeval(usage.ru_stime)};
        accounting_take_usage(&final, &usage);
        raise_to(&first->children, excess(final, first->own), &tree->children);
        if (tree->members.count == 1)
            faults_due = tree->ended.minor_faults;
        tree->switches_gap = false;
        tree->complete = true;
    }
    /* No parent's figures include some child, as with SA_NOCLDWAIT, which /proc does not show. */
    tree->gap |= faults_due > tree->children.minor_faults;

    struct kernel_usage totals = tree->own;
    kernel_usage_add(&totals, excess(tree->children, tree->ended));
    raise_to(&tree->totals, totals, NULL);
    return 0;
}

void tree_usage_free(struct tree_usage *tree)
{
    vec_each (member, &tree->members)
        vec_free(&member->threads);
    vec_free(&tree->members);
}
