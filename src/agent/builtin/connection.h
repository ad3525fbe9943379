/* The program's end of one recorder's connection. attach.h describes what is said on it. */
#pragma once

#include "agent/builtin/sampler.h"
#include "os/descriptors.h"

/* A zeroed one, with its descriptor, awaits the request. */
struct connection {
    struct checked_fd socket;
    struct builtin_memory *memory;
    size_t bytes;
    struct builtin_sampler *builtin;
    bool traces;
};

/* Decide whether the process at the other end may see this one's memory, and tell it. */
bool connection_greet(int fd);

/* Answer what it has sent. False once it has hung up. */
bool connection_serve(struct connection *connection);

/* End what it asked for, and close the connection. */
void connection_close(struct connection *connection);
