/* ownperf_profile_decode(): its options, what it writes around the calls, and how it fails. */
#include <inttypes.h>

#include "base/error.h"
#include "base/options.h"
#include "base/scope.h"
#include "output/pt/print.h"
#include "output/pt_decode.h"

struct output {
    struct decode_consumer consumer;
    struct decode_plan plan;
    bool timeline_has_calls;
    FILE *out;
    struct json_writer json; /* unused for text */
};

static const char *const packet_names[PT_PACKET_KINDS] = {
    [ppt_invalid] = "invalid", [ppt_unknown] = "unknown", [ppt_pad] = "PAD",
    [ppt_psb] = "PSB",         [ppt_psbend] = "PSBEND",   [ppt_fup] = "FUP",
    [ppt_tip] = "TIP",         [ppt_tip_pge] = "TIP.PGE", [ppt_tip_pgd] = "TIP.PGD",
    [ppt_tnt_8] = "TNT",       [ppt_mode] = "MODE",       [ppt_pip] = "PIP",
    [ppt_vmcs] = "VMCS",       [ppt_cbr] = "CBR",         [ppt_tsc] = "TSC",
    [ppt_tma] = "TMA",         [ppt_mtc] = "MTC",         [ppt_cyc] = "CYC",
    [ppt_stop] = "STOP",       [ppt_ovf] = "OVF",         [ppt_mnt] = "MNT",
    [ppt_exstop] = "EXSTOP",   [ppt_mwait] = "MWAIT",     [ppt_pwre] = "PWRE",
    [ppt_pwrx] = "PWRX",       [ppt_ptw] = "PTW",
};

int pt_decode_check(void)
{
    return 0;
}

static bool is_text(const struct output *o)
{
    return o->plan.options.format == OWNPERF_DECODE_TEXT;
}

static int check_written(const struct output *o)
{
    return ferror(o->out) ? fail_errno("cannot write the decoded trace") : 0;
}

/* A batch is a JSON writer in memory. */
static void start_batch(void *batch)
{
    json_start_items(batch);
}

static void add_call(const struct decode_consumer *self, void *batch,
                     const struct decoded_call *call)
{
    const struct output *o = (const struct output *)self;
    pt_print_call(batch, &o->plan, call, o->timeline_has_calls);
}

static int deliver_batch(struct decode_consumer *self, void *batch)
{
    struct output *o = (struct output *)self;
    const struct json_writer *items = batch;
    if (items->text.failed)
        return fail_memory();
    if (!is_text(o))
        json_put_items(&o->json, items);
    else if (items->text.size)
        fwrite(items->text.at, 1, items->text.size, o->out);
    return check_written(o);
}

static void free_batch(void *batch)
{
    free(((struct json_writer *)batch)->text.at);
}

static void output_start(struct output *o, const struct ownperf_profile *profile, FILE *out)
{
    *o = (struct output){
        {sizeof o->json, start_batch, add_call, deliver_batch, free_batch}, {profile}, .out = out};
    json_start(&o->json, out, 0);
}

static void output_free(struct output *o)
{
    decode_plan_free(&o->plan);
}

static void print_packet_counts(const struct planned_thread *thread, const uint64_t *counts,
                                FILE *out)
{
    const char *comma = "";
    fprintf(out, "thread %u, %" PRIu64 " bytes:", thread->tid, thread->track->bytes);
    for (size_t i = 0; i < PT_PACKET_KINDS; i++)
        if (counts[i] && packet_names[i]) {
            fprintf(out, "%s %s %" PRIu64, comma, packet_names[i], counts[i]);
            comma = ",";
        }
    fputc('\n', out);
}

static void put_packet_counts(const struct planned_thread *thread, const uint64_t *counts,
                              struct json_writer *j)
{
    json_newline(j);
    json_open_object(j, NULL);
    json_put_unsigned(j, "tid", thread->tid);
    json_put_unsigned(j, "bytes", thread->track->bytes);
    json_open_object(j, "packets");
    for (size_t i = 0; i < PT_PACKET_KINDS; i++)
        if (counts[i] && packet_names[i])
            json_put_unsigned(j, packet_names[i], counts[i]);
    json_close(j);
    json_close(j);
}

static int write_packets(struct output *o)
{
    struct json_writer *j = &o->json;
    if (!is_text(o)) {
        json_open_object(j, NULL);
        json_open_array(j, "threads");
    }
    vec_each (thread, &o->plan.threads) {
        if (!thread->stream.index)
            continue;
        uint64_t counts[PT_PACKET_KINDS] = {0};
        int err = pt_stream_count_packets(&thread->stream, counts);
        if (err)
            return err;
        counts[ppt_tnt_8] += counts[ppt_tnt_64];
        if (is_text(o))
            print_packet_counts(thread, counts, o->out);
        else
            put_packet_counts(thread, counts, j);
    }
    if (!is_text(o))
        json_finish(j);
    return 0;
}

/* With no `thread`, it names the timeline's maker. */
static void put_metadata(struct json_writer *j, const struct planned_thread *thread)
{
    json_newline(j);
    json_open_object(j, NULL);
    json_put_string(j, "ph", "M");
    json_put_string(j, "name", thread ? "thread_name" : "ownperf");
    json_put_unsigned(j, "pid", thread ? thread->pid : 0);
    if (thread)
        json_put_unsigned(j, "tid", thread->tid);
    json_open_object(j, "args");
    if (thread)
        json_put_string(j, "name", thread->name);
    json_close(j);
    json_close(j);
}

static void write_head(struct output *o)
{
    if (is_text(o)) {
        if (o->plan.options.view == OWNPERF_DECODE_FUNCTIONS)
            fputs("   start us    took us     instr.  function\n\n", o->out);
        return;
    }
    bool is_timeline = o->plan.options.format == OWNPERF_DECODE_TIMELINE;
    json_open_object(&o->json, NULL);
    json_open_array(&o->json, is_timeline ? "traceEvents" : "calls");
    if (!is_timeline)
        return;
    put_metadata(&o->json, NULL);
    vec_each (thread, &o->plan.threads)
        if (thread->calls.count || thread->stream.index)
            put_metadata(&o->json, thread);
}

static void write_foot(struct output *o, const struct decode_totals *t)
{
    struct json_writer *j = &o->json;
    if (is_text(o)) {
        fprintf(o->out,
                "Calls: %" PRIu64 " whole, %" PRIu64 " partial, %" PRIu64 " untraced. %" PRIu64
                " instructions.\n",
                t->calls[CALL_WHOLE], t->calls[CALL_PARTIAL], t->calls[CALL_UNTRACED],
                t->instructions);
        return;
    }
    json_newline(j);
    json_close(j);
    if (o->plan.options.format == OWNPERF_DECODE_TIMELINE) {
        json_put_string(j, "displayTimeUnit", "ns");
    } else {
        json_put_unsigned(j, "whole", t->calls[CALL_WHOLE]);
        json_put_unsigned(j, "partial", t->calls[CALL_PARTIAL]);
        json_put_unsigned(j, "untraced", t->calls[CALL_UNTRACED]);
        json_put_unsigned(j, "instructions", t->instructions);
    }
    json_finish(j);
}

/* All that could be decoded has been written, but damage must not pass for success. */
static int fail_if_damaged(const struct decode_plan *plan, const struct decode_totals *t)
{
    const char *directory = reader_path(plan->profile->reader);
    char where[96] = "";
    if (plan->kernel.wrong_file)
        return fail(EBADMSG,
                    "%s/%s is missing, damaged or another kernel's: it is not what was recorded. "
                    "What does not depend on it was decoded. Copy the whole recording again.",
                    directory, plan->kernel.wrong_file);
    if (!t->faulty)
        return 0;
    if (t->fault.offset)
        snprintf(where, sizeof where, " near byte %" PRIu64 ", at address 0x%" PRIx64,
                 t->fault.offset, t->fault.address);
    return fail(EBADMSG,
                "%s/" PT_TRACE_FILE "%s: %s. Calls marked partial for such a fault: %" PRIu64
                ". All else was decoded.",
                directory, t->fault_buffer, where, t->fault_cause, t->faulty);
}

static int check_options(const struct ownperf_profile *p, const struct ownperf_decode_options *o)
{
    if (options_check_flags(o->flags, OWNPERF_DECODE_OUTSIDE_CALLS))
        return -EINVAL;
    if ((unsigned)o->view > OWNPERF_DECODE_PACKETS || (unsigned)o->format > OWNPERF_DECODE_TIMELINE)
        return fail(EINVAL, "there is no view %d in format %d", o->view, o->format);
    if (o->format == OWNPERF_DECODE_TIMELINE && o->view != OWNPERF_DECODE_FUNCTIONS)
        return fail(EINVAL, "a timeline shows only functions. Choose text or JSON.");
    if (o->jobs > OWNPERF_DECODE_JOBS_MAX)
        return fail(EINVAL, "from 1 to %d threads can decode, not %" PRIu64,
                    OWNPERF_DECODE_JOBS_MAX, o->jobs);
    if (!p->pt.recorded || !reader_path(p->reader))
        return fail(ENODATA, "the recording holds no Intel PT trace. Make one with `ownperf record "
                             "--kernel-trace=pt`; `ownperf report` shows kernel samples.");
    return 0;
}

int ownperf_profile_decode(const struct ownperf_profile *profile,
                           const struct ownperf_decode_options *options, FILE *out)
{
    scoped(output_free) struct output o;
    output_start(&o, profile, out);
    int err = options_copy(&o.plan.options, sizeof o.plan.options, options);
    err = err ?: check_options(profile, &o.plan.options);
    err = err ?: decode_plan_make(&o.plan);
    if (err)
        return err;
    if (o.plan.options.view == OWNPERF_DECODE_PACKETS)
        return write_packets(&o);

    struct decode_totals totals = {0};
    write_head(&o);
    err = pt_decode(&o.plan, &o.consumer, &totals);
    if (err)
        return err;
    write_foot(&o, &totals);
    fflush(out);
    return check_written(&o) ?: fail_if_damaged(&o.plan, &totals);
}

int pt_decode_timeline(const struct ownperf_profile *profile, FILE *out)
{
    if (!profile->pt.recorded || !reader_path(profile->reader))
        return 0;
    scoped(output_free) struct output o;
    output_start(&o, profile, out);
    o.plan.options.format = OWNPERF_DECODE_TIMELINE;
    o.timeline_has_calls = o.json.has_items = true;
    int err = decode_plan_make(&o.plan);
    return err ?: pt_decode(&o.plan, &o.consumer, &(struct decode_totals){0});
}
