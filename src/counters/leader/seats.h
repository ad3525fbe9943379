/* Who has which slot. Each user has an array of slots, and is never handed another's. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "counters/leader/program.h"

struct user {
    uid_t id;
    unsigned connections; /* the entry is free for another user while this is 0 */
    unsigned seated;      /* those of them that hold a seat */
    unsigned *holders;    /* of each slot; NULL until the user has an array */
    unsigned next_slot;
    uint64_t next_reclaim, searched_until; /* limit the work that it can cause */
    /* The array, and the thread that puts it in the program's table. */
    int array, table;
    uint32_t index;
    int error;
    pthread_t installer;
};

/* Starts zeroed. */
struct seats {
    uint64_t tickets;
    struct user users[LEADER_USERS];
};

/* The user's entry, or NULL if others have them all. */
struct user *seats_user(struct seats *seats, uid_t id);

/* Seat the thread with that key, or share the seat that it has. Sets no message. */
int seats_take(struct seats *seats, const struct program *program, struct user *user, uint64_t key,
               struct seat *seat);

/* False once the thread has exited or called exec. */
bool seats_in_use(const struct program *program, uint64_t key, const struct seat *seat);

void seats_give_up(const struct program *program, struct user *user, uint64_t key,
                   const struct seat *seat);
void seats_free(struct seats *seats);
