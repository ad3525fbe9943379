/* Readers connect to a leader, send anything and hang up. BPF is stood in for, and the leader's
 * loop runs on this thread: each time it would wait, the readers take their next step. */
#include "counters/leader/leader.h"

#include <bpf/bpf.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#include "fuzz/fuzz.h"
#include "os/clock.h"

enum {
    /* A part's first byte picks the reader. */
    CONNECT = 'c',
    SEND = 's',
    HANG_UP = 'h',
    THREAD_ENDS = 'e', /* here it picks the thread */
    WAIT = 'w',        /* and here it is tenths of a second */
    READERS = 4,
    SLOTS = 2,
};

static struct ownperf_leader leader;
static struct shared_header header;
static const struct sockaddr_un address = {AF_UNIX, "socket"};
static struct cursor steps;
static struct map assignments; /* by key: map_pair(ticket, slot) */
static struct reader {
    int fd;
    int sent; /* messages */
    bool was_sound;
} readers[READERS];
static unsigned served;

// NOLINTBEGIN(bugprone-macro-parentheses): these are declarations
#define STAND_IN(type, name, parameters) \
    type __wrap_##name parameters;       \
    type __wrap_##name parameters
// NOLINTEND(bugprone-macro-parentheses)
#pragma GCC diagnostic ignored "-Wunused-parameter"

enum {
    ASSIGNMENTS_TABLE = 1
};

STAND_IN(int, bpf_map_lookup_elem, (int table, const uint64_t *key, struct assignment *assignment))
{
    uint64_t value = table == ASSIGNMENTS_TABLE ? map_get(&assignments, *key) : 0;
    if (value)
        *assignment = (struct assignment){value >> 32, 0, (uint32_t)value};
    return table == ASSIGNMENTS_TABLE && !value ? -ENOENT : 0;
}

STAND_IN(int, bpf_map_update_elem,
         (int table, const uint64_t *key, const struct assignment *assignment, uint64_t flags))
{
    return table == ASSIGNMENTS_TABLE
               ? map_put(&assignments, *key, map_pair(assignment->ticket, assignment->slot))
               : 0;
}

STAND_IN(int, bpf_obj_get_info_by_fd, (int fd, void *info, uint32_t *size))
{
    return 0;
}

STAND_IN(int, program_new_slots, (unsigned count))
{
    return memfd_create("slots", 0);
}

STAND_IN(int, program_run,
         (const struct program *program, int cpu, enum command command, uint64_t key,
          uint64_t ticket, uint64_t place))
{
    if (command == COMMAND_RETIRE && map_get(&assignments, key) >> 32 == ticket)
        map_remove(&assignments, key);
    return 0;
}

STAND_IN(const struct shared_totals *, scopes_sum,
         (struct scopes * scopes, const struct program *program))
{
    return &scopes->sums;
}

/* There is one answer at most, and only a sound request is served. */
static void hang_up(struct reader *r)
{
    struct shared_reply reply;
    int answers = 0;
    while (r->fd >= 0 && recv(r->fd, &reply, sizeof reply, 0) > 0) {
        CHECK(++answers == 1 && r->sent && reply.magic == SHARED_MAGIC && reply.slot < SLOTS);
        CHECK_EQ(reply.error == -EPROTO, !r->was_sound);
        served += !reply.error;
    }
    scope_close(&r->fd);
    *r = (struct reader){-1};
}

static void send_request(struct reader *r, struct cursor in)
{
    size_t size = cursor_left(&in);
    if (r->fd < 0 || send(r->fd, in.at, size, MSG_NOSIGNAL) < 0 || r->sent++)
        return;
    struct shared_request request = take_value(&in, struct shared_request);
    r->was_sound = size == sizeof request && request.magic == SHARED_MAGIC &&
                   request.version == SHARED_VERSION && request.kind && request.kind <= ASK_TOTALS;
}

static void take_step(struct part p)
{
    uint8_t which = take_value(&p.bytes, uint8_t);
    struct reader *r = &readers[which % READERS];
    if (p.tag == CONNECT || p.tag == HANG_UP)
        hang_up(r);
    if (p.tag == CONNECT) {
        r->fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
        CHECK(!connect(r->fd, (const struct sockaddr *)&address, sizeof address));
    } else if (p.tag == SEND) {
        send_request(r, p.bytes);
    } else if (p.tag == THREAD_ENDS) {
        map_remove(&assignments, map_pair(getpid(), which));
    } else if (p.tag == WAIT) {
        machine_pass_time(which * 100 * NS_PER_MS);
    }
}

int __real_epoll_wait(int poller, struct epoll_event *events, int room, int ms);
STAND_IN(int, epoll_wait, (int poller, struct epoll_event *events, int room, int ms))
{
    struct part part;
    if (next_part(&steps, &part))
        take_step(part);
    else
        leader.is_stopping = true;
    return __real_epoll_wait(poller, events, room, 0);
}

static bool run(struct cursor input)
{
    leader = (struct ownperf_leader){
        .header = &header,
        .header_fd = memfd_create("header", 0),
        .program = {.assignments = ASSIGNMENTS_TABLE, .slots_per_user = SLOTS},
        .listener.fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0)};
    CHECK(!bind(leader.listener.fd, (const struct sockaddr *)&address, sizeof address) &&
          !listen(leader.listener.fd, 8));
    for (int i = 0; i < READERS; i++)
        readers[i] = (struct reader){-1};
    steps = input;
    served = 0;
    OK(clients_prepare(&leader));
    clients_serve(&leader);

    for (int i = 0; i < READERS; i++)
        hang_up(&readers[i]);
    CHECK(!assignments.count && !leader.slots.users->assigned && !leader.slots.users->connections);
    slots_free(&leader.slots);
    map_free(&leader.identities.ours);
    map_free(&assignments);
    const int fds[] = {leader.header_fd, leader.listener.fd, leader.poller};
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        close(fds[i]);
    unlink(address.sun_path);
    return served >= 3;
}

/* Our threads 1 to 3 are 11 to 13 to themselves, as if in a container. */
static void set_up(void)
{
    for (int i = 0; i <= 3; i++) {
        char path[64], text[64];
        int thread = i ?: getpid();
        snprintf(path, sizeof path, "/proc/%d/task/%d/status", getpid(), thread);
        int size =
            snprintf(text, sizeof text, "Uid:\t0\t%u\nNSpid:\t%d\t%d\n", geteuid(), thread, 10 + i);
        write_file(path, text, size);
    }
}

static void ask(uint8_t reader, int kind, int thread)
{
    SEED_PART(CONNECT, uint8_t, reader);
    SEED_PART(SEND, uint8_t, reader);
    SEED_MORE(struct shared_request, SHARED_MAGIC, SHARED_VERSION, kind, thread, 1);
}

static void sow(void)
{
    ask(0, ASK_EVENTS, 11);
    ask(0, ASK_TOTALS, 11);
    ask(1, ASK_SLOT, 11);
    SEED_PART(CONNECT, uint8_t, 3);
    SEED_PART(WAIT, uint8_t, 60);
    seed_end();

    ask(0, ASK_SLOT, 11);
    ask(1, ASK_SLOT, 11);
    ask(2, ASK_SLOT, 12);
    SEED_PART(HANG_UP, uint8_t, 0);
    ask(2, ASK_SLOT, 12);
    SEED_PART(THREAD_ENDS, uint8_t, 2);
    SEED_PART(WAIT, uint8_t, 2);
    ask(3, ASK_SLOT, 13);
    seed_end();
}

const struct fuzz_target fuzz_target = {set_up, sow, run, 500};
