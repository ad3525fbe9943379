/* Making a recording out of a perf.data file. */
#include "sources/perf_data/import.h"

#include <ownperf/recording.h>

#include "base/scope.h"
#include "recording/writer.h"

/* Of the frame providers only Go's can do without the process. */
extern const struct provider_ops go_provider;

static int convert(struct perf_data *file, const struct survey *survey, const char *name,
                   struct writer *writer)
{
    struct collector *collector = collector_new();
    int err = collector ? providers_add(collector, &go_provider) : fail_memory();
    if (!err)
        err = perf_data_import(file, survey, name, collector, writer_consumer(writer));
    collector_free(collector);
    return err;
}

static int import_file(const char *path, const char *directory)
{
    scoped(perf_data_close) struct perf_data file = {0};
    struct survey survey;
    struct writer *writer = NULL;
    int err = perf_data_open(&file, path);
    if (!err)
        err = survey_file(&file, &survey);
    if (!err)
        err = writer_open(directory, &writer);
    if (!err)
        err = convert(&file, &survey, basename(path), writer);
    if (!err)
        err = writer_commit(writer);
    writer_close(writer);
    return err;
}

int ownperf_recording_import(const char *path, const char *directory)
{
    if (!path || !directory)
        return fail(EINVAL, "an import needs a file and a directory");
    int err = import_file(path, directory);
    return err ? fail(-err, "cannot import %s: %s", path, ownperf_error()) : 0;
}
