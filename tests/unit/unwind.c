/* The unwinder agrees with the C library on a real stack, calls no shortened copy complete, and
 * reads nothing outside the copy whatever is in it. */
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "collect/collector.h"
#include "os/clock.h"
#include "support/check.h"

enum {
    ROOM = 64 << 10
};

static struct collector *collector;
static struct code_space *space;
static uint64_t address_of_frame[1 << 20];
static uint8_t *room_end; /* nothing is mapped after it */

static int note_frame(struct consumer *self, const struct event *event)
{
    (void)self;
    if (event->kind == EVENT_FRAME)
        address_of_frame[event->frame.id] = event->frame.address;
    return 0;
}

static const struct unwound *unwind_copy(const uint64_t *registers, const void *bytes, size_t size)
{
    struct stack_copy stack = {registers[REGISTER_SP], memcpy(room_end - size, bytes, size), size};
    unwind(&collector->cache, space, registers, &stack, &collector->unwound);
    return &collector->unwound;
}

static void check_real(const uint64_t *registers, const void *bytes, size_t size, void **expected,
                       int count)
{
    for (int warm = 0; warm < 2; warm++) {
        const struct unwound *u = unwind_copy(registers, bytes, size);
        CHECK(u->complete);
        CHECK_EQ(u->count, count);
        for (int i = 1; i < count; i++)
            CHECK_EQ((address_of_frame[u->frames[i]] + 1) % 4096, (uintptr_t)expected[i] % 4096);
    }
    for (size_t cut = 0; cut < size; cut += 4) {
        const struct unwound *u = unwind_copy(registers, bytes, cut);
        CHECK(u->count >= 1 && u->complete == (u->count == (size_t)count));
    }
}

static uint64_t stub_of(const char *name)
{
    const struct mapping *own =
        code_map_find(&collector->frames.process->code, (uintptr_t)check_real, UINT64_MAX);
    const struct module *module = own->origin->module;
    uint64_t start;
    CHECK(module_address(module, own->offset, &start));
    vec_each (stub, &module->plt.stubs.symbols)
        if (strcmp(stub->name, name) == 0)
            return own->start + stub->start - start;
    return 0;
}

/* arm64's vDSO may have no rules. */
static uint64_t vdso_entry(void)
{
    void *vdso = dlopen("linux-vdso.so.1", RTLD_NOW | RTLD_NOLOAD);
    CHECK(vdso);
    return (uintptr_t)(dlsym(vdso, "__kernel_clock_gettime")
                           ?: dlsym(vdso, "__vdso_clock_gettime"));
}

/* As if the innermost function had just called this address. */
static void check_entry(uint64_t address, const uint64_t *registers, const void *bytes, size_t size,
                        int count)
{
    static uint64_t words[ROOM / 8 + 1];
    uint64_t called[REGISTER_COUNT];
    CHECK(address);
    memcpy(called, registers, sizeof called);
    called[REGISTER_RETURN] = words[0] = registers[REGISTER_PC];
    called[REGISTER_PC] = address;

    size_t pushed = REGISTER_RETURN == REGISTER_PC ? 8 : 0;
    called[REGISTER_SP] -= pushed;
    memcpy((char *)words + pushed, bytes, size);
    const struct unwound *u = unwind_copy(called, words, size + pushed);
    CHECK(u->complete);
    CHECK_EQ(u->count, count + 1);
}

static uint64_t plausible_word(uint64_t *seed, const uint64_t *registers, size_t size)
{
    uint64_t chance = check_random(seed),
             anchors[] = {(uintptr_t)qsort, (uintptr_t)check_real, (uintptr_t)raise};
    if (chance % 3 == 0)
        return check_random(seed);
    if (chance % 3 == 1)
        return registers[REGISTER_SP] + check_random(seed) % (size + 64) / 8 * 8 - 32;
    return anchors[chance / 3 % 3] + check_random(seed) % 20000;
}

static void check_scrambled(const uint64_t *registers, const void *bytes, size_t size)
{
    static uint64_t words[ROOM / 8];
    uint64_t seed = 6, scrambled[REGISTER_COUNT];
    CHECK(size / 8 > 0);
    for (int round = 0; round < 20000; round++) {
        memcpy(words, bytes, size);
        memcpy(scrambled, registers, sizeof scrambled);
        for (uint64_t n = check_random(&seed) % 64; n--;)
            words[check_random(&seed) % (size / 8)] = plausible_word(&seed, registers, size);
        scrambled[round % 2 ? REGISTER_PC : REGISTER_FP] = plausible_word(&seed, registers, size);
        CHECK(unwind_copy(scrambled, words, size)->count >= 1);
    }
}

/* With the guard zones that ASan puts between variables. */
__attribute__((no_sanitize_address)) static void
copy_stack(uint8_t *out, const volatile uint8_t *stack, size_t size)
{
    for (size_t i = 0; i < size; i++)
        out[i] = stack[i];
}

static int compare_and_check(const void *a, const void *b)
{
    extern void *__libc_stack_end;
    static ucontext_t context;
    static uint8_t bytes[ROOM];
    static void *expected[64];
    static uint64_t registers[REGISTER_COUNT];

    int count = backtrace(expected, 64);
#ifdef __SANITIZE_ADDRESS__ /* whose stand-in for backtrace() is the first frame */
    memmove(expected, expected + 1, --count * sizeof *expected);
#endif
    getcontext(&context);
    registers_from_context(registers, &context);
    size_t size = (uintptr_t)__libc_stack_end - registers[REGISTER_SP];
    CHECK(count > 5 && size <= ROOM);
    copy_stack(bytes, (const uint8_t *)registers[REGISTER_SP], size);

    check_real(registers, bytes, size, expected, count);
    check_entry(stub_of("backtrace"), registers, bytes, size, count);
    check_entry(vdso_entry(), registers, bytes, size, count);
    check_scrambled(registers, bytes, size);
    return a != b;
}

int main(void)
{
    uint8_t *room =
        mmap(NULL, 2 * ROOM, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    room_end = room + ROOM;
    CHECK_EQ(mprotect(room_end, ROOM, PROT_NONE), 0);

    struct consumer consumer = {.accept = note_frame};
    collector = collector_new();
    collector_begin(collector, &consumer,
                    &(struct event){.kind = EVENT_BEGIN, .time = clock_now()});
    struct process *self = tasks_fork(&collector->tasks, getpid(), 0);
    CHECK(tasks_read_maps(&collector->tasks, self, collector->out.time));
    space = frames_space(&collector->frames, self);

    int pair[2] = {0};
    qsort(pair, 2, sizeof *pair, compare_and_check);
    CHECK_EQ(collector->out.error, 0);
    collector_free(collector);
    return 0;
}
