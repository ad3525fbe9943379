/* What a set promises its sources, checked with sources that are made up. */
#include "sources/source_set.h"

#include <fcntl.h>
#include <unistd.h>

#include "support/check.h"

enum {
    RECORDS = 500
};

struct fake {
    struct source source;
    struct record_queue queue;
    uint64_t times[RECORDS + 1], *next;
};

static uint64_t taken, last_time, horizon = NEVER, seed = 1;
static int attach_calls, attach_error, closed;

static uint64_t take(struct record_queue *queue, struct collector *c)
{
    struct fake *fake = (struct fake *)((char *)queue - offsetof(struct fake, queue));
    CHECK(*fake->next >= last_time && *fake->next <= horizon);
    CHECK_EQ(c->out.time, *fake->next);
    last_time = *fake->next++;
    taken++;
    return *fake->next;
}

static bool is_wanted(const struct recording_request *request)
{
    return request;
}

static int open_fake(struct source *self, struct collector *c)
{
    (void)c;
    struct fake *fake = (struct fake *)self;
    for (uint64_t i = 0, time = 0; i < RECORDS; i++) {
        seed = seed * UINT64_C(6364136223846793005) + 1;
        fake->times[i] = time += seed >> 60;
    }
    fake->times[RECORDS] = NEVER;
    fake->next = fake->times;
    fake->queue.take = take;
    return source_wake_on(self, STDERR_FILENO);
}

static int decline(struct source *self, struct collector *c)
{
    (void)self, (void)c;
    return SOURCE_DECLINES;
}

/* Every third call fails with `attach_error`, after it has opened a descriptor. */
static int attach_thread(struct source *self, pid_t tid)
{
    CHECK_EQ(tid, getpid());
    CHECK_EQ(vec_push(&self->events, fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)), 0);
    return ++attach_calls % 3 ? 0 : attach_error;
}

static void gather(struct source *self, struct collector *c)
{
    (void)c;
    struct fake *fake = (struct fake *)self;
    source_offer(self, &fake->queue, *fake->next);
    if (horizon < self->set->horizon)
        self->set->horizon = horizon;
}

static void close_fake(struct source *self)
{
    (void)self;
    closed++;
}

static const struct source_type fake = {sizeof(struct fake), .is_wanted = is_wanted,
                                        .open = open_fake,   .attach_thread = attach_thread,
                                        .gather = gather,    .close = close_fake};
static const struct source_type declining = {sizeof(struct source), .is_wanted = is_wanted,
                                             .open = decline, .close = close_fake};

static void records_are_merged_up_to_the_horizon(struct source_set *set)
{
    for (horizon = 100; taken < 3 * RECORDS; horizon += 333) {
        sources_pass(set);
        CHECK_EQ(set->collector->out.time, horizon);
        vec_each (each, &set->all)
            CHECK(*((struct fake *)*each)->next > horizon);
    }
    CHECK_EQ(taken, 3 * RECORDS);
}

static void a_thread_is_attached_by_all_or_none(struct source_set *set)
{
    attach_error = -EMFILE;
    CHECK_EQ(sources_attach(set), -EMFILE);
    CHECK_EQ(set->unattached.count, 1);
    vec_each (each, &set->all)
        CHECK_EQ((*each)->events.count, 0);

    attach_error = 0;
    CHECK_EQ(sources_attach(set), 0);
    vec_each (each, &set->all)
        CHECK_EQ((*each)->events.count, 1);
}

int main(void)
{
    const struct source_type *const types[] = {&fake, &declining, &fake, &fake, NULL};
    struct recording_request request = {.target = {TARGET_SELF, .only_thread = getpid()}};
    struct collector *c = collector_new();
    struct source_set set;
    CHECK_EQ(target_add_root(&request.target, getpid()), 0);
    CHECK_EQ(sources_init(&set, &request, c), 0);
    CHECK_EQ(sources_open(&set, types, false), 0);
    CHECK(set.all.count == 3 && closed == 1);

    a_thread_is_attached_by_all_or_none(&set);
    records_are_merged_up_to_the_horizon(&set);
    sources_close(&set);
    CHECK_EQ(closed, 4);
    target_free(&request.target);
    collector_free(c);
    return 0;
}
