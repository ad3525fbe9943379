/* The program's end of a recorder's connection. */
#pragma once

#include "agent/builtin/sampler.h"
#include "os/descriptors.h"

/* A zeroed one, with its descriptor, awaits the request. */
struct visitor {
    struct checked_fd socket;
    struct builtin_memory *memory;
    size_t bytes;
    struct builtin_sampler *resident;
    bool traces;
};

/* Whether the process at the other end may see this one's memory. If not, it is told so. */
bool visitor_admit(int fd);

/* Answer what it has sent. False once it has left. */
bool visitor_serve(struct visitor *visitor);

/* End what it asked for, and close the connection. */
void visitor_dismiss(struct visitor *visitor);
