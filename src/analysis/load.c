#include "analysis/profile.h"
#include "base/error.h"
#include "base/options.h"

int profile_fill(struct ownperf_profile *p, const char *directory,
                 const struct ownperf_load_options *o)
{
    if (options_check_flags(o->flags, OWNPERF_LOAD_NO_DEBUG_INFO | OWNPERF_LOAD_FOR_SUMMARY |
                                          OWNPERF_LOAD_EXPORT_ARGUMENTS))
        return -EINVAL;
    if (o->to && o->to <= o->from)
        return fail(EINVAL, "the time range ends before it starts");

    p->exports_arguments = o->flags & OWNPERF_LOAD_EXPORT_ARGUMENTS;
    p->from = o->from;
    p->to = o->to;
    int err = reader_play(p->reader, &p->consumer, &o->progress) ?: traces_settle_threads(p);
    if (err)
        return err;
    if (!p->engine)
        return fail(ENODATA, "%s was cut off before its first event", directory);
    if (p->from > p->end - p->begin)
        return fail(ERANGE, "the time range starts after the recording's end, at %.3f s",
                    (double)(p->end - p->begin) / 1e9);

    profile_settle_times(p);
    p->is_one_piece = p->first_piece && !reader_is_of_pieces(p->reader);
    err = labels_select(p, o->labels);
    err = err ?: profile_select(p, o->threads, o->processes);
    err = err ?: traces_add_up(p, &o->progress);
    if (!err && reader_missing(p->reader))
        err = profile_keep_text(p, &p->missing, reader_missing(p->reader));
    err = err ?: syscalls_add_up(p);
    return err ?: profile_name(p, o);
}

int ownperf_profile_load(const char *directory, const struct ownperf_load_options *options,
                         struct ownperf_profile **profile)
{
    struct ownperf_load_options o;
    struct ownperf_profile *p = NULL;
    int err = options_copy(&o, sizeof o, options) ?: profile_new(&p) ?: reader_open(directory, &p->reader) ?: profile_fill(p, directory, &o);
    if (err)
        ownperf_profile_free(p);
    *profile = err ? NULL : p;
    return err;
}
