#include <string.h>

#include "base/error.h"
#include "base/memory_stream.h"
#include "base/scope.h"
#include "output/formats.h"

int ownperf_profile_save_to_memory(const struct ownperf_profile *profile, const char *format,
                                   void **bytes, size_t *size)
{
    char name[64], *text = NULL;
    *bytes = NULL;
    *size = 0;
    format = format ? format + strspn(format, " \t\r\n") : "";
    snprintf(name, sizeof name, "%s%.*s", *format == '.' ? "" : ".",
             (int)strcspn(format, " \t\r\n"), format);

    size_t length;
    FILE *out = memory_stream_open(&text, &length);
    if (!out)
        return fail_memory();
    int err = export_write(profile, name, out);
    bool failed = ferror(out);
    if ((fclose(out) || failed) && !err)
        err = fail_memory();
    if (err) {
        free(text);
        return err;
    }
    *bytes = text;
    *size = length;
    return 0;
}
