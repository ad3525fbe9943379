#include "sources/wall/paced.h"

#include <linux/sockios.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A sample says little of where more time than this went, so the rest is left uncovered. */
#define LATENESS_MAX (100 * NS_PER_MS)

enum {
    UNREAD_BYTES_MAX = 16 << 10 /* as the kernel counts them: some twenty messages */
};

void paced_poke_preloaded(struct engine *self, uint32_t pid, uint32_t tid)
{
    struct channel_control *session = ((struct timer_engine *)self)->host.session;
    siginfo_t info = {.si_signo = PACED_SIGNAL, .si_code = SI_QUEUE};
    info.si_value.sival_int = PACED_VALUE;
    if (*channel_paced_count(session, tid))
        syscall(SYS_rt_tgsigqueueinfo, pid, tid, PACED_SIGNAL, &info);
}

/* A poke that waits long is of no use, and a full socket would look like a hang-up. */
void paced_poke_attached(int socket, uint32_t tid)
{
    int unread;
    if (ioctl(socket, SIOCOUTQ, &unread) == 0 && unread < UNREAD_BYTES_MAX)
        send(socket, &tid, sizeof tid, MSG_NOSIGNAL | MSG_DONTWAIT);
}

uint64_t paced_weight(const struct timer_engine *timer, struct thread *thread, uint32_t clock)
{
    uint64_t period = timer->engine.begin.begin.period;
    uint64_t weight = thread->paced_by == timer->engine.begin.time
                          ? (uint32_t)(clock - thread->paced_clock)
                          : period;
    thread->paced_by = timer->engine.begin.time;
    thread->paced_clock = clock;
    /* Its clock also runs on the CPUs that are not sampled. */
    uint64_t most = timer->limits_cpus ? 2 * period : period + LATENESS_MAX;
    return weight > most ? period : weight ?: 1;
}
