#include "counters/leader/slots.h"

#include <bpf/bpf.h>

#include "agent/own_thread.h"
#include "base/map.h"
#include "base/scope.h"

static void free_array(struct user *user)
{
    if (user->references) {
        pthread_join(user->installer, NULL);
        close(user->array);
    }
    free(take_ptr(user->references));
}

struct user *slots_user(struct slots *slots, uid_t id)
{
    struct user *spare = NULL;
    for (struct user *user = slots->users; user < slots->users + LEADER_USERS; user++) {
        if (user->id == id && (user->connections || user->references))
            return user;
        if (!user->connections && (!spare || (spare->references && !user->references)))
            spare = user;
    }
    if (spare) {
        free_array(spare);
        *spare = (struct user){.id = id, .index = spare - slots->users};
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
 * milliseconds. Another thread does that waiting, so that a new user holds nobody up. */
static int make_array(const struct program *program, struct user *user)
{
    struct bpf_map_info info = {0};
    uint32_t size = sizeof info, stored = 0;
    scoped_free unsigned *references = calloc(program->slots_per_user, sizeof *references);
    if (!references)
        return -ENOMEM;
    scoped_fd int array = program_new_slots(program->slots_per_user);
    if (array < 0)
        return array;
    user->array = array;
    user->table = program->users;
    user->error = 0;
    int err = bpf_obj_get_info_by_fd(array, &info, &size);
    if (!err)
        err = own_thread_start(&user->installer, install, user);
    if (err)
        return err;
    user->references = take_ptr(references);
    user->array = take_fd(array);
    while ((bpf_map_lookup_elem(user->table, &user->index, &stored) || stored != info.id) &&
           !(err = __atomic_load_n(&user->error, __ATOMIC_RELAXED)))
        usleep(50);
    if (err)
        free_array(user);
    return err;
}

/* Slots are used in turn, so that one which was just released is the last to be used again. */
static int assign_free_slot(struct slots *slots, const struct program *program, struct user *user,
                            uint64_t key, struct assignment *assignment)
{
    int err = user->references ? 0 : make_array(program, user);
    if (err)
        return err;
    do
        user->next_slot = (user->next_slot + 1) % program->slots_per_user;
    while (user->references[user->next_slot]);
    *assignment = (struct assignment){++slots->tickets, user->index, user->next_slot};
    err = bpf_map_update_elem(program->assignments, &key, assignment, BPF_NOEXIST);
    return err == -E2BIG ? -EUSERS : err;
}

int slots_assign(struct slots *slots, const struct program *program, struct user *user,
                 uint64_t key, struct assignment *assignment)
{
    if (user->assigned == program->slots_per_user)
        return -EDQUOT;
    int err = 0;
    if (bpf_map_lookup_elem(program->assignments, &key, assignment))
        err = assign_free_slot(slots, program, user, key, assignment);
    else if (assignment->user != user->index)
        err = -EBUSY;
    if (err)
        return err;
    user->references[assignment->slot]++;
    user->assigned++;
    return 0;
}

bool slots_in_use(const struct program *program, uint64_t key, const struct assignment *assignment)
{
    struct assignment now;
    return !bpf_map_lookup_elem(program->assignments, &key, &now) &&
           now.ticket == assignment->ticket;
}

void slots_release(const struct program *program, struct user *user, uint64_t key,
                   const struct assignment *assignment)
{
    user->assigned--;
    if (!--user->references[assignment->slot])
        program_run(program, ANY_CPU, COMMAND_RETIRE, key, assignment->ticket,
                    map_pair(assignment->user, assignment->slot));
}

void slots_free(struct slots *slots)
{
    for (size_t i = 0; i < LEADER_USERS; i++)
        free_array(&slots->users[i]);
}
