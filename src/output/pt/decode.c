/* Decoding as a whole: the options, what surrounds the calls, and the verdict. */
#include "output/pt/decode.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/options.h"
#include "base/scope.h"
#include "output/pt/crew.h"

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

static int write_packets_of(const struct subject *s, bool json, FILE *out)
{
    uint64_t counts[PT_PACKET_KINDS] = {0};
    int err = pt_stream_count_packets(&s->stream, counts);
    const char *comma = "";
    counts[ppt_tnt_8] += counts[ppt_tnt_64];
    fprintf(out,
            json ? "\n{\"tid\":%u,\"bytes\":%" PRIu64 ",\"packets\":{"
                 : "thread %u, %" PRIu64 " bytes:",
            s->tid, s->track->bytes);
    for (size_t i = 0; i < PT_PACKET_KINDS; i++)
        if (counts[i] && packet_names[i]) {
            fprintf(out, json ? "%s\"%s\":%" PRIu64 : "%s %s %" PRIu64, comma, packet_names[i],
                    counts[i]);
            comma = ",";
        }
    fputs(json ? "}}" : "\n", out);
    return err;
}

static int write_packets(const struct decode_plan *plan, FILE *out)
{
    bool json = plan->options.format == OWNPERF_DECODE_JSON, first = true;
    int err = 0;
    fputs(json ? "{\"threads\":[" : "", out);
    vec_each (s, &plan->subjects)
        if (!err && s->stream.index) {
            fputs(json && !first ? "," : "", out);
            err = write_packets_of(s, json, out);
            first = false;
        }
    fputs(json ? "]}\n" : "", out);
    return err;
}

static int write_thread_names(const struct decode_plan *plan, FILE *out)
{
    struct text text = {0};
    vec_each (s, &plan->subjects)
        if (s->calls.count || s->stream.index) {
            text_add(&text,
                     ",\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%u,\"tid\":%u,"
                     "\"args\":{\"name\":",
                     s->pid, s->tid);
            text_add_quoted(&text, s->name);
            text_add(&text, "}}");
        }
    if (text.size)
        fwrite(text.at, 1, text.size, out);
    free(text.at);
    return text.failed ? fail_memory() : 0;
}

static int write_head(const struct decode_plan *plan, FILE *out)
{
    if (plan->options.format == OWNPERF_DECODE_TIMELINE) {
        fputs("{\"traceEvents\":[\n{\"ph\":\"M\",\"name\":\"ownperf\",\"pid\":0,\"args\":{}}", out);
        return write_thread_names(plan, out);
    }
    if (plan->options.format == OWNPERF_DECODE_JSON)
        fputs("{\"calls\":[", out);
    else if (plan->options.view == OWNPERF_DECODE_FUNCTIONS)
        fputs("   start us    took us     instr.  function\n\n", out);
    return 0;
}

static void write_foot(const struct decode_plan *plan, const struct totals *t, FILE *out)
{
    if (plan->options.format == OWNPERF_DECODE_TIMELINE)
        fputs("\n],\"displayTimeUnit\":\"ns\"}\n", out);
    else
        fprintf(out,
                plan->options.format == OWNPERF_DECODE_JSON
                    ? "\n],\"whole\":%" PRIu64 ",\"partial\":%" PRIu64 ",\"untraced\":%" PRIu64
                      ",\"instructions\":%" PRIu64 "}\n"
                    : "Calls: %" PRIu64 " whole, %" PRIu64 " partial, %" PRIu64
                      " untraced. %" PRIu64 " instructions.\n",
                t->calls[STATE_WHOLE], t->calls[STATE_PARTIAL], t->calls[STATE_UNTRACED],
                t->instructions);
}

static int judge(const struct decode_plan *plan, const struct totals *t)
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

static int check(const struct ownperf_profile *p, const struct ownperf_decode_options *o)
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
    scoped(decode_plan_free) struct decode_plan plan = {.profile = profile};
    struct totals totals = {0};
    int err = options_copy(&plan.options, sizeof plan.options, options)
                  ?: check(profile, &plan.options) ?: decode_plan_make(&plan);
    if (err || plan.options.view == OWNPERF_DECODE_PACKETS)
        return err ?: write_packets(&plan, out);

    bool json = plan.options.format == OWNPERF_DECODE_JSON;
    if ((err = write_head(&plan, out) ?: crew_run(&plan, out, json, &totals)))
        return err;
    write_foot(&plan, &totals, out);
    return fflush(out) ? fail_errno("cannot write the decoded trace") : judge(&plan, &totals);
}

int pt_decode_timeline(const struct ownperf_profile *profile, FILE *out)
{
    if (!profile->pt.recorded || !reader_path(profile->reader))
        return 0;
    scoped(decode_plan_free) struct decode_plan plan = {
        profile, {.format = OWNPERF_DECODE_TIMELINE}, .calls_are_shown = true};
    return decode_plan_make(&plan) ?: crew_run(&plan, out, false, &(struct totals){0});
}
