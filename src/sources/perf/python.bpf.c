/* Just before the kernel writes a sample of a Python program, write a copy of the thread's frames
 * to the same ring: see agent/python/copy.h.
 *
 * Threads: it runs in the sample's interrupt, and never twice at once on one CPU. */
#include "counters/leader/kernel.bpf.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "sources/perf/python_tables.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

enum {
    KEEP_SAMPLE = 1,
    THREAD_SLOTS = 1 << 12,
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct mm_struct {
    unsigned long start_code, end_code, end_data, start_stack;
};

struct task_struct___memory {
    struct mm_struct *mm;
};

struct thread_struct___x86 {
    unsigned long fsbase;
};

struct task_struct___x86 {
    struct thread_struct___x86 thread;
};

struct thread_struct___arm64 {
    struct {
        unsigned long tp_value;
    } uw;
};

struct task_struct___arm64 {
    struct thread_struct___arm64 thread;
    void *robust_list;
};

struct futex_sched_data {
    void *robust_list;
};

struct task_struct___futex { /* later kernels keep the list here */
    struct futex_sched_data futex;
};
#pragma clang attribute pop

struct python_reader {
    struct python_walk walk;
    uint64_t failures;
    uint64_t sent[PYTHON_SENT_SLOTS];
    /* The verifier knows only the limit of an offset and that of a size. */
    uint8_t out[PYTHON_COPY_MAX + PYTHON_LINES_MAX];
};

#define TABLE(kind, key_bytes, value_bytes, count) \
    struct {                                       \
        __uint(type, kind);                        \
        __uint(key_size, key_bytes);               \
        __uint(value_size, value_bytes);           \
        __uint(max_entries, count);                \
    }
/* python.c gives the first two an entry for each CPU. */
TABLE(BPF_MAP_TYPE_ARRAY, 4, sizeof(struct python_reader), 1) readers SEC(".maps");
TABLE(BPF_MAP_TYPE_PERF_EVENT_ARRAY, 4, 4, 1) outputs SEC(".maps");
TABLE(BPF_MAP_TYPE_HASH, sizeof(struct program_key), sizeof(struct python_runtime), PROGRAMS_MAX)
programs SEC(".maps");
/* Where a thread's PyThreadState was last found, by its ID. */
TABLE(BPF_MAP_TYPE_ARRAY, 4, 8, THREAD_SLOTS) threads SEC(".maps");

static __always_inline bool python_read(struct python_reader *r, uint64_t address, void *out,
                                        uint64_t size)
{
    return !bpf_probe_read_user(out, size, (const void *)address);
}

uint64_t hash_loaded_apart(uint32_t start, uint32_t size);
uint64_t hash_string_apart(uint64_t string);
uint64_t hash_lines_apart(uint64_t lines);
int define_code_apart(int32_t first_line);
#define APART(function, r, ...) function##_apart(__VA_ARGS__)

#include "agent/python/walk.h"

static __always_inline struct python_reader *own_reader(void)
{
    uint32_t cpu = bpf_get_smp_processor_id();
    return bpf_map_lookup_elem(&readers, &cpu);
}

/* The verifier goes through a global function once, however often a loop calls it. */

__noinline uint64_t hash_loaded_apart(uint32_t start, uint32_t size)
{
    struct python_reader *r = own_reader();
    return r ? hash_loaded(r, start, size) : 0;
}

__noinline uint64_t hash_string_apart(uint64_t string)
{
    struct python_reader *r = own_reader();
    return r ? hash_string(r, string) : 0;
}

__noinline uint64_t hash_lines_apart(uint64_t lines)
{
    struct python_reader *r = own_reader();
    return r ? hash_lines(r, lines) : 0;
}

__noinline int define_code_apart(int32_t first_line)
{
    struct python_reader *r = own_reader();
    return r && define_code(r, first_line);
}

__noinline int search_step(void)
{
    struct python_reader *r = own_reader();
    return r && python_search_step(r);
}

__noinline int walk_step(void)
{
    struct python_reader *r = own_reader();
    return r && python_step(r);
}

/* An address in or just after what the thread's pthread_t points to, such as its thread pointer.
 * On arm64 the kernel notes that only at a context switch, so glibc's list of robust mutexes comes
 * first there. */
static __always_inline uint64_t find_anchor(struct task_struct___memory *task)
{
    struct task_struct___x86 *x86 = (void *)task;
    struct task_struct___arm64 *arm64 = (void *)task;
    struct task_struct___futex *later = (void *)task;
    if (bpf_core_field_exists(x86->thread.fsbase))
        return BPF_CORE_READ(x86, thread.fsbase);
    void *list = 0;
    if (bpf_core_field_exists(arm64->robust_list))
        list = BPF_CORE_READ(arm64, robust_list);
    else if (bpf_core_field_exists(later->futex.robust_list))
        list = BPF_CORE_READ(later, futex.robust_list);
    return (uint64_t)list ?: BPF_CORE_READ(arm64, thread.uw.tp_value);
}

__noinline int find_thread(void)
{
    uint32_t slot = bpf_get_current_pid_tgid() % THREAD_SLOTS;
    uint64_t *known = bpf_map_lookup_elem(&threads, &slot);
    struct python_reader *r = own_reader();
    if (!r || !known || python_try_thread(r, *known))
        return 0;
    python_begin_search(r);
    for (int i = 0; i < PYTHON_STEPS_MAX && search_step(); i++)
        continue;
    if (r->walk.frame)
        *known = r->walk.thread;
    return 0;
}

__noinline int walk_all(void)
{
    for (int i = 0; i < PYTHON_STEPS_MAX && walk_step(); i++)
        continue;
    return 0;
}

SEC("perf_event")
int on_sample(void *context)
{
    struct task_struct___memory *task = (void *)bpf_get_current_task();
    struct mm_struct *mm = BPF_CORE_READ(task, mm);
    uint64_t start = BPF_CORE_READ(mm, start_code);
    struct program_key key = {BPF_CORE_READ(mm, end_code) - start,
                              BPF_CORE_READ(mm, end_data) - start};
    const struct python_runtime *runtime = bpf_map_lookup_elem(&programs, &key);
    if (!runtime) {
        key.stack = BPF_CORE_READ(mm, start_stack);
        runtime = bpf_map_lookup_elem(&programs, &key);
    }
    struct python_reader *r = own_reader();
    if (!runtime || !r)
        return KEEP_SAMPLE;
    uint64_t anchor = find_anchor(task);
    if (!anchor)
        return KEEP_SAMPLE;

    python_begin(r, runtime, anchor, bpf_ktime_get_ns(), r->failures);
    r->walk.runtime.address += start;
    find_thread();
    walk_all();
    uint64_t size = BELOW(PYTHON_COPY_MAX, python_finish(r));
    if (bpf_perf_event_output(context, &outputs, bpf_get_smp_processor_id(), r->out, size))
        r->failures++;
    return KEEP_SAMPLE;
}
