/* Which spans the filters keep: those that reach into the range of time and, since a span has no
 * labels of its own, whose labelled samples mostly have the chosen ones. */
#include "analysis/span_pairs.h"
#include "analysis/timeline.h"
#include "base/search.h"

struct noting {
    struct timeline_consumer consumer;
    struct ownperf_profile *profile;
};

static int note_sample(struct timeline_consumer *self, const struct timed_sample *s)
{
    struct ownperf_profile *p = ((struct noting *)self)->profile;
    struct label_vote vote = {profile_first_entry(p, s->thread),
                              labels_keep(&p->labels, s->labels) ? 1 : -1,
                              s->time - s->duration / 2};
    return s->labels && !s->has_no_place ? vec_push(&p->traces.votes, vote) : 0;
}

static int compare_votes(const void *left, const void *right)
{
    const struct label_vote *a = left, *b = right;
    return COMPARE(a->thread, b->thread) ?: COMPARE(a->time, b->time);
}

int span_filter_prepare(struct ownperf_profile *p)
{
    if (!p->labels.filtered || !p->traces.spans.count)
        return 0;
    struct ownperf_profile whole = profile_widened(p);
    struct noting noting = {{.sample = note_sample}, p};
    int err = timeline_play(&whole, &noting.consumer);
    vec_sort(&p->traces.votes, compare_votes);
    for (size_t i = 1; i < p->traces.votes.count; i++)
        p->traces.votes.at[i].lead += p->traces.votes.at[i - 1].lead;
    return err;
}

static int64_t lead_before(const struct ownperf_profile *p, uint32_t thread, uint64_t time)
{
    const struct label_vote *votes = p->traces.votes.at;
    struct label_vote limit = {profile_first_entry(p, thread),
                               .time = time > p->begin ? time - p->begin : 0};
    size_t low = count_leading(i, p->traces.votes.count, compare_votes(&votes[i], &limit) < 0);
    return low ? votes[low - 1].lead : 0;
}

static uint32_t thread_of(const struct ownperf_profile *p, const struct traced *e)
{
    return map_get(&p->traces.thread_by_ids, map_pair(e->pid, e->tid));
}

bool span_filter_keeps_point(const struct ownperf_profile *p, const struct traced *e)
{
    if (!p->filter.is_active)
        return true;
    const struct profile_thread *thread =
        &p->tasks.threads.at[threads_named_at(p, thread_of(p, e), e->time)];
    /* A value is its process's, whichever thread set it. */
    if (e->shape->phase == PHASE_VALUE)
        return p->tasks.processes.at[thread->process].selected && profile_keeps_time(p, e->time);
    return profile_keeps(p, thread, e->time);
}

bool span_filter_keeps(const struct ownperf_profile *p, const struct traced *e, uint64_t start,
                       uint64_t end)
{
    if (!p->filter.is_active)
        return true;
    uint32_t thread = threads_named_at(p, thread_of(p, e), start + (end - start) / 2);
    uint64_t first =
        p->filter.from && start < p->begin + p->filter.from ? p->begin + p->filter.from : start;
    return first <= end && profile_keeps(p, &p->tasks.threads.at[thread], first) &&
           (!p->labels.filtered || lead_before(p, thread, end) > lead_before(p, thread, start));
}

uint64_t span_latest_end(const struct ownperf_profile *p, const struct traced *begin)
{
    uint64_t end =
        p->tasks.processes.at[p->tasks.threads.at[thread_of(p, begin)].process].end ?: p->end;
    return end > begin->time ? end : begin->time;
}
