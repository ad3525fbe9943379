#include "base/memory_stream.h"

#include <ownperf/output.h>

#include "base/error.h"

struct memory_stream {
    char **text;
    size_t *size, room;
    bool failed;
};

static ssize_t append(void *cookie, const char *bytes, size_t count)
{
    struct memory_stream *s = cookie;
    if (*s->size + count >= s->room) {
        size_t room = *s->size + count + s->room;
        char *larger = realloc(*s->text, room);
        if (!larger) {
            s->failed = true;
            return 0;
        }
        *s->text = larger;
        s->room = room;
    }
    *(char *)mempcpy(*s->text + *s->size, bytes, count) = '\0';
    *s->size += count;
    return (ssize_t)count;
}

static int tell(void *cookie, off64_t *offset, int whence)
{
    if (*offset || whence == SEEK_SET)
        return -1;
    *offset = (off64_t) * ((struct memory_stream *)cookie)->size;
    return 0;
}

static int finish(void *cookie)
{
    bool failed = ((struct memory_stream *)cookie)->failed;
    free(cookie);
    return failed ? EOF : 0;
}

FILE *memory_stream_open(char **text, size_t *size)
{
    cookie_io_functions_t functions = {NULL, append, tell, finish};
    struct memory_stream *s = malloc(sizeof *s);
    *size = 0;
    *text = s ? calloc(1, 1) : NULL;
    FILE *out = *text ? fopencookie(s, "w", functions) : NULL;
    if (out) {
        *s = (struct memory_stream){text, size, 1};
    } else {
        free(s);
        free(*text);
        *text = NULL;
    }
    return out;
}

int ownperf_output_open_memory(char **text, size_t *size, FILE **stream)
{
    *stream = memory_stream_open(text, size);
    return *stream ? 0 : fail_memory();
}
