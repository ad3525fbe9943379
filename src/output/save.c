#include <ownperf/output.h>
#include <string.h>

#include "base/error.h"
#include "base/scope.h"
#include "output/formats.h"
#include "output/shareable.h"
#include "output/svg.h"

static const struct format {
    const char *extension;
    int (*write)(const struct ownperf_profile *profile, FILE *out);
} formats[] = {
    {".html", export_html},
    {".folded", export_folded},
    {".pprof", export_pprof},
    {".pb.gz", export_pprof},
    {".cpuprofile", export_cpuprofile},
    {".speedscope.json", export_speedscope},
    {".trace.json", export_trace_json},
    {".svg", export_svg},
};

static const struct format *format_of(const char *path)
{
    size_t length = strlen(path);
    for (const struct format *f = formats; f < formats + COUNT_OF(formats); f++)
        if (length >= strlen(f->extension) &&
            !strcasecmp(path + length - strlen(f->extension), f->extension))
            return f;
    return NULL;
}

static int refuse_extension(const char *path)
{
    char known[128], *at = known;
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        at = stpcpy(stpcpy(at, i ? ", " : ""), formats[i].extension);
    return fail(EINVAL, "cannot tell the format of \"%s\": its name must end in one of %s", path,
                known);
}

int export_write(const struct ownperf_profile *profile, const char *name, FILE *out)
{
    const struct format *format = format_of(name);
    if (!format)
        return refuse_extension(name);
    scoped(shareable_release) struct ownperf_profile view;
    int err = shareable_view(profile, &view);
    return err ?: format->write(&view, out);
}

int export_save(const char *path, int (*write)(const void *, const char *, FILE *),
                const void *content)
{
    struct ownperf_output *file;
    FILE *out;
    int err = ownperf_output_open(path, 0, &file, &out);
    if (err)
        return err;
    err = write(content, path, out);
    /* If a write has failed, closing says which file it was. */
    return ownperf_output_close(file, !err || ferror(out)) ?: err;
}

static int write_profile(const void *profile, const char *path, FILE *out)
{
    return export_write(profile, path, out);
}

int ownperf_profile_save(const struct ownperf_profile *profile, const char *path)
{
    return format_of(path) ? export_save(path, write_profile, profile) : refuse_extension(path);
}
