/* The arithmetic of blame, on composed waits and releases. */
#include "sources/locks/blame.h"

#include "support/check.h"

enum {
    THREADS = 9
};

static struct results {
    struct blame_output output;
    struct blame lock;
    uint64_t by_stack[THREADS]; /* each thread's has its own ID, and 0 is the unknown holder */
    uint64_t blamed, waited, waits, signals;
    struct lock_wait last;
} r;

static void add_blame(struct blame_output *self, const struct party *holder, uint64_t weight,
                      uint64_t from, uint64_t to)
{
    CHECK(self == &r.output && holder->tid && from < to && weight >= to - from);
    r.by_stack[holder->stack] += weight;
    r.blamed += weight;
}

static void add_wait(struct blame_output *self, const struct lock_wait *wait)
{
    CHECK(self == &r.output);
    r.waited += wait->is_contention ? wait->end - wait->start : 0;
    r.waits += wait->is_contention;
    r.signals += !wait->is_contention;
    r.last = *wait;
}

static void reset(bool is_semaphore)
{
    CHECK_EQ(r.blamed, r.waited);
    CHECK_EQ(r.lock.waits.count, 0);
    blame_free(&r.lock);
    r = (struct results){{add_blame, add_wait}, {is_semaphore}};
}

/* Times are in milliseconds. */
#define MS(time) ((time)*NS_PER_MS)

static void begin(uint64_t time, uint32_t tid)
{
    CHECK_EQ(blame_begin_wait(&r.lock, tid, 0, MS(time)), 0);
}

static void end(uint64_t time, uint32_t tid, enum wait_outcome outcome)
{
    CHECK_EQ(blame_end_wait(&r.lock, &(struct party){tid, tid}, outcome, MS(time), &r.output), 0);
}

static void release(uint64_t time, uint32_t tid, bool is_signal)
{
    blame_release(&r.lock, &(struct party){tid, tid}, is_signal, MS(time), &r.output);
}

static void test_a_queue_blames_each_holder_for_all_behind_it(void)
{
    reset(false);
    begin(10, 2);
    begin(20, 3);
    begin(30, 4);
    release(100, 1, false);
    end(101, 2, WAIT_ACQUIRED);
    release(110, 2, false);
    end(112, 3, WAIT_ACQUIRED);
    release(300, 3, false);
    end(303, 4, WAIT_ACQUIRED);
    CHECK_EQ(r.by_stack[1], MS(90 + 80 + 70 + 1));
    CHECK_EQ(r.by_stack[2], MS(10 + 10 + 2));
    CHECK_EQ(r.by_stack[3], MS(190 + 3));
    CHECK_EQ(r.last.holder.tid, 3);
}

static void test_a_thread_that_jumps_the_queue_is_blamed(void)
{
    reset(false);
    begin(10, 2);
    release(20, 1, false);
    release(70, 3, false);
    end(71, 2, WAIT_ACQUIRED);
    CHECK_EQ(r.by_stack[1], MS(10));
    CHECK_EQ(r.by_stack[3], MS(51));
}

static void test_a_timeout_goes_to_the_next_release(void)
{
    reset(false);
    begin(10, 2);
    end(30, 2, WAIT_GAVE_UP);
    begin(40, 2);
    end(60, 2, WAIT_GAVE_UP);
    release(500, 1, false);
    CHECK_EQ(r.by_stack[1], MS(40));
    begin(600, 2);
    end(607, 2, WAIT_GAVE_UP);
    blame_finish(&r.lock, &r.output);
    CHECK_EQ(r.by_stack[0], MS(7));
    CHECK_EQ(r.waits, 3);
}

static void test_an_earlier_holder_is_not_blamed_for_an_unseen_one(void)
{
    reset(false);
    release(5, 1, false);
    begin(10, 2);
    end(30, 2, WAIT_ACQUIRED);
    CHECK_EQ(r.by_stack[0], MS(20));
    begin(40, 2);
    end(900, 2, WAIT_VOID);
    end(901, 3, WAIT_ACQUIRED);
    CHECK_EQ(r.waits, 1);
}

static void test_a_semaphore_is_a_lock_only_if_its_taker_posts_it(void)
{
    reset(true);
    begin(10, 2);
    release(20, 1, true);
    end(21, 2, WAIT_ACQUIRED);
    CHECK(r.signals == 1 && r.last.holder.tid == 1 && r.blamed == 0);
    begin(30, 2);
    end(40, 2, WAIT_GAVE_UP);
    begin(50, 2);
    release(60, 1, false);
    end(61, 2, WAIT_ACQUIRED);
    CHECK_EQ(r.by_stack[1], MS(11));
}

static void test_counted_waits_go_to_holders_by_time_and_not_by_number(void)
{
    reset(false);
    CHECK_EQ(blame_draw_holder(&r.lock).tid, 0);
    for (uint64_t i = 0; i < 1000; i++) {
        uint64_t length = i % 4 ? 1 : 9;
        begin(100 * i, 3);
        release(100 * i + length, i % 4 ? 1 : 2, false);
        end(100 * i + length, 3, WAIT_ACQUIRED);
    }
    int slow = 0;
    for (int i = 0; i < 1000; i++)
        slow += blame_draw_holder(&r.lock).tid == 2;
    CHECK(abs(slow - 750) < 30);
}

/* The simulation knows who held the lock in each millisecond, and how many were waiting. */
static void test_random_hand_offs(uint64_t seed)
{
    reset(false);
    uint64_t expected[THREADS] = {0};
    bool is_waiting[THREADS] = {0};
    uint32_t holder = 1, waiting = 0;
    for (uint64_t time = 1; time < 2000 || waiting; time++) {
        expected[holder] += MS(waiting);
        uint32_t tid = 1 + check_random(&seed) % (THREADS - 1);
        unsigned action = check_random(&seed) % 8;
        if (tid == holder)
            continue;
        if (action < 4 && !is_waiting[tid] && time < 2000) {
            begin(time, tid);
            is_waiting[tid] = true;
            waiting++;
            continue;
        }
        if (action > 4) {
            release(time, holder, false);
            holder = tid;
        }
        if (action >= 4 && is_waiting[tid]) {
            end(time, tid, action == 4 ? WAIT_GAVE_UP : WAIT_ACQUIRED);
            is_waiting[tid] = false;
            waiting--;
        }
    }
    release(1000000, holder, false);
    for (int i = 0; i < THREADS; i++)
        CHECK_EQ(r.by_stack[i], expected[i]);
}

int main(void)
{
    test_a_queue_blames_each_holder_for_all_behind_it();
    test_a_thread_that_jumps_the_queue_is_blamed();
    test_a_timeout_goes_to_the_next_release();
    test_an_earlier_holder_is_not_blamed_for_an_unseen_one();
    test_a_semaphore_is_a_lock_only_if_its_taker_posts_it();
    test_counted_waits_go_to_holders_by_time_and_not_by_number();
    for (uint64_t seed = 0; seed < 200; seed++)
        test_random_hand_offs(seed);
    reset(false);
    return 0;
}
