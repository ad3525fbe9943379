// Allocates known amounts by C++'s operators. It is built as a program, and as a plugin for one in
// C.
#include <cstdint>
#include <new>
#include <vector>

#if __has_attribute(noipa)
#define SITE extern "C" __attribute__((noipa))
#else
#define SITE extern "C" __attribute__((noinline))
#endif

struct alignas(256) Aligned {
    char bytes[2048];
};

static void *volatile sink;

SITE void by_new()
{
    sink = operator new(2001);
}
SITE void by_array()
{
    sink = new char[2002];
}
SITE void by_nothrow()
{
    sink = new (std::nothrow) char[2003];
}
SITE void by_aligned()
{
    sink = new Aligned;
}

SITE void by_vector()
{
    static union Kept {
        std::vector<int> numbers{};
        ~Kept()
        {
        }
    } kept;
    kept.numbers.resize(1000);
}

SITE void deleted()
{
    delete static_cast<Aligned *>(sink = new Aligned);
    delete[] static_cast<char *>(sink = new char[952]);
    delete static_cast<std::int64_t *>(sink = new std::int64_t);
}

SITE int use_operators()
{
    by_new(), by_array(), by_nothrow(), by_vector(), deleted(), by_aligned();
    volatile std::size_t huge = SIZE_MAX / 4;
    if (reinterpret_cast<std::uintptr_t>(sink) % 256 || (sink = operator new(huge, std::nothrow)))
        return 1;
    try {
        sink = operator new(huge);
    } catch (const std::bad_alloc &) {
        return 0;
    }
    return 2;
}

int main()
{
    return use_operators();
}
