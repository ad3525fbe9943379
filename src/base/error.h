/* Errors. A function that can fail returns a negative errno value, and sets the message behind
 * ownperf_error() unless its comment says that it sets none. */
#pragma once

#include <errno.h>
#include <ownperf/base.h>
#include <stdbool.h>

enum {
    ERROR_TEXT_MAX = 1024
};

/* `text` is shorter than ERROR_TEXT_MAX. */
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

/* Returns `err`, which is 0 or a negative errno value that has no message yet. If it is not 0, the
 * message becomes "cannot read WHAT: CAUSE". */
int fail_reading(int err, const char *what);

/* A shortage is a lack of memory or descriptors. A search that may rightly find nothing, as for a
 * debug file, also finds nothing in a shortage, and must never report that as "not there". */
static inline bool is_shortage(int code)
{
    return code == ENOMEM || code == EMFILE || code == ENFILE;
}

/* If the errno value `code` is a shortage, store its negative in *err, unless that holds one. */
static inline void keep_shortage(int *err, int code)
{
    if (!*err && is_shortage(code))
        *err = -code;
}

/* For a call, such as those of libelf, that returns NULL or false both for "not there" and for a
 * shortage. Yields the call's result, and keeps a shortage in *err. It sets no message. */
#define try_lookup(err, call)             \
    ({                                    \
        errno = 0;                        \
        __typeof__(call) found_ = (call); \
        if (!found_)                      \
            keep_shortage(err, errno);    \
        found_;                           \
    })
