/* Formatting a message. Every library has a copy of this, and only the core has error.c. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

void error_set(const char *format, ...)
{
    char text[ERROR_TEXT_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    ownperf_private_error_set(text);
}

int error_set_errno(const char *format, ...)
{
    int code = errno;
    char what[ERROR_TEXT_MAX - 64];
    va_list args;
    va_start(args, format);
    vsnprintf(what, sizeof what, format, args);
    va_end(args);
    error_set("%s: %s", what, strerror(code));
    return code;
}

int fail_reading(int err, const char *what)
{
    return err ? fail(-err, "cannot read %s: %s", what, strerror(-err)) : 0;
}
