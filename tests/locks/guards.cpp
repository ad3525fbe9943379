// C++'s locks. The holder lets go once the waiter sleeps.
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <mutex>
#include <shared_mutex>
#include <thread>

#if __has_attribute(noipa)
#define KEEP __attribute__((noipa))
#else
#define KEEP __attribute__((noinline))
#endif

namespace store
{
std::mutex index_lock;
std::shared_mutex rows_lock;
} // namespace store

static std::atomic<int> waiter;

static void await_sleep()
{
    for (long number = -1; number != SYS_futex; usleep(1000))
        std::ifstream("/proc/" + std::to_string(waiter) + "/syscall") >> number;
    waiter = 0;
}

template <class Guard, class Lock> KEEP void look_up(Lock *lock)
{
    waiter = gettid();
    Guard guard(*lock);
    __asm__ volatile("");
}

template <class Guard, class Lock> KEEP void rebuild(Lock &lock)
{
    std::thread thread;
    {
        std::lock_guard<Lock> guard(lock);
        thread = std::thread(look_up<Guard, Lock>, &lock);
        await_sleep();
    }
    thread.join();
}

int main()
{
    rebuild<std::unique_lock<std::mutex>>(store::index_lock);
    rebuild<std::shared_lock<std::shared_mutex>>(store::rows_lock);
}
