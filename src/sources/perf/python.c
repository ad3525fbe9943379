#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/ioctl.h>

#include "agent/own_thread.h"
#include "base/scope.h"
#include "counters/leader/warnings.h"
#include "os/machine.h"
#include "sources/perf/source.h"

extern const unsigned char python_object[];
extern const size_t python_object_size;

static bool open_stub(struct python_sampling *python)
{
    scoped_fd int types = machine_open(MACHINE_KERNEL_TYPES);
    if (types < 0)
        return false;
    scoped_fd int table = bpf_map_create(BPF_MAP_TYPE_PROG_ARRAY, NULL, 4, 4, 1, NULL);
    if (table < 0)
        return false;
    const struct bpf_insn stub[] = {
        {BPF_LD | BPF_DW, BPF_REG_2, BPF_PSEUDO_MAP_FD, .imm = table},
        {0}, /* the upper half of that constant */
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_3, .imm = 0},
        {BPF_JMP | BPF_CALL, .imm = BPF_FUNC_tail_call},
        {BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_0, .imm = 1}, /* keep the sample */
        {BPF_JMP | BPF_EXIT},
    };
    python->stub =
        bpf_prog_load(BPF_PROG_TYPE_PERF_EVENT, NULL, "Dual MIT/GPL", stub, COUNT_OF(stub), NULL);
    if (python->stub < 0)
        return false;
    python->jump_table = take_fd(table);
    return python->has_stub = true;
}

bool python_sampling_is_possible(void)
{
    scoped(python_sampling_close) struct python_sampling python = {0};
    return open_stub(&python);
}

static struct bpf_map *table_of(const struct bpf_object *object, const char *name)
{
    return bpf_object__find_map_by_name(object, name);
}

/* The program writes through an event on each CPU, which samples nothing by itself. */
static bool open_outputs(struct perf_source *perf, int table)
{
    struct perf_events *outputs = &perf->python.outputs;
    vec_each (cpu, &perf->cpus) {
        struct perf_event_attr attr = perf_ring_attr(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_BPF_OUTPUT);
        attr.sample_type = PERF_SAMPLE_FIELDS | PERF_SAMPLE_RAW;
        attr.sample_period = attr.sample_id_all = 1;
        attr.disabled = 0;
        if (perf_ring_feed(cpu->ring, &attr, -1, outputs) ||
            ioctl(*vec_last(outputs), PERF_EVENT_IOC_ID, &cpu->python_event_id) ||
            bpf_map_update_elem(table, &cpu->ring->cpu, vec_last(outputs), BPF_ANY))
            return false;
    }
    return true;
}

/* Threads: the loader's, or the caller's if no sample is being taken yet. */
static void load_object(struct python_sampling *python)
{
    LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "ownperf_python");
    program_capture_warnings();
    struct bpf_object *object = bpf_object__open_mem(python_object, python_object_size, &options);
    if (object) {
        bpf_map__set_max_entries(table_of(object, "readers"), python->cpu_count);
        bpf_map__set_max_entries(table_of(object, "outputs"), python->cpu_count);
    }
    if (object && bpf_object__load(object) == 0)
        python->object = object;
    else
        bpf_object__close(object);
    program_release_warnings();
    python->state = PYTHON_LOADED;
}

static void *run_loader(void *python)
{
    own_thread_settle("ownperf-assist");
    load_object(python);
    return NULL;
}

static bool connect_object(struct perf_source *perf)
{
    struct python_sampling *python = &perf->python;
    const struct bpf_object *object = python->object;
    if (!object || !open_outputs(perf, bpf_map__fd(table_of(object, "outputs"))))
        return false;
    python->programs = bpf_map__fd(table_of(object, "programs"));
    int program = bpf_program__fd(bpf_object__find_program_by_name(object, "on_sample"));
    return !bpf_map_update_elem(python->jump_table, &(uint32_t){0}, &program, BPF_ANY);
}

static void join_loader(struct python_sampling *python)
{
    if (python->has_loader)
        pthread_join(python->loader, NULL);
    python->has_loader = false;
}

/* Loading takes about as long as a ring lasts, so once samples are coming a thread does it. */
static enum python_program_state advance_loading(struct perf_source *perf)
{
    struct python_sampling *python = &perf->python;
    if (python->state == PYTHON_NOT_LOADED) {
        python->state = PYTHON_LOADING;
        python->has_loader = !own_thread_start(&python->loader, run_loader, python);
        if (!python->has_loader)
            python->state = PYTHON_FAILED;
    }
    if (python->state == PYTHON_LOADED) {
        join_loader(python);
        python->state = connect_object(perf) ? PYTHON_RUNNING : PYTHON_FAILED;
    }
    return python->state;
}

static int is_python_mapping(void *unused, const struct proc_mapping *mapping)
{
    (void)unused;
    return mapping->is_executable && cpython_is_named(mapping->path);
}

/* If so, the program is loaded before any sample is taken. */
static bool expects_python(const struct target *target)
{
    if (target->kind == TARGET_COMMAND)
        return target->path && cpython_is_command(target->path);
    for (size_t i = 0; target->kind == TARGET_PROCESSES && i < target_named_count(target); i++)
        if (SYSTEM_ASK(&live_system, visit_mappings, target->roots.at[i], is_python_mapping, NULL) >
            0)
            return true;
    return false;
}

void python_sampling_open(struct perf_source *perf)
{
    const struct target *target = &perf->source.request->target;
    /* Whoever may not sample the kernel may not load BPF programs either. A program that profiles
     * itself must be spared the descriptors and the memory. */
    if (!perf->attr.sample_period || !perf->trigger.with_kernel || target->includes_caller)
        return;
    if (!open_stub(&perf->python))
        return;
    perf->python.cpu_count = vec_last(&perf->cpus)->ring->cpu + 1;
    if (expects_python(target)) {
        load_object(&perf->python);
        advance_loading(perf);
    }
}

void python_sampling_attach(const struct python_sampling *python, int event)
{
    if (python->has_stub)
        ioctl(event, PERF_EVENT_IOC_SET_BPF, python->stub);
}

static void add_program(struct python_sampling *python, const struct program_key *key,
                        const struct python_runtime *runtime, struct output *out)
{
    if (!bpf_map_update_elem(python->programs, key, runtime, BPF_EXIST) ||
        output_failed(out, vec_reserve(&python->keys, PROGRAMS_MAX)))
        return;
    struct program_key *slot = &python->keys.at[python->keys_added % PROGRAMS_MAX];
    if (python->keys_added++ >= PROGRAMS_MAX)
        bpf_map_delete_elem(python->programs, slot);
    *slot = *key;
    bpf_map_update_elem(python->programs, key, runtime, BPF_ANY);
}

static bool add_process(void *context, const struct process *process,
                        const struct python_runtime *runtime, uint64_t code)
{
    struct perf_source *perf = context;
    struct proc_stat stat;
    enum python_program_state state = advance_loading(perf);
    if (state != PYTHON_RUNNING)
        return state == PYTHON_FAILED;
    if (proc_read_stat(process->pid, PROC_WHOLE, &stat) || stat.is_exiting)
        return true;
    /* The kernel notes the layout only at the end of an exec. */
    if (!stat.data_end)
        return stat.code_start == 1; /* which is what it shows to one who may not know */

    bool is_in_program = code >= stat.code_start && code < stat.code_end;
    struct program_key key = {stat.code_end - stat.code_start, stat.data_end - stat.code_start,
                              is_in_program ? 0 : stat.stack_start};
    struct python_runtime value = *runtime;
    value.address -= stat.code_start;
    add_program(&perf->python, &key, &value, &process->collector->out);
    return true;
}

uint64_t python_sampling_update(struct perf_source *perf, struct collector *c)
{
    if (!perf->python.has_stub)
        return NEVER;
    cpython_note_reader_in_kernel(c, perf->python.state != PYTHON_FAILED);
    return cpython_tell(c, CPYTHON_FOR_SAMPLES, add_process, perf) ? NEVER : NS_PER_MS;
}

void python_sampling_close(struct python_sampling *python)
{
    if (!python->has_stub)
        return;
    join_loader(python);
    close(python->stub);
    close(python->jump_table);
    bpf_object__close(python->object);
    perf_events_free(&python->outputs);
    vec_free(&python->keys);
    *python = (struct python_sampling){0};
}
