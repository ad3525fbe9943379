#include "output/metrics/exposition.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "base/error.h"
#include "base/scope.h"
#include "base/text.h"
#include "os/clock.h"
#include "os/procfs.h"

char *exposition_escape(const char *bytes)
{
    scoped_free char *lines = strdup(bytes), *escaped = malloc(3 * strlen(bytes) + 1);
    if (!lines || !escaped)
        return NULL;
    char *at = escaped;
    for (char *rest = lines, *line; (line = strsep(&rest, "\n"));) {
        scoped_free char *text = text_printable(line);
        if (!text)
            return NULL;
        for (const char *c = text; *c; c++) {
            if (*c == '"' || *c == '\\')
                *at++ = '\\';
            *at++ = *c;
        }
        at = stpcpy(at, rest ? "\\n" : "");
    }
    return take_ptr(escaped);
}

void exposition_family(FILE *out, const char *name, const char *type, const char *help)
{
    fprintf(out, "# HELP ownperf_%s %s\n# TYPE ownperf_%s %s\n", name, help, name, type);
}

__attribute__((format(printf, 3, 0))) static void put_series(FILE *out, const char *name,
                                                             const char *labels, va_list args)
{
    fprintf(out, "ownperf_%s%s", name, *labels ? "{" : "");
    vfprintf(out, labels, args);
    fputs(*labels ? "} " : " ", out);
}

/* Not through a double, which would round, and follow the program's locale. */
static void put_seconds(FILE *out, uint64_t nanoseconds)
{
    fprintf(out, "%" PRIu64 ".%09" PRIu64 "\n", nanoseconds / NS_PER_S, nanoseconds % NS_PER_S);
}

void exposition_count(FILE *out, const char *name, uint64_t count, const char *labels, ...)
{
    va_list args;
    va_start(args, labels);
    put_series(out, name, labels, args);
    va_end(args);
    fprintf(out, "%" PRIu64 "\n", count);
}

void exposition_seconds(FILE *out, const char *name, uint64_t nanoseconds, const char *labels, ...)
{
    va_list args;
    va_start(args, labels);
    put_series(out, name, labels, args);
    va_end(args);
    put_seconds(out, nanoseconds);
}

void exposition_lone_count(FILE *out, const char *name, const char *type, const char *help,
                           uint64_t count)
{
    exposition_family(out, name, type, help);
    fprintf(out, "ownperf_%s %" PRIu64 "\n", name, count);
}

void exposition_lone_seconds(FILE *out, const char *name, const char *help, uint64_t nanoseconds)
{
    exposition_family(out, name, "counter", help);
    fprintf(out, "ownperf_%s ", name);
    put_seconds(out, nanoseconds);
}

void exposition_process_cost(FILE *out)
{
    uint64_t resident;
    exposition_lone_seconds(out, "process_cpu_seconds_total",
                            "CPU time of the process that gives these metrics.",
                            clock_read(CLOCK_PROCESS_CPUTIME_ID));
    if (proc_own_resident_bytes(&resident))
        exposition_lone_count(out, "process_resident_memory_bytes", "gauge",
                              "Memory of the process that gives these metrics.", resident);
}

int exposition_end(FILE *out)
{
    return fflush(out) || ferror(out) ? fail_errno("cannot write the metrics") : 0;
}
