/* Choosing an export format by a file's name, and writing it to a file or to memory. */
#include <ownperf/output.h>
#include <string.h>

#include "base/error.h"
#include "base/scope.h"
#include "output/formats.h"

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

/* Exports are made to be passed on, and a program's arguments may hold passwords. So the format is
 * written from a view of the profile in which each command line is only the program's name. That is
 * not the command's first word: a program that retitles itself has all of it there. */
static int write_without_arguments(const struct format *format, const struct ownperf_profile *p,
                                   FILE *out)
{
    scoped_free struct profile_process *processes =
        calloc(p->tasks.processes.count, sizeof *processes);
    if (!processes)
        return fail_memory();
    for (size_t i = 0; i < p->tasks.processes.count; i++) {
        processes[i] = p->tasks.processes.at[i];
        processes[i].command = processes[i].name;
        processes[i].title = NULL;
    }
    struct ownperf_profile view = *p;
    view.tasks.processes.at = processes;
    return format->write(&view, out);
}

static int write_profile(const void *profile, const char *path, FILE *out)
{
    const struct ownperf_profile *p = profile;
    const struct format *format = format_of(path);
    if (!format)
        return refuse_extension(path);
    int err = profile_check(p);
    if (err)
        return err;
    if (p->origin.exports_arguments)
        return format->write(p, out);
    return write_without_arguments(format, p, out);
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

int ownperf_profile_save(const struct ownperf_profile *profile, const char *path)
{
    return format_of(path) ? export_save(path, write_profile, profile) : refuse_extension(path);
}

int ownperf_profile_save_to_memory(const struct ownperf_profile *profile, const char *format,
                                   void **bytes, size_t *size)
{
    char name[64], *text;
    *bytes = NULL;
    *size = 0;
    format = format ? format + strspn(format, " \t\r\n") : "";
    snprintf(name, sizeof name, "%s%.*s", *format == '.' ? "" : ".",
             (int)strcspn(format, " \t\r\n"), format);

    size_t length;
    FILE *out;
    int err = ownperf_output_open_memory(&text, &length, &out);
    if (err)
        return err;
    err = write_profile(profile, name, out);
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
