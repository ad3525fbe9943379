/* A channel passes from a process that has left to the next. One process plays all parts. */
#include "sources/timer/channel_pool.h"

#include "agent/channel/channel.h"
#include "os/clock.h"
#include "support/check.h"

enum {
    RING_BYTES = 128 << 10
};

static struct host host;
static struct channel_pool pool;

static void join(struct channel *channel, uint32_t pid)
{
    CHECK(channel_join(channel, host.path));
    CHECK(channel_open(channel));
    channel_send(channel, RECORD_STARTED, &(struct task_record){.pid = pid}, NULL);
    CHECK_EQ(host_admit(&host), 0);
}

/* The only guest's process leaves. Returns the bytes that are then on offer. */
static uint64_t leave(void)
{
    CHECK_EQ(host.guests.count, 1);
    host.guests.at[0]->first->is_vacated = true;
    host.guests.at[0]->done = true;
    uint64_t bytes = channel_pool_renew(&pool, &host, 0);
    host_dismiss(&host);
    return bytes;
}

static void the_process_before_is_shut_out(void)
{
    struct channel before = {0}, next = {0};
    join(&before, 1);
    CHECK_EQ(leave(), RING_BYTES);
    join(&next, 2);
    CHECK_EQ(next.number, before.number);

    channel_send(&before, RECORD_EXEC, &(struct task_record){.pid = 1}, NULL);
    struct guest *guest = host.guests.at[0];
    struct record header;
    const void *record;
    CHECK_EQ(ring_peek(guest->rings, &header, &record), RING_RECORD);
    CHECK_EQ(((const struct task_record *)record)->pid, 2);
    CHECK_EQ(ring_used(guest->rings), header.size);
    CHECK_EQ(guest->first->dropped, 0);
    CHECK(!channel_grow(&before, RING_BYTES));
    leave();
}

static void a_channel_that_is_in_use_is_not_offered(void)
{
    struct channel writing = {0}, growing = {0};
    join(&writing, 1);
    CHECK(channel_claim(&writing, 0, 64));
    CHECK_EQ(leave(), 0);

    join(&growing, 2);
    CHECK(channel_grow(&growing, RING_BYTES));
    CHECK_EQ(leave(), 0);
    CHECK_EQ(host.guests.count, 0);
}

static void an_unwanted_spare_is_deleted(void)
{
    struct channel before = {0}, late = {0};
    join(&before, 1);
    CHECK_EQ(leave(), RING_BYTES);
    CHECK_EQ(channel_pool_renew(&pool, &host, 2 * NS_PER_S), 0);
    host_dismiss(&host);
    CHECK_EQ(host.bytes, 0);
    join(&late, 2);
    CHECK(late.number != before.number);
}

int main(void)
{
    CHECK_EQ(host_open(&host), 0);
    host.session->ring_bytes = RING_BYTES;
    the_process_before_is_shut_out();
    a_channel_that_is_in_use_is_not_offered();
    an_unwanted_spare_is_deleted();
    host_close(&host);
    return 0;
}
