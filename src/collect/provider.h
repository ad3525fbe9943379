/* What a session and its sources ask of the frame providers. */
#pragma once

#include "collect/tasks.h"

enum {
    PROVIDERS_MAX = 8
};

struct collector;

int providers_prepare_command(struct collector *collector, char ***envp);
void providers_attach(struct collector *collector, uint32_t pid);
void providers_observe_self(struct collector *collector, void (*wake)(void *context),
                            void *context);
void providers_start_threads(struct collector *collector);
void providers_leave_self(struct collector *collector);
int providers_fd(const struct collector *collector, size_t index);
uint64_t providers_drain(struct collector *collector);
void providers_settle(struct collector *collector);
void providers_close_in_child(struct collector *collector);
void providers_advance(struct collector *collector, struct process *process);
const char *providers_labels(struct collector *collector, struct thread *thread);
