/* Signals: all but entering and leaving may run in the handler, and so makes only system calls. */
#include "agent/privileges.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/futex.h>
#include <linux/securebits.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "agent/builtin/state.h"
#include "base/scope.h"
#include "os/clock.h"

enum {
    WORDS = _LINUX_CAPABILITY_U32S_3,
    GROUPS_MAX = 64, /* any more are given up */
};

/* Programs drop capabilities soon after they start or change their IDs, so looks begin often. */
#define LOOK_INTERVAL_MIN (4 * NS_PER_MS)
#define LOOK_INTERVAL_MAX NS_PER_S
#define ANSWER_PATIENCE (200 * NS_PER_MS)
#define CALL_DURATION_MAX (10 * NS_PER_S) /* for a set-ID call to reach all threads */

/* What we send with the set-ID signal. glibc's handler ignores these. */
enum message {
    MESSAGE_TELL_KEEPCAPS = 1, /* to the first thread, since /proc does not show it */
    MESSAGE_LOOK,              /* to a thread of ours */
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

static __thread __attribute__((tls_model("initial-exec"))) struct {
    bool follows; /* it is ours, and has something left to give up */
    int status;   /* a descriptor of the first thread's file in /proc, or -1 */
    uint64_t next_look, interval;
    uint32_t first_has;    /* a digest of the first thread's capabilities, as last seen */
    uint64_t bounding_set; /* ours has no more than this */
} self;

static _Atomic uint32_t followers[64];
static _Atomic uint32_t answers, first_keeps_capabilities;
static _Atomic uint64_t first_repeated_at; /* a set-ID call that another thread made */

/* `tid` 0 is the caller. */
static bool transfer(long call, pid_t tid, struct capabilities *c)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, tid};
    return syscall(call, &header, c->words) == 0;
}

bool ownperf_private_privileges_held(void)
{
    struct capabilities own = {0};
    return transfer(SYS_capget, 0, &own) && (own.words[0].permitted || own.words[1].permitted);
}

static bool send_message(pid_t tid, enum message message)
{
    siginfo_t info = {.si_signo = BUILTIN_SIGNAL, .si_code = SI_QUEUE};
    info.si_pid = getpid();
    info.si_value.sival_int = message;
    return syscall(SYS_rt_tgsigqueueinfo, getpid(), tid, BUILTIN_SIGNAL, &info) == 0;
}

static int open_status(void)
{
    return open("/proc/self/status", O_RDONLY | O_CLOEXEC);
}

/* strtoul() is not safe in a handler. */
static uint64_t take_number(const char **text, unsigned base)
{
    static const char digits[] = "0123456789abcdef";
    uint64_t number = 0;
    *text += strspn(*text, " \t");
    for (const char *digit; (digit = memchr(digits, **text, base)); ++*text)
        number = number * base + (digit - digits);
    return number;
}

static const char *find_field(const char *text, const char *name)
{
    const char *line = strstr(text, name);
    return line ? line + strlen(name) : "";
}

static void read_status(struct status *status)
{
    char text[4096];
    scoped_fd int opened = self.status < 0 ? open_status() : -1;
    ssize_t length = pread(self.status < 0 ? opened : self.status, text, sizeof text - 1, 0);
    text[length > 0 ? length : 0] = '\0';

    const char *users = find_field(text, "\nUid:"), *groups = find_field(text, "\nGid:");
    *status = (struct status){.is_known = *users && *groups};
    for (int i = 0; i < 3; i++) {
        status->users[i] = take_number(&users, 10);
        status->groups[i] = take_number(&groups, 10);
    }
    const char *at = find_field(text, "\nGroups:\t");
    for (; *at >= '0' && *at <= '9' && status->group_count < GROUPS_MAX; at += *at == ' ')
        status->more_groups[status->group_count++] = take_number(&at, 10);
    at = find_field(text, "\nCapBnd:");
    status->bounding_set = *at ? take_number(&at, 16) : UINT64_MAX;
    status->no_new_privs = *find_field(text, "\nNoNewPrivs:\t") == '1';
    status->has_ended = *find_field(text, "\nState:\t") == 'Z';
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

static void raise_all(struct capabilities own)
{
    for (int i = 0; i < WORDS; i++)
        own.words[i].effective = own.words[i].permitted;
    transfer(SYS_capset, 0, &own);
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
        raise_all(*own);
        changed |= prctl(PR_CAPBSET_DROP, i, 0, 0, 0) == 0;
        transfer(SYS_capset, 0, &(struct capabilities){{own->words[0], own->words[1]}});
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
    return memcmp(&next, own, sizeof next) != 0 && transfer(SYS_capset, 0, &next);
}

static bool may_change_user(const struct capabilities *c)
{
    return c->words[0].permitted & CAP_TO_MASK(CAP_SETUID);
}

/* Returns whether it gave anything up, or took it back as the first thread has.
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
    if (!transfer(SYS_capget, 0, &own) || !transfer(SYS_capget, getpid(), &first))
        return false;
    read_status(status);
    uint64_t repeated_at = first_repeated_at;
    bool may_be_ahead =
        repeated_at && clock_read(CLOCK_MONOTONIC) - repeated_at < CALL_DURATION_MAX;
    if (status->has_ended)
        return false;

    bool differ = ids_differ(status);
    if (call_is_due && may_be_ahead && (differ || !status->is_known)) {
        raise_all(own);
        return false;
    }
    /* A change that the program can take back is left alone, until a call depends on it. */
    if (differ && !call_is_due && (may_change_user(&first) || !may_change_user(&own)))
        return false;
    if (!status->is_known && may_be_ahead)
        return false;

    bool changed = copy_limits(status, &own) || differ;
    if (differ) {
        raise_all(own);
        copy_ids(status);
        transfer(SYS_capget, 0, &own);
    }
    return copy_capabilities(&first, &own) || changed;
}

/* The first thread is within the call or about to repeat it, so the signal disturbs nothing. If it
 * does not answer, the capabilities are kept until the next look. */
static bool ask_whether_first_keeps_capabilities(void)
{
    uint32_t before = answers;
    struct timespec patience = clock_timespec(ANSWER_PATIENCE);
    if (send_message(getpid(), MESSAGE_TELL_KEEPCAPS))
        syscall(SYS_futex, &answers, FUTEX_WAIT_PRIVATE, before, &patience, NULL, 0);
    return answers == before || first_keeps_capabilities;
}

static void tell_keepcaps(void)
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
    self.next_look = self.interval = 0;
}

void privileges_on_signal(const siginfo_t *info)
{
    struct status status;
    int saved = errno, message = info->si_code == SI_QUEUE ? info->si_value.sival_int : 0;
    if (info->si_code == SI_TKILL && gettid() == getpid())
        first_repeated_at = clock_read(CLOCK_MONOTONIC);
    else if (info->si_code == SI_TKILL && self.follows)
        prepare_for_set_id();
    else if (message == MESSAGE_TELL_KEEPCAPS)
        tell_keepcaps();
    else if (message == MESSAGE_LOOK && self.follows)
        follow(&status, false);
    errno = saved;
}

/* libc would not touch this signal. */
static void mask_set_id(int how)
{
    uint64_t set = UINT64_C(1) << (BUILTIN_SIGNAL - 1);
    syscall(SYS_rt_sigprocmask, how, &set, NULL, sizeof set);
}

static void tell_others_to_look(void)
{
    for (size_t i = 0; i < COUNT_OF(followers); i++) {
        pid_t tid = (pid_t)followers[i];
        if (tid && tid != gettid())
            send_message(tid, MESSAGE_LOOK);
    }
}

/* One system call, where a look takes a dozen. */
static bool first_has_changed(void)
{
    struct capabilities first = {0};
    uint32_t digest = 1, before = self.first_has;
    transfer(SYS_capget, getpid(), &first);
    for (int i = 0; i < WORDS; i++)
        digest = (digest * 31 + first.words[i].permitted) * 31 + first.words[i].effective;
    self.first_has = digest;
    return before && digest != before;
}

uint64_t ownperf_private_privileges_poll(void)
{
    if (!self.follows)
        return UINT64_MAX;
    uint64_t now = clock_read(CLOCK_MONOTONIC), due = self.next_look;
    if (!first_has_changed() && now < due)
        return due - now;

    struct status status;
    mask_set_id(SIG_BLOCK);
    if (follow(&status, false) && handler_ensure())
        tell_others_to_look();
    self.follows = ownperf_private_privileges_held();
    uint64_t interval = MIN(MAX(2 * self.interval, LOOK_INTERVAL_MIN), LOOK_INTERVAL_MAX);
    self.interval = interval;
    self.next_look = now + interval;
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
    self.interval = LOOK_INTERVAL_MIN;
    self.next_look = clock_read(CLOCK_MONOTONIC) + self.interval;
    handler_wrap_set_id();
    atomic_signal_fence(memory_order_seq_cst);
    self.follows = true;
    replace_follower(0, gettid());
}

void ownperf_private_privileges_keep_file(void)
{
    if (self.follows)
        self.status = open_status();
}

/* It goes on following set-ID calls for as long as it runs. */
void ownperf_private_privileges_leave(void)
{
    replace_follower(gettid(), 0);
}

void privileges_restart_in_child(void)
{
    self.follows = false; /* if it was ours that forked, it is the first thread now */
    for (size_t i = 0; i < COUNT_OF(followers); i++)
        followers[i] = 0;
}
