/* Assigning slots to threads. A slot is the memory in which the BPF program keeps one thread's
 * totals, and from which the thread reads them. Each user has an array of slots, and is never
 * handed another user's. A thread that connects several times shares one assignment. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "counters/leader/program.h"

struct user {
    uid_t id;
    unsigned connections; /* the entry is free for another user while this is 0 */
    unsigned assigned;    /* those of them that have a slot */
    unsigned *references; /* connections for each slot; NULL until the user has an array */
    unsigned next_slot;
    uint64_t next_reclaim, searched_until; /* times that limit the work that it can cause */
    /* The array, and the thread that puts it in the program's table. */
    int array, table;
    uint32_t index;
    int error;
    pthread_t installer;
};

/* Starts zeroed. */
struct slots {
    uint64_t tickets;
    struct user users[LEADER_USERS];
};

/* The user's entry, or NULL if others have them all. */
struct user *slots_user(struct slots *slots, uid_t id);

/* Assign a slot to the thread with that key, or share the one that it has. Sets no message. */
int slots_assign(struct slots *slots, const struct program *program, struct user *user,
                 uint64_t key, struct assignment *assignment);

/* False once the thread has exited or called exec. */
bool slots_in_use(const struct program *program, uint64_t key, const struct assignment *assignment);

void slots_release(const struct program *program, struct user *user, uint64_t key,
                   const struct assignment *assignment);
void slots_free(struct slots *slots);
