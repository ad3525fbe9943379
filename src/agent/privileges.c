/* Signals: everything but entering and leaving may run in a handler, and makes only system calls.
 *
 * A program that has capabilities gets our handler of the set-ID signal under any engine, so that
 * our threads can heed PR_SET_KEEPCAPS. Under TSan or MSan they cannot, and glibc may abort. They
 * find a change of capabilities within 100 ms while the program measures itself, and any change
 * within a second. */
#include "agent/privileges.h"

#include <linux/capability.h>
#include <linux/futex.h>
#include <linux/securebits.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "agent/set_id_signal.h"
#include "agent/signal_safety.h"
#include "os/clock.h"
#include "os/fork.h"
#include "os/procfs.h"

enum {
    WORDS = _LINUX_CAPABILITY_U32S_3,
    GROUPS_MAX = 64, /* any more are given up */
};

/* Programs drop capabilities soon after they start or change their IDs, so the first checks come
 * often. */
#define CHECK_INTERVAL_MIN (4 * NS_PER_MS)
#define CHECK_INTERVAL_MAX NS_PER_S
#define ANSWER_TIMEOUT (200 * NS_PER_MS)
#define CALL_DURATION_MAX (10 * NS_PER_S) /* for a set-ID call to reach all threads */

/* What we send with the set-ID signal. glibc's handler ignores these. */
enum message {
    MESSAGE_REPORT_KEEPCAPS = 1, /* to the first thread, since /proc does not show it */
    MESSAGE_CHECK,               /* to a thread of ours */
};

struct capabilities {
    struct __user_cap_data_struct words[WORDS];
};

/* The first thread, as /proc shows it. */
struct status {
    bool is_known, has_ended, no_new_privs;
    unsigned users[3], groups[3]; /* the real, effective and saved ID */
    gid_t more_groups[GROUPS_MAX];
    size_t group_count;
    uint64_t bounding_set;
};

static HANDLER_TLS struct {
    bool follows; /* it is ours, and has something left to give up */
    int status;   /* a descriptor of the first thread's file in /proc, or negative */
    uint64_t next_check, interval;
    uint32_t first_digest; /* a digest of the first thread's capabilities, as last seen */
    uint64_t bounding_set; /* ours has no more than this */
} self;

static _Atomic uint32_t followers[64]; /* the IDs of our threads that follow the first */
static _Atomic uint32_t answers, first_keeps_capabilities;
static _Atomic uint64_t first_repeated_at; /* a set-ID call that another thread made */

/* `tid` 0 is the caller. */
static bool capability_call(long call, pid_t tid, struct capabilities *c)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, tid};
    return syscall(call, &header, c->words) == 0;
}

bool ownperf_private_privileges_held(void)
{
    struct capabilities own = {0};
    return capability_call(SYS_capget, 0, &own) &&
           (own.words[0].permitted || own.words[1].permitted);
}

static bool send_message(pid_t tid, enum message message)
{
    siginfo_t info = {.si_signo = SET_ID_SIGNAL, .si_code = SI_QUEUE};
    info.si_pid = getpid();
    info.si_value.sival_int = message;
    return syscall(SYS_rt_tgsigqueueinfo, getpid(), tid, SET_ID_SIGNAL, &info) == 0;
}

static void read_status(struct status *status)
{
    char text[4096];
    scoped_fd int opened = self.status < 0 ? proc_open(PROC_SELF, PROC_WHOLE, "status") : -1;
    ssize_t length = pread(self.status < 0 ? opened : self.status, text, sizeof text - 1, 0);
    text[length > 0 ? length : 0] = '\0';

    const char *users = proc_status_field(text, "Uid"), *groups = proc_status_field(text, "Gid");
    *status = (struct status){.is_known = *users && *groups};
    for (int i = 0; i < 3; i++) {
        status->users[i] = proc_take_number(&users, 10);
        status->groups[i] = proc_take_number(&groups, 10);
    }
    const char *at = proc_status_field(text, "Groups");
    for (; *at >= '0' && *at <= '9' && status->group_count < GROUPS_MAX; at += *at == ' ')
        status->more_groups[status->group_count++] = proc_take_number(&at, 10);
    at = proc_status_field(text, "CapBnd");
    status->bounding_set = *at ? proc_take_number(&at, 16) : UINT64_MAX;
    status->no_new_privs = *proc_status_field(text, "NoNewPrivs") == '1';
    status->has_ended = *proc_status_field(text, "State") == 'Z';
}

static bool ids_differ(const struct status *first)
{
    unsigned users[3], groups[3];
    if (!first->is_known || getresuid(users, users + 1, users + 2) ||
        getresgid(groups, groups + 1, groups + 2))
        return false;
    return memcmp(users, first->users, sizeof users) != 0 ||
           memcmp(groups, first->groups, sizeof groups) != 0;
}

static void make_all_effective(struct capabilities own)
{
    for (int i = 0; i < WORDS; i++)
        own.words[i].effective = own.words[i].permitted;
    capability_call(SYS_capset, 0, &own);
}

/* Bare calls, which change this thread alone. */
static void copy_ids(const struct status *first)
{
    syscall(SYS_setgroups, first->group_count, first->more_groups);
    syscall(SYS_setresgid, first->groups[0], first->groups[1], first->groups[2]);
    prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0); /* until they are copied */
    syscall(SYS_setresuid, first->users[0], first->users[1], first->users[2]);
}

/* These limit what a program that the thread starts can gain. Returns whether any was new. */
static bool copy_limits(const struct status *first, const struct capabilities *own)
{
    bool changed = first->no_new_privs && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 0 &&
                   prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
    uint64_t dropped = self.bounding_set & ~first->bounding_set;
    self.bounding_set &= first->bounding_set;
    for (unsigned long i = 0; i < 64; i++) {
        if (!(dropped >> i & 1) || prctl(PR_CAPBSET_READ, i, 0, 0, 0) != 1)
            continue;
        make_all_effective(*own);
        changed |= prctl(PR_CAPBSET_DROP, i, 0, 0, 0) == 0;
        capability_call(SYS_capset, 0, &(struct capabilities){{own->words[0], own->words[1]}});
    }
    return changed;
}

static bool copy_capabilities(const struct capabilities *first, const struct capabilities *own)
{
    struct capabilities next = *own;
    for (int i = 0; i < WORDS; i++) {
        next.words[i].permitted &= first->words[i].permitted;
        next.words[i].inheritable &= first->words[i].inheritable;
        next.words[i].effective = next.words[i].permitted & first->words[i].effective;
    }
    return memcmp(&next, own, sizeof next) != 0 && capability_call(SYS_capset, 0, &next);
}

static bool may_change_user(const struct capabilities *c)
{
    return c->words[0].permitted & CAP_TO_MASK(CAP_SETUID);
}

/* Make this thread's privileges those of the first thread. `call_is_due` says that it is about to
 * repeat a set-ID call. Returns whether anything changed.
 *
 * If a third thread is making a set-ID call, the first may have repeated it already, and so lost
 * the very capability that this one still needs for it. Its IDs show that, and are therefore read
 * after its capabilities.
 *
 * Not inlined, since the program's threads may run the handler on a small stack. */
static __attribute__((noinline)) bool follow(struct status *status, bool call_is_due)
{
    struct capabilities own = {0}, first = {0};
    *status = (struct status){0};
    if (!capability_call(SYS_capget, 0, &own) || !capability_call(SYS_capget, getpid(), &first))
        return false;
    read_status(status);
    uint64_t repeated_at = first_repeated_at;
    bool may_be_ahead =
        repeated_at && clock_read(CLOCK_MONOTONIC) - repeated_at < CALL_DURATION_MAX;
    if (status->has_ended)
        return false;

    bool differ = ids_differ(status);
    if (call_is_due && may_be_ahead && (differ || !status->is_known)) {
        make_all_effective(own);
        return false;
    }
    /* A change that the program can take back is left alone, until a call depends on it. */
    if (differ && !call_is_due && (may_change_user(&first) || !may_change_user(&own)))
        return false;
    if (!status->is_known && may_be_ahead)
        return false;

    bool changed = copy_limits(status, &own) || differ;
    if (differ) {
        make_all_effective(own);
        copy_ids(status);
        capability_call(SYS_capget, 0, &own);
    }
    return copy_capabilities(&first, &own) || changed;
}

/* The first thread is within the call or about to repeat it, so the signal disturbs nothing. If it
 * does not answer, the capabilities are kept until the next check. */
static bool ask_whether_first_keeps_capabilities(void)
{
    uint32_t before = answers;
    struct timespec patience = clock_timespec(ANSWER_TIMEOUT);
    if (send_message(getpid(), MESSAGE_REPORT_KEEPCAPS))
        syscall(SYS_futex, &answers, FUTEX_WAIT_PRIVATE, before, &patience, NULL, 0);
    return answers == before || first_keeps_capabilities;
}

static void report_keepcaps(void)
{
    int bits = prctl(PR_GET_SECUREBITS, 0, 0, 0, 0);
    first_keeps_capabilities = (bits & (SECBIT_KEEP_CAPS | SECBIT_NO_SETUID_FIXUP)) != 0;
    answers++;
    syscall(SYS_futex, &answers, FUTEX_WAKE_PRIVATE, INT32_MAX, NULL, NULL, 0);
}

static void prepare_for_set_id(void)
{
    struct status status;
    follow(&status, true);
    if (!status.has_ended)
        prctl(PR_SET_KEEPCAPS, (unsigned long)ask_whether_first_keeps_capabilities(), 0, 0, 0);
    self.next_check = self.interval = 0;
}

void privileges_on_signal(const siginfo_t *info)
{
    KEEP_ERRNO;
    struct status status;
    int message = info->si_code == SI_QUEUE ? info->si_value.sival_int : 0;
    if (info->si_code == SI_TKILL && gettid() == getpid())
        first_repeated_at = clock_read(CLOCK_MONOTONIC);
    else if (info->si_code == SI_TKILL && self.follows)
        prepare_for_set_id();
    else if (message == MESSAGE_REPORT_KEEPCAPS)
        report_keepcaps();
    else if (message == MESSAGE_CHECK && self.follows)
        follow(&status, false);
}

/* libc would not touch this signal. */
static void mask_set_id(int how)
{
    uint64_t set = signal_bit(SET_ID_SIGNAL);
    syscall(SYS_rt_sigprocmask, how, &set, NULL, sizeof set);
}

static void have_others_check(void)
{
    for (size_t i = 0; i < COUNT_OF(followers); i++) {
        pid_t tid = (pid_t)followers[i];
        if (tid && tid != gettid())
            send_message(tid, MESSAGE_CHECK);
    }
}

/* One system call, where a whole check takes a dozen. */
static bool first_has_changed(void)
{
    struct capabilities first = {0};
    uint32_t digest = 1, before = self.first_digest;
    capability_call(SYS_capget, getpid(), &first);
    for (int i = 0; i < WORDS; i++)
        digest = (digest * 31 + first.words[i].permitted) * 31 + first.words[i].effective;
    self.first_digest = digest;
    return before && digest != before;
}

uint64_t ownperf_private_privileges_poll(void)
{
    if (!self.follows)
        return UINT64_MAX;
    uint64_t now = clock_read(CLOCK_MONOTONIC), due = self.next_check;
    if (!first_has_changed() && now < due)
        return due - now;

    struct status status;
    mask_set_id(SIG_BLOCK);
    if (follow(&status, false) && set_id_signal_ensure())
        have_others_check();
    self.follows = ownperf_private_privileges_held();
    uint64_t interval = MIN(MAX(2 * self.interval, CHECK_INTERVAL_MIN), CHECK_INTERVAL_MAX);
    self.interval = interval;
    self.next_check = now + interval;
    mask_set_id(SIG_UNBLOCK);
    return self.follows ? interval : UINT64_MAX;
}

static void replace_follower(uint32_t old, uint32_t new)
{
    for (size_t i = 0; i < COUNT_OF(followers); i++)
        if (atomic_compare_exchange_strong(&followers[i], &(uint32_t){old}, new))
            return;
}

void ownperf_private_privileges_enter(void)
{
    self.status = -1;
    if (!ownperf_private_privileges_held())
        return;
    self.bounding_set = UINT64_MAX;
    self.interval = CHECK_INTERVAL_MIN;
    self.next_check = clock_read(CLOCK_MONOTONIC) + self.interval;
    if (set_id_signal_is_usable())
        set_id_signal_install();
    atomic_signal_fence(memory_order_seq_cst);
    self.follows = true;
    replace_follower(0, gettid());
}

void ownperf_private_privileges_keep_file(void)
{
    if (self.follows)
        self.status = proc_open(PROC_SELF, PROC_WHOLE, "status");
}

/* It goes on following set-ID calls for as long as it runs. */
void ownperf_private_privileges_leave(void)
{
    replace_follower(gettid(), 0);
}

static void restart_in_child(void)
{
    self.follows = false; /* if it was ours that forked, it is the first thread now */
    for (size_t i = 0; i < COUNT_OF(followers); i++)
        followers[i] = 0;
}

__attribute__((constructor(FORK_ORDER_CORE))) static void follow_forks(void)
{
    fork_follow(NULL, NULL, restart_in_child);
}
