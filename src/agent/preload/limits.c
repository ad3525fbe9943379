/* `record --threads` and `--cpus`: a thread has a timer only while its name and its CPUs allow.
 * Even one that never fires would keep the tick going on a nohz_full core. */
#include <sys/syscall.h>

#include "agent/preload/limits.h"
#include "agent/preload/preload.h"
#include "base/error.h"

static struct patterns *names;
static bool limited;

/* For the patterns, which the recorder has checked. The core, which keeps messages, may be absent.
 */
void error_set(const char *format, ...)
{
    (void)format;
}

void limits_start(void)
{
    const struct channel_control *session = process.channel.session;
    if (*session->threads)
        patterns_parse(session->threads, &names);
    limited = names || session->limits_cpus;
}

struct question {
    pid_t tid;
    bool allowed;
};

static void answer(void *argument)
{
    struct question *question = argument;
    const struct channel_control *session = process.channel.session;
    const cpu_set_t *cpus = session->limits_cpus ? &session->cpus : NULL;
    question->allowed = sample_limits_allow(question->tid, names, cpus);
}

bool limits_allow_thread(pid_t tid)
{
    struct question question = {tid, .allowed = true};
    /* Another thread's name is read from /proc. */
    if (names && tid != gettid())
        run_with_own_descriptors(answer, &question);
    else
        answer(&question);
    return question.allowed;
}

bool limits_allow_this_cpu(void)
{
    const struct channel_control *session = process.channel.session;
    return !session->limits_cpus || CPU_ISSET(sched_getcpu(), &session->cpus);
}

int limits_review(int result, pid_t tid)
{
    KEEP_ERRNO;
    if (!result && limited && process.sampling && !seccomp_confines() && process.pid == getpid())
        threads_review(tid);
    return result;
}

/* A thread's CPU clock is made from its ID, which glibc gives no other way to. */
static pid_t tid_of(pthread_t thread)
{
    clockid_t clock;
    return pthread_getcpuclockid(thread, &clock) ? -1 : ~(clock >> 3);
}

#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

STAND_IN int pthread_setname_np(pthread_t thread, const char *name)
{
    pid_t tid = tid_of(thread);
    return limits_review(NEXT(pthread_setname_np)(thread, name), tid);
}

STAND_IN int pthread_setaffinity_np(pthread_t thread, size_t size, const cpu_set_t *cpus)
{
    pid_t tid = tid_of(thread);
    return limits_review(NEXT(pthread_setaffinity_np)(thread, size, cpus), tid);
}

/* A bare system call, which programs also make where dlsym() is not safe. */
STAND_IN int sched_setaffinity(pid_t tid, size_t size, const cpu_set_t *cpus)
{
    return limits_review((int)syscall(SYS_sched_setaffinity, tid, size, cpus), tid);
}
