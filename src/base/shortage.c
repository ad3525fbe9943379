#include "base/shortage.h"

#include <string.h>

#include "base/error.h"

static __thread int noted;

void shortage_note(int code)
{
    if (!noted && is_shortage(code))
        noted = code;
}

int shortage_take(void)
{
    int code = noted;
    noted = 0;
    return code;
}

int shortage_check(const char *what)
{
    int code = shortage_take();
    return code ? fail(code, "cannot read %s: %s", what, strerror(code)) : 0;
}
