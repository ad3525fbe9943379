#include "counters/leader/seats.h"

#include <bpf/bpf.h>

#include "agent/own_thread.h"
#include "base/map.h"
#include "base/scope.h"

static void forget(struct user *user)
{
    if (user->holders) {
        pthread_join(user->installer, NULL);
        close(user->array);
    }
    free(take_ptr(user->holders));
}

struct user *seats_user(struct seats *seats, uid_t id)
{
    struct user *spare = NULL;
    for (struct user *user = seats->users; user < seats->users + LEADER_USERS; user++) {
        if (user->id == id && (user->connections || user->holders))
            return user;
        if (!user->connections && (!spare || (spare->holders && !user->holders)))
            spare = user;
    }
    if (spare) {
        forget(spare);
        *spare = (struct user){.id = id, .index = spare - seats->users};
    }
    return spare;
}

static void *install(void *argument)
{
    struct user *user = argument;
    int err = bpf_map_update_elem(user->table, &user->index, &user->array, BPF_ANY);
    __atomic_store_n(&user->error, err, __ATOMIC_RELAXED);
    return NULL;
}

/* The kernel stores the array at once, but then waits for an RCU grace period, which takes tens of
 * milliseconds. Another thread sits that out, so that nobody is held up by a new user. */
static int make_array(const struct program *program, struct user *user)
{
    struct bpf_map_info info = {0};
    uint32_t size = sizeof info, stored = 0;
    scoped_free unsigned *holders = calloc(program->slots_per_user, sizeof *holders);
    scoped_fd int array = holders ? program_new_slots(program->slots_per_user) : -ENOMEM;
    user->array = array;
    user->table = program->users;
    user->error = 0;
    int err = array < 0 ? array
                        : bpf_obj_get_info_by_fd(array, &info, &size)
                              ?: own_thread_start(&user->installer, install, user);
    if (err)
        return err;
    user->holders = take_ptr(holders);
    user->array = take_fd(array);
    while ((bpf_map_lookup_elem(user->table, &user->index, &stored) || stored != info.id) &&
           !(err = __atomic_load_n(&user->error, __ATOMIC_RELAXED)))
        usleep(50);
    if (err)
        forget(user);
    return err;
}

/* Slots are used in turn, so that one which was just given up has long been left alone. */
static int new_seat(struct seats *seats, const struct program *program, struct user *user,
                    uint64_t key, struct seat *seat)
{
    int err = user->holders ? 0 : make_array(program, user);
    if (err)
        return err;
    do
        user->next_slot = (user->next_slot + 1) % program->slots_per_user;
    while (user->holders[user->next_slot]);
    *seat = (struct seat){++seats->tickets, user->index, user->next_slot};
    err = bpf_map_update_elem(program->seats, &key, seat, BPF_NOEXIST);
    return err == -E2BIG ? -EUSERS : err;
}

int seats_take(struct seats *seats, const struct program *program, struct user *user, uint64_t key,
               struct seat *seat)
{
    if (user->seated == program->slots_per_user)
        return -EDQUOT;
    int err = bpf_map_lookup_elem(program->seats, &key, seat)
                  ? new_seat(seats, program, user, key, seat)
              : seat->user == user->index ? 0
                                          : -EBUSY;
    if (err)
        return err;
    user->holders[seat->slot]++;
    user->seated++;
    return 0;
}

bool seats_in_use(const struct program *program, uint64_t key, const struct seat *seat)
{
    struct seat now;
    return !bpf_map_lookup_elem(program->seats, &key, &now) && now.ticket == seat->ticket;
}

void seats_give_up(const struct program *program, struct user *user, uint64_t key,
                   const struct seat *seat)
{
    user->seated--;
    if (!--user->holders[seat->slot])
        program_run(program, ANY_CPU, COMMAND_RETIRE, key, seat->ticket,
                    map_pair(seat->user, seat->slot));
}

void seats_free(struct seats *seats)
{
    for (size_t i = 0; i < LEADER_USERS; i++)
        forget(&seats->users[i]);
}
