/* Taking a sample.
 *
 * A stack that is not the thread's own, such as a fiber's, is copied with process_vm_readv(). Where
 * that is denied, its samples have only their innermost function. */
#include "agent/channel/sample.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "os/clock.h"
#include "os/procfs.h"

size_t sample_room(const struct sample *sample)
{
    return sizeof(struct sample_record) + sample->red_zone + sample->stack_bytes +
           sample->python_room;
}

size_t sample_shorten(struct sample *sample)
{
    if (sample->stack_bytes > SAMPLE_STACK_SHORT)
        sample->stack_bytes = SAMPLE_STACK_SHORT;
    return sample_room(sample);
}

static size_t measure_stack(struct sample *sample, const struct stack_bounds *bounds,
                            size_t stack_limit)
{
    uintptr_t sp = sample->registers[REGISTER_SP];
    sample->stack_bytes = stack_limit;
    sample->in_bounds = sp >= bounds->bottom + sample->red_zone && sp < bounds->top;
    if (!sample->in_bounds)
        return sample_shorten(sample);
    if (bounds->top - sp < stack_limit)
        sample->stack_bytes = bounds->top - sp;
    return sample_room(sample);
}

size_t sample_prepare(struct sample *sample, const ucontext_t *context,
                      const struct stack_bounds *bounds, size_t stack_limit)
{
    registers_from_context(sample->registers, context);
    return measure_stack(sample, bounds, stack_limit);
}

size_t sample_prepare_call(struct sample *sample, const struct call_site *site,
                           const struct stack_bounds *bounds, size_t stack_limit)
{
    /* An address within the call instruction. On arm64 it must be that of its start. */
    unsigned back = ELF_MACHINE == EM_AARCH64 ? 4 : 1;
    sample->registers[REGISTER_PC] = code_address(site->return_address) - back;
    sample->registers[REGISTER_SP] = site->stack_pointer;
    sample->registers[REGISTER_FP] = site->frame_pointer;
    return measure_stack(sample, bounds, stack_limit);
}

/* A fiber's stack may end anywhere. The kernel copies up to the first page that it cannot read. */
static size_t copy_unbounded(const struct sample *sample, size_t red_zone, void *out)
{
    size_t size = red_zone + sample->stack_bytes;
    struct iovec to = {out, size};
    struct iovec from = {(void *)(sample->registers[REGISTER_SP] - red_zone), size};
    long copied = syscall(SYS_process_vm_readv, sample->tid, &to, 1, &from, 1, 0);
    return copied < 0 ? 0 : copied;
}

/* Not by memcpy(), which a sanitizer replaces with one that objects to its own guard zones. */
__attribute__((no_sanitize_address)) static void copy_bounded(void *out, const void *stack,
                                                              size_t size)
{
#if defined(__x86_64__)
    __asm__ volatile("rep movsb" : "+D"(out), "+S"(stack), "+c"(size) : : "memory");
#else
    typedef uint64_t pair __attribute__((vector_size(16), aligned(1), may_alias));
    size_t done = 0;
    for (; done + sizeof(pair) <= size; done += sizeof(pair))
        *(volatile pair *)((char *)out + done) = *(const pair *)((const char *)stack + done);
    for (; done < size; done++)
        ((volatile char *)out)[done] = ((const char *)stack)[done];
#endif
}

size_t sample_fill(const struct sample *sample, struct sample_record *record)
{
    size_t red_zone = sample->red_zone, size = red_zone + sample->stack_bytes;
    if (sample->in_bounds)
        copy_bounded(record->stack, (void *)(sample->registers[REGISTER_SP] - red_zone), size);
    else
        size = copy_unbounded(sample, red_zone, record->stack);
    if (!size && red_zone) {
        red_zone = 0; /* it may lie in a guard page */
        size = copy_unbounded(sample, 0, record->stack);
    }
    record->red_zone = red_zone;
    memcpy(record->name, sample->name, sizeof record->name);
    record->clock = sample->clock;
    record->tid = sample->tid;
    record->periods = sample->periods;
    record->stack_bytes = size;
    memcpy(record->registers, sample->registers, sizeof record->registers);
    return sizeof *record + size;
}

bool sample_write(const struct sample *sample, const struct ring *ring)
{
    struct sample_record *record = ring_reserve(ring, sample_room(sample));
    if (!record)
        return false;
    size_t size = sample_fill(sample, record);
    ring_commit(ring, &record->header, RECORD_SAMPLE, clock_now(), size);
    return true;
}

/* The kernel's setting, CONFIG_POSIX_CPU_TIMERS_TASK_WORK, shows only in rare failures, so we have
 * to go by its version. */
static bool is_old_kernel(void)
{
#if defined(__x86_64__)
    const unsigned first_minor = 9;
#else
    const unsigned first_minor = 16;
#endif
    struct utsname names;
    if (syscall(SYS_uname, &names))
        return true;
    const char *text = names.release;
    uint64_t major = proc_take_number(&text, 10);
    text += *text == '.';
    uint64_t minor = proc_take_number(&text, 10);
    return major < 5 || (major == 5 && minor < first_minor);
}

bool sample_may_time_kernel(void)
{
    static _Atomic int may = -1;
    if (may < 0)
        may = !is_old_kernel();
    return may;
}
