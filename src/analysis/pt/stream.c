#include "analysis/pt/stream.h"

#include "base/error.h"
#include "base/scope.h"
#include "base/search.h"

const char gap_damaged[] = "the trace's file is damaged";

struct pt_config pt_stream_config(const struct pt_stream *s, uint64_t begin, uint64_t end)
{
    const struct event *facts = &s->index->facts;
    struct pt_config config = {
        .size = sizeof config,
        .begin = s->file.bytes + begin,
        .end = s->file.bytes + end,
        .cpu = {pcv_intel, facts->pt.family, facts->pt.model, facts->pt.stepping},
        .cpuid_0x15_eax = facts->pt.tsc_denominator,
        .cpuid_0x15_ebx = facts->pt.tsc_numerator,
        .mtc_freq = facts->pt.mtc_period & 15,
        .nom_freq = facts->pt.nominal_ratio,
    };
    /* A CPU that is newer than libipt gets the errata that later releases list for most new ones.
     * Each only accepts packets that would else be an error. Real traces begin with BDM70's. */
    if (pt_cpu_errata(&config.errata, &config.cpu) < 0)
        config.errata = (struct pt_errata){.bdm70 = 1, .skd022 = 1, .apl11 = 1};
    return config;
}

/* End the last run, and begin another. */
static int split_run(struct pt_stream *s, const char *why, uint64_t resume)
{
    struct pt_run *last = vec_last(&s->runs);
    if (last->begin == last->end && s->runs.count > 1) {
        last->begin = last->end = resume;
        return 0;
    }
    last->gap_after = why;
    return vec_push(&s->runs, (struct pt_run){resume, resume, NULL});
}

static int find_runs(struct pt_stream *s, const struct pt_track *track)
{
    int err = vec_push(&s->runs, (struct pt_run){0});
    size_t losses = 0;
    uint64_t offset = 0;
    for (size_t i = 0; !err && i <= track->chunks.count; i++) {
        while (!err && losses < track->losses.count && track->losses.at[losses].offset <= offset)
            err = split_run(s, track->losses.at[losses++].cause, offset);
        if (err || i == track->chunks.count)
            break;
        struct pt_chunk chunk = track->chunks.at[i];
        bool good = pt_file_holds(&s->file, offset, chunk.size, chunk.checksum);
        offset += chunk.size;
        if (good)
            vec_last(&s->runs)->end = offset;
        else
            err = split_run(s, gap_damaged, offset);
    }
    return err;
}

static void free_packets(struct pt_packet_decoder **decoder)
{
    pt_pkt_free_decoder(*decoder);
}

static struct pt_packet_decoder *open_packets(const struct pt_stream *s, const struct pt_run *run)
{
    struct pt_config config = pt_stream_config(s, run->begin, run->end);
    return pt_pkt_alloc_decoder(&config);
}

/* The time stamp in the PSB that the decoder is at, or 0. */
static uint64_t read_tsc(struct pt_packet_decoder *decoder)
{
    struct pt_packet packet;
    while (pt_pkt_next(decoder, &packet, sizeof packet) >= 0 && packet.type != ppt_psbend)
        if (packet.type == ppt_tsc)
            return packet.payload.tsc.tsc;
    return 0;
}

static int find_points(struct pt_stream *s, size_t run)
{
    if (s->runs.at[run].begin == s->runs.at[run].end)
        return 0;
    scoped(free_packets) struct pt_packet_decoder *decoder = open_packets(s, &s->runs.at[run]);
    int err = decoder ? 0 : fail_memory();
    while (!err && pt_pkt_sync_forward(decoder) >= 0) {
        uint64_t offset = 0, tsc = read_tsc(decoder);
        pt_pkt_get_sync_offset(decoder, &offset);
        struct pt_sync_point point = {s->runs.at[run].begin + offset, tsc,
                                      tsc ? pt_index_time(s->index, tsc) : 0, run};
        /* A point whose time is ahead of a later one's is taken to be the corrupt one. */
        while (point.time && s->points.count && vec_last(&s->points)->time > point.time)
            s->points.count--;
        if (point.time)
            err = vec_push(&s->points, point);
    }
    return err;
}

int pt_stream_open(struct pt_stream *s, const struct pt_index *index, const struct pt_track *track,
                   const char *directory)
{
    char name[PT_FILE_NAME_MAX];
    snprintf(name, sizeof name, PT_TRACE_FILE, track->id);
    *s = (struct pt_stream){.index = index};
    int err = pt_file_map(&s->file, directory, name);
    err = err ?: find_runs(s, track);
    for (size_t run = 0; !err && run < s->runs.count; run++)
        err = find_points(s, run);
    return err;
}

void pt_stream_close(struct pt_stream *s)
{
    pt_file_unmap(&s->file);
    vec_free(&s->runs);
    vec_free(&s->points);
}

size_t pt_stream_points_before(const struct pt_stream *s, uint64_t time)
{
    return count_leading(i, s->points.count, s->points.at[i].time < time);
}

static void count_run(struct pt_packet_decoder *decoder, uint64_t counts[PT_PACKET_KINDS])
{
    uint64_t reached = 0, offset = 0;
    while (pt_pkt_sync_forward(decoder) >= 0) {
        /* The search goes on from the last synchronisation, not from the error. */
        if (pt_pkt_get_sync_offset(decoder, &offset) < 0 || offset < reached)
            continue;
        struct pt_packet packet;
        int status;
        while ((status = pt_pkt_next(decoder, &packet, sizeof packet)) >= 0)
            counts[(unsigned)packet.type < PT_PACKET_KINDS ? packet.type : ppt_unknown]++;
        if (status == -pte_eos)
            return;
        counts[ppt_invalid]++;
        pt_pkt_get_offset(decoder, &reached);
    }
}

int pt_stream_count_packets(const struct pt_stream *s, uint64_t counts[PT_PACKET_KINDS])
{
    vec_each (run, &s->runs) {
        if (run->begin == run->end)
            continue;
        scoped(free_packets) struct pt_packet_decoder *decoder = open_packets(s, run);
        if (!decoder)
            return fail_memory();
        count_run(decoder, counts);
    }
    return 0;
}
