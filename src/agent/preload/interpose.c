#include "agent/preload/interpose.h"

#include <stdbool.h>

#include "agent/signal_safety.h"

const struct real_functions *real(void)
{
    static struct real_functions functions;
    static bool found;
    if (!found) {
        KEEP_ERRNO;
#define FIND(name) functions.name = dlsym(RTLD_NEXT, #name);
        REAL_FUNCTIONS(FIND)
        found = true;
    }
    return &functions;
}
