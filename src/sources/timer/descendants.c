/* Following running processes without perf events. Nothing reports their forks, execs and exits, so
 * /proc is read after each pass. A child that is found there is asked to sample itself, like a
 * process that the user has named. The CPU time that it has used by then is left uncovered.
 *
 * An exec or an exit ends the thread that serves our connection, so a member that has been reached
 * needs no watching until it hangs up. */
#include <fcntl.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "sources/source_set.h"
#include "sources/timer/builtin.h"

/* How long a program may take to load, before it is reported as not sampled. */
#define LOADING_TIME_MAX NS_PER_S
#define RETRY_INTERVAL_MAX (250 * NS_PER_MS)

enum {
    FIRST_ANSWER_MS = 5, /* the wait for a child's answers, which later passes only check for */
    LISTING_SHARE = 100, /* listing children takes about one part in this many of the time */
};

static struct program_identity identify(uint32_t pid, const struct proc_stat *stat)
{
    char path[PROC_PATH_MAX];
    struct stat file;
    if (fstatat(AT_FDCWD, proc_path(path, pid, PROC_WHOLE, "exe"), &file, 0))
        return (struct program_identity){stat->is_bare_fork};
    return (struct program_identity){stat->is_bare_fork, file.st_dev, file.st_ino};
}

static bool is_other_program(struct program_identity before, struct program_identity now)
{
    if (before.is_bare_fork && !now.is_bare_fork)
        return true;
    return before.inode && now.inode && (before.inode != now.inode || before.device != now.device);
}

void descendants_start(struct builtin_source *s)
{
    vec_each (each, &s->members) {
        struct member *m = *each;
        struct proc_stat stat = {0};
        proc_read_stat(m->pid, PROC_WHOLE, &stat);
        m->start_time = stat.start_time;
        m->program = identify(m->pid, &stat);
        m->was_reached = m->state == MEMBER_SAMPLED;
        m->is_reported = !m->was_reached;
    }
}

/* Finding children */

struct listing {
    struct builtin_source *source;
    struct collector *collector;
    struct member *parent;
};

static int add_child(void *context, uint32_t pid)
{
    const struct listing *listing = context;
    struct tasks *tasks = &listing->collector->tasks;
    struct proc_stat stat;
    listing->parent->has_had_children = true;
    if (tasks_process(tasks, pid) || pid == (uint32_t)getpid() || proc_has_ended(pid))
        return 0;
    int err = proc_read_stat(pid, PROC_WHOLE, &stat);
    if (!err)
        err = member_add(listing->source, pid);
    if (err)
        return err == -ENOMEM ? err : 0;

    struct member *child = *vec_last(&listing->source->members);
    child->start_time = stat.start_time;
    child->program.is_bare_fork = true; /* so that an exec before now is noticed too */
    child->unreached_since = clock_now();
    tasks_fork(tasks, pid, listing->parent->pid);
    return 0;
}

static int list_children_of_thread(void *context, uint32_t tid)
{
    const struct listing *listing = context;
    return proc_visit_children(listing->parent->pid, tid, add_child, context);
}

/* A server's master keeps forking, and its many workers do not. So each process that has had
 * children gets a share of the time for itself, and all the others split one. */
static void list_children(struct builtin_source *s, struct collector *c, struct member *m)
{
    uint64_t before = clock_read(CLOCK_THREAD_CPUTIME_ID);
    int err = proc_visit_threads(m->pid, list_children_of_thread, &(struct listing){s, c, m});
    if (err == -ENOMEM)
        output_failed(&c->out, fail_memory());
    uint64_t cost = clock_read(CLOCK_THREAD_CPUTIME_ID) - before;
    m->next_listing =
        clock_now() + cost * LISTING_SHARE * (m->has_had_children ? 1 : s->members.count);

    /* Others may have come and gone unseen, so their time must not pass for that of these. */
    struct process *process = tasks_process(&c->tasks, m->pid);
    if (process)
        process->coverage.has_seen_child = false;
}

/* Following one member */

static void report_unsampled(struct collector *c, struct member *m, const char *reason)
{
    if (!m->is_reported)
        EMIT(&c->out, EVENT_UNSAMPLED, .unsampled = {m->pid, 0, reason});
    m->is_reported = true;
}

static const char *why_unreached(const struct builtin_source *s, const struct member *m)
{
    if (m->was_reached)
        return "it began another program, or its first thread ended";
    if (m->refusal == -ETIMEDOUT)
        return "it did not answer, as when it is stopped";
    if (m->refusal == -EMFILE || m->refusal == -ENFILE)
        return "there were too few descriptors to reach it: see `ulimit -n`";
    return sources_why_unreached(s->timer.source.set);
}

/* For a member that is followed no further. */
static void report_if_never_reached(struct collector *c, struct member *m)
{
    if (!m->was_reached)
        report_unsampled(c, m, "it ran too briefly to be reached, or lacks OWNPERF_ATTACH=1");
}

/* Emit an exec, unless the process is still inside it: its arguments are the last to be set. */
static bool begin_program(struct collector *c, struct member *m, struct program_identity program)
{
    char arguments[COMMAND_MAX + 1], name[PROC_NAME_SIZE];
    struct process *process = tasks_process(&c->tasks, m->pid);
    ssize_t size = proc_command(m->pid, arguments, sizeof arguments);
    if (size <= 0 || !proc_thread_name(m->pid, m->pid, name))
        return false;
    tasks_exec(&c->tasks, process, name);
    tasks_command(&c->tasks, m->pid, arguments, size);
    m->program = program;
    m->was_reached = m->is_reported = false;
    m->unreached_since = clock_now();
    return true;
}

/* False if it has ended. */
static bool read_stat(struct collector *c, const struct member *m, struct proc_stat *stat)
{
    int err = proc_read_stat(m->pid, PROC_WHOLE, stat);
    if (err == -ENOMEM)
        output_failed(&c->out, fail_memory());
    if (err) {
        *stat = (struct proc_stat){.is_bare_fork = m->program.is_bare_fork};
        return !proc_has_ended(m->pid);
    }
    bool is_replaced = m->start_time && stat->start_time != m->start_time;
    return !is_replaced && !(stat->state == 'Z' && stat->threads == 1);
}

static void end_process(struct collector *c, struct member *m, const struct proc_stat *stat)
{
    struct process *process = tasks_process(&c->tasks, m->pid);
    bool is_zombie = stat->state == 'Z' && stat->start_time == m->start_time;
    char name[PROC_NAME_SIZE];
    uint64_t cpu_time = 0;
    if (is_zombie)
        proc_own_time(m->pid, &cpu_time);
    if (is_zombie && m->program.is_bare_fork && !stat->is_bare_fork &&
        proc_thread_name(m->pid, m->pid, name)) {
        tasks_exec(&c->tasks, process, name);
        m->was_reached = m->is_reported = false;
    }
    report_if_never_reached(c, m);
    tasks_exit(&c->tasks, process, cpu_time);
}

/* Try to reach a member that is not sampled. Returns false if it has ended. Whatever program has
 * greeted us was loaded before then, so /proc is read afterwards, and before its first record. */
static bool review(struct builtin_source *s, struct collector *c, struct member *m, bool *is_news)
{
    bool had_memory = m->memory, is_stopping = s->timer.source.set->is_stopping;
    if (!is_stopping && m->state != MEMBER_SAMPLED)
        m->refusal = member_reach(s, m, m->state == MEMBER_UNREACHED ? FIRST_ANSWER_MS : 0);
    if (m->refusal == -ENOMEM)
        output_failed(&c->out, fail_memory());

    struct proc_stat stat;
    if (!read_stat(c, m, &stat)) {
        end_process(c, m, &stat);
        return false;
    }
    struct program_identity program = identify(m->pid, &stat);
    /* One that has hung up and listens again has executed its own file once more. */
    bool listens_again = m->was_reached && m->memory;
    if (!had_memory && (listens_again || is_other_program(m->program, program)))
        *is_news |= begin_program(c, m, program);
    m->was_reached |= m->state == MEMBER_SAMPLED;

    uint64_t now = clock_now(), waited = now - m->unreached_since;
    bool is_ending = stat.is_exiting && stat.threads == 1;
    m->next_try = m->state == MEMBER_UNREACHED ? now + MIN(waited / 4, RETRY_INTERVAL_MAX) : 0;
    if (m->state != MEMBER_SAMPLED && waited >= LOADING_TIME_MAX && !is_ending)
        report_unsampled(c, m, why_unreached(s, m));
    else if (is_stopping)
        report_if_never_reached(c, m);
    return true;
}

/* Returns whether it is still a member. */
static bool follow(struct builtin_source *s, struct collector *c, struct member *m, bool *is_news)
{
    const struct source_set *set = s->timer.source.set;
    if (!tasks_process(&c->tasks, m->pid))
        return false;
    /* Its last records have been taken once the horizon has passed them. */
    if (m->hung_up_at && m->hung_up_at <= set->horizon) {
        member_release(s, m);
        m->unreached_since = clock_now();
    }
    bool is_due = m->state != MEMBER_SAMPLED && clock_now() >= m->next_try;
    if ((is_due || set->is_stopping) && !review(s, c, m, is_news))
        return false;
    if (!set->request->target.selection.leaves_out_children &&
        (set->is_stopping || clock_now() >= m->next_listing))
        list_children(s, c, m);
    return true;
}

bool descendants_follow(struct builtin_source *s, struct collector *c)
{
    bool is_news = false;
    /* A process that is about to be forgotten takes its count of its children's time with it. */
    if (s->timer.source.set->is_stopping)
        tasks_report_time(&c->tasks);
    /* The list grows meanwhile, so a new child is followed at once. */
    for (size_t i = 0; i < s->members.count && !c->out.error;) {
        struct member *m = s->members.at[i];
        size_t count = s->members.count;
        if (m->pid == (uint32_t)getpid() || follow(s, c, m, &is_news))
            i++;
        else
            member_remove(s, i);
        is_news |= s->members.count > count;
    }
    return is_news;
}
