#include "agent/preload/interpose.h"

#include <stdbool.h>

#include "agent/signal_safety.h"

const struct real_functions *real(void)
{
    static struct real_functions functions;
    static bool found;
    if (!found) {
        KEEP_ERRNO;
        /* A program that preloads libc itself has it before us, and nothing after. */
        void *where = dlsym(RTLD_NEXT, "execve") ? RTLD_NEXT : RTLD_DEFAULT;
#define FIND(name) functions.name = dlsym(where, #name);
        REAL_FUNCTIONS(FIND)
        found = true;
    }
    return &functions;
}
