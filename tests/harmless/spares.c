/* A channel passes from a process that has left to the next. One process plays all parts. */
#include "sources/timer/channel_pool.h"

#include "agent/channel/channel.h"
#include "os/clock.h"
#include "support/check.h"

enum {
    RING_BYTES = 128 << 10
};

static struct channel_folder folder;
static struct channel_pool pool;

static void join(struct channel *channel, uint32_t pid)
{
    CHECK(channel_join(channel, folder.path));
    CHECK(channel_open(channel));
    channel_send(channel, RECORD_STARTED, &(struct task_record){.pid = pid}, NULL);
    CHECK_EQ(channel_folder_scan(&folder), 0);
}

/* The only reader's process leaves. Returns the bytes that are then on offer. */
static uint64_t leave(void)
{
    CHECK_EQ(folder.readers.count, 1);
    folder.readers.at[0]->first->is_vacated = true;
    folder.readers.at[0]->done = true;
    uint64_t bytes = channel_pool_renew(&pool, &folder, 0);
    channel_folder_remove_done(&folder);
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
    struct channel_reader *reader = folder.readers.at[0];
    struct record header;
    const void *record;
    CHECK_EQ(ring_peek(reader->rings, &header, &record), RING_RECORD);
    CHECK_EQ(((const struct task_record *)record)->pid, 2);
    CHECK_EQ(ring_used(reader->rings), header.size);
    CHECK_EQ(reader->first->dropped, 0);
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
    CHECK_EQ(folder.readers.count, 0);
}

static void an_unwanted_spare_is_deleted(void)
{
    struct channel before = {0}, late = {0};
    join(&before, 1);
    CHECK_EQ(leave(), RING_BYTES);
    CHECK_EQ(channel_pool_renew(&pool, &folder, 2 * NS_PER_S), 0);
    channel_folder_remove_done(&folder);
    CHECK_EQ(folder.bytes, 0);
    join(&late, 2);
    CHECK(late.number != before.number);
}

int main(void)
{
    CHECK_EQ(channel_folder_open(&folder), 0);
    folder.control->ring_bytes = RING_BYTES;
    the_process_before_is_shut_out();
    a_channel_that_is_in_use_is_not_offered();
    an_unwanted_spare_is_deleted();
    channel_folder_close(&folder);
    return 0;
}
