/* The native methods of Work.java. */
#include <jni.h>
#include <stdint.h>
#include <time.h>

static __attribute__((noipa)) uint64_t spin_in_c(uint64_t x, int steps)
{
    for (int i = 0; i < steps; i++)
        x = (x ^ x >> 29) * 0x2545f4914f6cdd1d + i;
    return x;
}

JNIEXPORT jlong JNICALL Java_Work_intoC(JNIEnv *env, jclass class, jint steps)
{
    jmethodID from_c = (*env)->GetStaticMethodID(env, class, "fromC", "(I)J");
    jlong own = (jlong)spin_in_c(1, steps);
    return own ^ (*env)->CallStaticLongMethod(env, class, from_c, steps);
}

JNIEXPORT jlong JNICALL Java_Work_threadNanoseconds(JNIEnv *env, jclass class)
{
    struct timespec now;
    (void)env, (void)class;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}
