/* The BPF program: loading it, its tables, and its commands. */
#pragma once

#include <linux/types.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "counters/leader/tables.h"

enum {
    LEADER_THREADS = 65536, /* threads of all users together */
    ANY_CPU = -1
};

/* Starts zeroed. */
struct program {
    struct bpf_object *object;
    struct bpf_link *links[4];
    int command, counters, assignments, cgroups, users; /* descriptors that `object` owns */
    unsigned kernel;                                    /* KERNEL_* */
    unsigned slots_per_user;
    size_t cpu_count; /* possible ones */
    struct cpu_state *cpus;

    /* The thread that holds the tracepoint from loading until attaching. */
    bool holding;
    pthread_t holder;
    sem_t attached;
};

int program_load(struct program *program, struct settings settings, unsigned slots_per_user);
int program_attach(struct program *program);
void program_close(struct program *program);

/* Returns the command's result or a negative errno value, and sets no message. */
int program_run(const struct program *program, int cpu, enum command command, uint64_t a,
                uint64_t b, uint64_t c);

/* A user's slots, which only the program can write. Returns a descriptor; sets no message. */
int program_new_slots(unsigned count);
