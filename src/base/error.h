/* Setting the message behind ownperf_error(). */
#pragma once

#include <errno.h>
#include <ownperf/base.h>

enum {
    ERROR_TEXT_MAX = 1024
};

/* `text` is shorter than that. */
OWNPERF_API void ownperf_private_error_set(const char *text);

/* For a string literal, within the core. Signals: safe, unlike the rest. */
void error_set_constant(const char *text);

/* The arguments may include ownperf_error() itself, to add to it. */
__attribute__((format(printf, 1, 2))) void error_set(const char *format, ...);

/* Appends ": " and the text of errno, and returns that errno. */
__attribute__((format(printf, 1, 2))) int error_set_errno(const char *format, ...);

static inline int error_negate(int code)
{
    return code > 0 ? -code : -EIO;
}

/* Each sets the message and yields the negative errno value to return. */
#define fail(code, ...) (error_set(__VA_ARGS__), error_negate(code))
#define fail_errno(...) error_negate(error_set_errno(__VA_ARGS__))
#define fail_memory() fail(ENOMEM, "out of memory")
