/* Starting and stopping a leader. */
#include "counters/leader/leader.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "agent/own_thread.h"
#include "base/options.h"
#include "base/scope.h"
#include "counters/leader/check.h"
#include "os/clock.h"

enum {
    USUAL_THREADS_PER_USER = 2048
};

/* Move the header to memory that readers can map. Our mapping stays writable, and no later one can
 * be. */
static int share_header(struct ownperf_leader *leader)
{
    int fd = leader->header_fd = memfd_create("ownperf-leader", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, sizeof *leader->header))
        return fail_errno("cannot make the readers' memory");
    void *header = mmap(NULL, sizeof *leader->header, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (header == MAP_FAILED)
        return fail_errno("cannot map the readers' memory");
    leader->header = memcpy(header, &leader->draft, sizeof leader->draft);
    leader->header->identity = clock_read(CLOCK_REALTIME);
    if (fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
        return fail_errno("cannot seal the readers' memory");
    return 0;
}

/* However this thread ends, the kernel clears the header's `owner`, and does so before the process
 * lets go of the BPF program. The list replaces libc's, as the thread takes no robust mutex. */
static int publish_owner(struct ownperf_leader *leader)
{
    leader->robust_entry.next = &leader->robust.list;
    leader->robust =
        (struct robust_list_head){.list = {&leader->robust_entry},
                                  .futex_offset = (long)((uintptr_t)&leader->header->owner -
                                                         (uintptr_t)&leader->robust_entry)};
    leader->header->owner = gettid();
    if (syscall(SYS_set_robust_list, &leader->robust, sizeof leader->robust))
        return fail_errno("cannot share counters: readers could not tell that the leader has "
                          "ended. Allow set_robust_list");
    return 0;
}

static int start_counting(struct ownperf_leader *leader)
{
    struct settings settings = {.counters = leader->counters.count,
                                .cgroups = leader->scopes.count - 1};
    int err = program_load(&leader->program, settings, leader->threads_per_user);
    if (!err)
        err = counters_open(&leader->counters, &leader->program, leader->header);
    if (err)
        return err;
    scopes_follow(&leader->scopes, &leader->program);
    if (!(err = program_attach(&leader->program)))
        scopes_start(&leader->scopes, &leader->program);
    return err;
}

static int open_all(struct ownperf_leader *leader)
{
    int err = listener_claim(&leader->listener);
    err = err ?: share_header(leader);
    err = err ?: start_counting(leader);
    err = err ?: listener_open(&leader->listener);
    err = err ?: clients_prepare(leader);
    return err ?: publish_owner(leader);
}

static void close_all(struct ownperf_leader *leader)
{
    slots_free(&leader->slots);
    program_close(&leader->program);
    listener_close(&leader->listener);
    scope_close(&leader->header_fd);
    scope_close(&leader->poller);
}

/* Every descriptor is opened, used and closed here, in a table that the program cannot reach. */
static void *run_leader(void *argument)
{
    struct ownperf_leader *leader = argument;
    own_thread_settle("ownperf-leader");
    int err = leader->start_error = open_all(leader);
    if (err)
        snprintf(leader->start_message, sizeof leader->start_message, "%s", ownperf_error());
    sem_post(&leader->ready);
    if (!err)
        clients_serve(leader);
    close_all(leader);
    return NULL;
}

static int start_thread(struct ownperf_leader *leader)
{
    sem_init(&leader->ready, 0, 0);
    int err =
        own_thread_start_apart(&leader->thread, run_leader, leader, -1, &leader->has_own_table);
    if (err)
        return err;
    leader->running = true;
    TEMP_FAILURE_RETRY(sem_wait(&leader->ready));
    return leader->start_error ? fail(-leader->start_error, "%s", leader->start_message) : 0;
}

/* Names are looked up on the caller's thread, since libc's modules for that may keep descriptors.
 */
static int start(struct ownperf_leader *leader, const char *path, const char *events,
                 const struct ownperf_leader_options *options)
{
    if (options->threads_per_user > OWNPERF_SHARED_THREADS_MAX)
        return fail(E2BIG, "%u threads per user are past the limit of %d",
                    options->threads_per_user, OWNPERF_SHARED_THREADS_MAX);
    leader->threads_per_user = options->threads_per_user ?: USUAL_THREADS_PER_USER;
    int err = counters_choose(&leader->counters, events, &leader->draft);
    err = err ?: scopes_choose(&leader->scopes, options->cgroups, &leader->draft);
    err = err ?: listener_choose(&leader->listener, path, options);
    err = err ?: leader_check();
    return err ?: start_thread(leader);
}

int ownperf_leader_start(const char *socket_path, const char *events,
                         const struct ownperf_leader_options *given, struct ownperf_leader **result)
{
    *result = NULL;
    struct ownperf_leader_options options;
    int err = options_copy(&options, sizeof options, given);
    if (err)
        return err;
    struct ownperf_leader *leader = calloc(1, sizeof *leader);
    if (!leader)
        return fail_memory();
    leader->header_fd = leader->poller = -1;
    leader->listener = NO_LISTENER;
    if ((err = start(leader, socket_path, events, &options)))
        ownperf_leader_stop(leader);
    else
        *result = leader;
    return err;
}

const char *ownperf_leader_socket(const struct ownperf_leader *leader)
{
    return leader->listener.path;
}

void ownperf_leader_stop(struct ownperf_leader *leader)
{
    if (!leader)
        return;
    if (leader->running) {
        leader->is_stopping = true;
        pthread_join(leader->thread, NULL);
    }
    scopes_free(&leader->scopes);
    map_free(&leader->identities.ours);
    free(leader->counters.named);
    if (leader->header)
        munmap(leader->header, sizeof *leader->header);
    free(leader);
}
