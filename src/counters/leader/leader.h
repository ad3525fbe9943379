/* A leader owns a host's shared counters. Its BPF program credits them at each context switch, and
 * its thread answers the readers (clients) that connect to its socket. Once it has started, only
 * that thread touches it. */
#pragma once

#include <semaphore.h>
#include <sys/queue.h>

#include "counters/leader/counters.h"
#include "counters/leader/identity.h"
#include "counters/leader/listener.h"
#include "counters/leader/scopes.h"
#include "counters/leader/slots.h"

struct ownperf_leader {
    struct shared_header draft; /* of the header, until that is made */
    struct shared_header *header;
    int header_fd, poller;
    unsigned threads_per_user;
    struct program program;
    struct counters counters;
    struct scopes scopes;
    struct listener listener;
    struct identities identities;
    struct slots slots;
    LIST_HEAD(, client) clients;

    pthread_t thread;
    bool running, has_own_table;
    sem_t ready;
    int start_error;
    char start_message[ERROR_TEXT_MAX];
    _Atomic bool is_stopping; /* seen at the next upkeep: no descriptor can wake the thread */
    struct robust_list_head robust;
    struct robust_list robust_entry;
};

/* Make `poller`, once the listener is open. */
int clients_prepare(struct ownperf_leader *leader);

/* Answer readers until `is_stopping` is set, and then drop them all. */
void clients_serve(struct ownperf_leader *leader);
