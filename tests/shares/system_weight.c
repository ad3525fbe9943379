/* How much time one sample of system time may stand for, beside perf events. */
#include "sources/timer/source.h"
#include "support/check.h"

/* In milliseconds, of a sample that claims 24 when the thread has run for 150. The collector last
 * read the thread's clock at `read`. */
static uint64_t weight_after(int64_t sampled, int64_t read)
{
    struct thread thread = {
        .coverage = {.balance = (read - sampled) * (int64_t)NS_PER_MS, .clock = read * NS_PER_MS}};
    return timer_limit_system_weight(&thread, 150 * NS_PER_MS, 24 * NS_PER_MS, NS_PER_MS) /
           NS_PER_MS;
}

int main(void)
{
    uint64_t tick = (1000 + timer_tick_rate() - 1) / timer_tick_rate();
    for (int64_t read = 0; read <= 200; read += 100) {
        CHECK_EQ(weight_after(100, read), 24);
        CHECK_EQ(weight_after(138, read), 12);
        CHECK_EQ(weight_after(150, read), tick);
        CHECK_EQ(weight_after(155, read), tick);
    }
    return 0;
}
