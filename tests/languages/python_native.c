/* A library for python_subject.py. Each c_NAME is called only by the Python function NAME, for a
 * few microseconds, so a stack that is not of the sample's own moment shows at once. */
#include <pthread.h>
#include <stdlib.h>

#define SPIN(name)                               \
    void name(int turns)                         \
    {                                            \
        for (int i = 0; i < turns; i++)          \
            __asm__ volatile("" : : "r"(#name)); \
    }

SPIN(c_sixty)
SPIN(c_thirty)
SPIN(c_ten)
SPIN(c_aaaa)
SPIN(c_bbbb)
SPIN(c_leaf)

void *PyObject_CallNoArgs(void *function);

void *c_call_back(void *function)
{
    void *volatile result = PyObject_CallNoArgs(function);
    return result;
}

void *PyThreadState_Get(void);

/* Spin while the innermost frame of Python 3.11 is at this address, or at 1: on the C stack. */
void c_with_false_frame(long address, int turns)
{
    long junk[64];
    for (int i = 0; i < 64; i++)
        junk[i] = (long)junk;
    long *cframe = ((long **)PyThreadState_Get())[7];
    volatile long *frame = cframe + 1;
    long real = *frame;
    *frame = address == 1 ? (long)junk : address;
    c_leaf(turns);
    *frame = real;
}

void c_allocate(size_t size)
{
    static void *volatile kept;
    kept = malloc(size);
    (void)kept;
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void c_lock(void)
{
    volatile int result = pthread_mutex_lock(&mutex);
    (void)result;
}

void c_unlock(void)
{
    volatile int result = pthread_mutex_unlock(&mutex);
    (void)result;
}

/* glibc makes the first word 2 when a thread waits. */
int c_has_waiter(void)
{
    return __atomic_load_n((int *)&mutex, __ATOMIC_RELAXED) == 2;
}
