/* A thread's message is on the heap. The core's fast paths put all its thread-local variables in
 * static storage, of which a library loaded with dlopen() may have only about a kilobyte. */
#include "base/error.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static __thread __attribute__((tls_model("initial-exec"))) const char *message;
static pthread_key_t owned_key;
static bool has_key;

static void release(void *text)
{
    message = NULL;
    free(text);
}

static void create_key(void)
{
    has_key = pthread_key_create(&owned_key, release) == 0;
}

void ownperf_private_error_set(const char *text)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int saved = errno;
    pthread_once(&once, create_key);

    char *room = has_key ? pthread_getspecific(owned_key) : NULL;
    if (has_key && !room && (room = malloc(ERROR_TEXT_MAX)) &&
        pthread_setspecific(owned_key, room)) {
        free(room);
        room = NULL;
    }
    message = room ? strcpy(room, text) : "out of memory";
    errno = saved;
}

void error_set_constant(const char *text)
{
    message = text;
}

const char *ownperf_error(void)
{
    return message ?: "";
}

const char *ownperf_version(void)
{
    return OWNPERF_VERSION;
}
