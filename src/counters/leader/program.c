#include "counters/leader/program.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/capability.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "agent/own_thread.h"
#include "base/error.h"
#include "base/scope.h"
#include "counters/leader/check.h"
#include "counters/leader/warnings.h"
#include "os/machine.h"
#include "os/procfs.h"

#define HOST_PID_NAMESPACE 0xeffffffc /* its inode, which the kernel fixes */

extern const unsigned char credit_object[];
extern const size_t credit_object_size;

static bool is_privileged(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct data[2] = {0};
    syscall(SYS_capget, &header, data);
    uint64_t held = (uint64_t)data[1].effective << 32 | data[0].effective;
    return held >> CAP_SYS_ADMIN & 1 || (held >> CAP_BPF & 1 && held >> CAP_PERFMON & 1);
}

int leader_check(void)
{
    scoped_fd int map = bpf_map_create(BPF_MAP_TYPE_ARRAY, NULL, 4, 4, 1, NULL);
    if (map == -ENOSYS)
        return fail(EOPNOTSUPP, "cannot share counters: this kernel has no BPF. Use one built with "
                                "CONFIG_BPF_SYSCALL, or private counters.");
    if (!is_privileged())
        return fail(EACCES, "cannot share counters: a leader needs privilege. Run it as root, or "
                            "grant CAP_BPF and CAP_PERFMON. Readers need none.");
    if (is_shortage(-map))
        return fail(-map, "cannot share counters: %s", strerror(-map));
    if (map < 0)
        return fail(EACCES,
                    "cannot share counters: the bpf system call is blocked (%s), as by a "
                    "container's seccomp profile or user namespace. Allow it, or run on the host.",
                    strerror(-map));
    scoped_fd int types = machine_open(MACHINE_KERNEL_TYPES);
    if (is_shortage(-types))
        return fail(-types, "cannot share counters: %s", strerror(-types));
    if (types < 0)
        return fail(EOPNOTSUPP, "cannot share counters: the kernel's BTF is not at "
                                "/sys/kernel/btf/vmlinux. Mount sysfs, or use a kernel built with "
                                "CONFIG_DEBUG_INFO_BTF.");
    return 0;
}

/* libbpf prints unless told not to, and has one setting for the process. While we call it, keep
 * the first warning that it gives on this thread, and pass on the rest. */
static pthread_mutex_t print_lock = PTHREAD_MUTEX_INITIALIZER;
static libbpf_print_fn_t their_print;
static __thread bool is_capturing;
static char warning[256];

static int keep_warning(enum libbpf_print_level level, const char *format, va_list arguments)
{
    scoped_free char *text = NULL;
    if (!is_capturing)
        return their_print ? their_print(level, format, arguments) : 0;
    if (level != LIBBPF_WARN || *warning || vasprintf(&text, format, arguments) < 0)
        return 0;
    snprintf(warning, sizeof warning, " (%.*s)", (int)strcspn(text, "\n"), text);
    return 0;
}

void program_capture_warnings(void)
{
    pthread_mutex_lock(&print_lock);
    is_capturing = true;
    *warning = '\0';
    their_print = libbpf_set_print(keep_warning);
}

void program_release_warnings(void)
{
    libbpf_set_print(their_print);
    is_capturing = false;
    pthread_mutex_unlock(&print_lock);
}

/* libbpf has error codes of its own. */
static int errno_of(int err)
{
    if (err == -EPERM)
        return EACCES;
    return -err >= __LIBBPF_ERRNO__START ? EINVAL : -err;
}

/* Returns `err`, with a message that includes the warning. */
static int finish_capture(int err)
{
    char cause[128];
    libbpf_strerror(err, cause, sizeof cause);
    if (is_shortage(-err))
        err = fail(-err, "cannot share counters: %s%s", cause, warning);
    else if (err)
        err = fail(errno_of(err),
                   "cannot share counters: the kernel refuses the BPF program: %s%s. It needs "
                   "Linux 5.10 or later with CONFIG_BPF_EVENTS, and no lockdown=confidentiality.",
                   cause, warning);
    program_release_warnings();
    return err;
}

int program_new_slots(unsigned count)
{
    LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE);
    scoped_fd int fd = bpf_map_create(BPF_MAP_TYPE_ARRAY, "ownperf_slots", sizeof(__u32),
                                      sizeof(struct shared_slot), count, &options);
    if (fd < 0)
        return fd;
    /* Unless it is frozen, anyone who has the descriptor can map it writable. */
    return bpf_map_freeze(fd) ?: take_fd(fd);
}

static struct bpf_map *table(const struct program *program, const char *name)
{
    return bpf_object__find_map_by_name(program->object, name);
}

static int load(struct program *program, const struct settings *settings)
{
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "ownperf");
    int cpus = libbpf_num_possible_cpus();
    scoped_fd int model = program_new_slots(program->slots_per_user);
    if (cpus < 0 || model < 0)
        return cpus < 0 ? cpus : model;
    program->cpu_count = cpus;
    program->object = bpf_object__open_mem(credit_object, credit_object_size, &options);
    if (!program->object)
        return -errno;

    bpf_map__set_max_entries(table(program, "cpus"), cpus);
    bpf_map__set_max_entries(table(program, "counters"), cpus * (settings->counters ?: 1));
    bpf_map__set_max_entries(table(program, "assignments"), LEADER_THREADS);
    bpf_map__set_max_entries(table(program, "cgroups"), 2 * LEADER_SCOPES);
    bpf_map__set_max_entries(table(program, "users"), LEADER_USERS);
    int err = bpf_map__set_inner_map_fd(table(program, "users"), model);
    if (!err)
        err = bpf_map__set_initial_value(table(program, ".rodata"), settings, sizeof *settings);
    return err ?: bpf_object__load(program->object);
}

static int find_tables(struct program *program)
{
    program->command =
        bpf_program__fd(bpf_object__find_program_by_name(program->object, "on_command"));
    program->counters = bpf_map__fd(table(program, "counters"));
    program->assignments = bpf_map__fd(table(program, "assignments"));
    program->cgroups = bpf_map__fd(table(program, "cgroups"));
    program->users = bpf_map__fd(table(program, "users"));
    void *cpus = mmap(NULL, program->cpu_count * sizeof *program->cpus, PROT_READ | PROT_WRITE,
                      MAP_SHARED, bpf_map__fd(table(program, "cpus")), 0);
    if (cpus == MAP_FAILED)
        return -errno;
    program->cpus = cpus;
    int kernel = program_run(program, ANY_CPU, COMMAND_LOCATE, 0, 0, 0);
    program->kernel = kernel;
    return kernel < 0 ? kernel : 0;
}

/* A tracepoint that has just lost its last program, as when a leader was killed, takes no other
 * until an RCU grace period has passed. An empty program does that waiting while ours is loaded. */
static void *hold_place(void *argument)
{
    struct program *program = argument;
    const struct bpf_insn nothing[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                       {.code = BPF_JMP | BPF_EXIT}};
    scoped_fd int fd =
        bpf_prog_load(BPF_PROG_TYPE_RAW_TRACEPOINT, NULL, "", nothing, COUNT_OF(nothing), NULL);
    int link = fd < 0 ? fd : bpf_raw_tracepoint_open("sched_switch", fd);
    sem_wait(&program->attached);
    scope_close(&link); /* which may wait as long again */
    return NULL;
}

int program_load(struct program *program, struct settings settings, unsigned slots_per_user)
{
    settings.nested = proc_own_pid_namespace() != HOST_PID_NAMESPACE;
    program->slots_per_user = slots_per_user;
    sem_init(&program->attached, 0, 0);
    program->holding = !own_thread_start(&program->holder, hold_place, program);
    program_capture_warnings();
    return finish_capture(load(program, &settings) ?: find_tables(program));
}

int program_attach(struct program *program)
{
    static const char *const hooks[COUNT_OF(program->links)] = {"on_exit", "on_exec", "on_switch",
                                                                "on_resume"};
    int err = 0;
    program_capture_warnings();
    for (size_t i = 0; i < COUNT_OF(hooks) && !err; i++) {
        program->links[i] =
            bpf_program__attach(bpf_object__find_program_by_name(program->object, hooks[i]));
        err = program->links[i] ? 0 : -errno;
        if (err == -ENOENT && !strcmp(hooks[i], "on_resume")) /* before Linux 6.15 */
            err = 0;
    }
    sem_post(&program->attached);
    return finish_capture(err);
}

void program_close(struct program *program)
{
    if (program->holding) {
        sem_post(&program->attached);
        pthread_join(program->holder, NULL);
    }
    for (size_t i = 0; i < COUNT_OF(program->links); i++)
        bpf_link__destroy(program->links[i]);
    if (program->cpus)
        munmap(program->cpus, program->cpu_count * sizeof *program->cpus);
    bpf_object__close(program->object);
}

int program_run(const struct program *program, int cpu, enum command command, uint64_t a,
                uint64_t b, uint64_t c)
{
    uint64_t arguments[] = {command, a, b, c};
    LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = arguments, .ctx_size_in = sizeof arguments,
                .flags = cpu == ANY_CPU ? 0 : BPF_F_TEST_RUN_ON_CPU,
                .cpu = cpu == ANY_CPU ? 0 : cpu);
    return bpf_prog_test_run_opts(program->command, &run) ?: (int)run.retval;
}
