/* The sections on programs, processes and threads. */
#include "base/scope.h"
#include "os/clock.h"
#include "output/report.h"

static void put_program(const struct ownperf_profile *p, struct table *t,
                        const struct profile_program *program)
{
    char amount[CELL_TEXT_MAX];
    format_amount(p->measure->kind, (double)program->kept.weight, true, amount);
    table_begin_row(t, NULL);
    table_string(t, program->name, "name");
    table_real(t, profile_percent(p, program->kept.weight), "percent", "share", 7, CELL_PERCENT);
    table_number(t, program->kept.weight, "weight", "total", 11, .text = amount);
    table_number(t, program->kept.samples, "samples");
    table_number(t, program->processes, "processes", "processes", 11);
    table_end_labelled_row(t, program->name);
}

int report_programs(const struct report *r, struct table *t)
{
    const struct ownperf_profile *p = r->profile;
    size_t count = p->programs.all.count;
    while (count && !p->programs.all.at[count - 1].kept.weight)
        count--;
    table_begin(t, "programs", "program");
    for (size_t i = 0; i < report_rows(r, count); i++)
        put_program(p, t, &p->programs.all.at[i]);
    if (table_lacks_headings(t))
        put_program(p, t, &(struct profile_program){.name = ""});
    report_end_table(r, t, count);
    return 0;
}

struct process_row {
    uint32_t process, depth;
    uint64_t cpu_with_children;
};

/* Fill in a row for each process: depth first, with children in order of starting. A process comes
 * after its parent in the profile, so one pass each way lays out the tree. */
static int lay_out_processes(const struct ownperf_profile *p, struct process_row *rows)
{
    size_t count = p->tasks.processes.count;
    scoped_free struct {
        uint32_t descendants, next_free, depth;
        uint64_t cpu_time;
    } *layout = calloc(count, sizeof *layout);
    if (!layout)
        return fail_memory();

    for (size_t i = count - 1; i > 0; i--) {
        uint32_t parent = p->tasks.processes.at[i].parent;
        layout[i].cpu_time += p->tasks.processes.at[i].cpu_time;
        layout[parent].cpu_time += layout[i].cpu_time;
        layout[parent].descendants += 1 + layout[i].descendants;
    }
    for (size_t i = 1; i < count; i++) {
        uint32_t parent = p->tasks.processes.at[i].parent, place = layout[parent].next_free;
        layout[parent].next_free += 1 + layout[i].descendants;
        layout[i].next_free = place + 1;
        layout[i].depth = parent ? layout[parent].depth + 1 : 0;
        rows[place] = (struct process_row){i, layout[i].depth, layout[i].cpu_time};
    }
    return 0;
}

/* The entry for time whose process is unknown is listed only if it matters. */
static bool is_listed(const struct ownperf_profile *p, const struct profile_process *process)
{
    uint64_t least = p->measure->kind == UNIT_IS_TIME ? 20 * NS_PER_MS : 1;
    return process->pid ||
           (process->kept.weight >= least && profile_percent(p, process->kept.weight) >= 2);
}

static uint64_t elapsed(const struct ownperf_profile *p, const struct profile_process *process)
{
    return (process->end ?: p->end) - process->start;
}

static void print_process(const struct profile_process *process, FILE *out)
{
    if (process->continues_parent)
        fputs("exec ", out);
    else if (!process->has_exec)
        fputs("(fork) ", out);
    const char *command = process->title ?: process->command;
    report_print_command(*command ? command : process->name, out);
    fprintf(out, "%s%s%s%s\n", process->pid ? "" : " (time of processes that had ended)",
            *command ? "" : " (arguments missed)",
            process->unsampled ? " (not sampled: its CPU time may be more)" : "",
            process->end ? "" : " (still running)");
}

static void put_process(const struct ownperf_profile *p, struct table *t, struct process_row row)
{
    const struct profile_process *process = &p->tasks.processes.at[row.process];
    table_begin_row(t, NULL);
    table_number(t, process->pid, "pid", "PID", 9, .order = 1);
    table_number(t, process->parent ? p->tasks.processes.at[process->parent].pid : 0, "parent");
    table_number(t, row.depth, "depth");
    table_string(t, process->name, "name");
    table_string(t, process->command, "command", .is_unknown = !*process->command);
    table_string(t, process->title, "title");
    table_number(t, process->start - p->begin, "start_seconds", "start", 8, CELL_SECONDS);
    table_number(t, elapsed(p, process), "elapsed_seconds", "elapsed", 9, CELL_SECONDS);
    table_number(t, process->cpu_time, "cpu_seconds", "CPU", 9, CELL_SECONDS);
    table_number(t, row.cpu_with_children, "cpu_seconds_with_children", "+children", 10,
                 CELL_SECONDS);
    table_flag(t, process->end != 0, "ended");
    table_number(t, process->kept.samples, "samples");
    table_real(t, profile_percent(p, process->kept.weight), "percent");
    if (table_end_row(t)) {
        report_print_indent(2 * row.depth, t->out);
        print_process(process, t->out);
    }
}

static bool is_minor(const struct report *r, struct process_row row)
{
    const struct ownperf_profile *p = r->profile;
    double least = r->options.min_percent / 100;
    if ((double)row.cpu_with_children >= least * (double)p->totals.cpu_time)
        return false;
    /* A command may be waiting for a process that lives long. On a machine most do, and sleep. */
    return p->origin.target || (double)elapsed(p, &p->tasks.processes.at[row.process]) <
                                   least * (double)(p->end - p->begin);
}

int report_processes(const struct report *r, struct table *t)
{
    const struct ownperf_profile *p = r->profile;
    scoped_free struct process_row *rows = calloc(p->tasks.processes.count, sizeof *rows);
    int err = rows ? lay_out_processes(p, rows) : fail_memory();
    if (err)
        return err;
    size_t count = 0;
    for (size_t i = 0; i + 1 < p->tasks.processes.count; i++)
        if (is_listed(p, &p->tasks.processes.at[rows[i].process]))
            rows[count++] = rows[i];

    /* The text of a large tree leaves out each minor process, with all below it. */
    bool is_pruned = !t->json && count > r->options.rows;
    size_t hidden = 0, hidden_depth = SIZE_MAX;
    table_begin(t, "processes", "process (times in seconds)");
    for (size_t i = 0; i < count; i++) {
        if (rows[i].depth <= hidden_depth)
            hidden_depth = is_pruned && is_minor(r, rows[i]) ? rows[i].depth : SIZE_MAX;
        if (hidden_depth == SIZE_MAX)
            put_process(p, t, rows[i]);
        else
            hidden++;
    }
    if (table_lacks_headings(t))
        put_process(p, t, (struct process_row){0});
    table_end(t);
    if (hidden)
        fprintf(t->out, "  ... and %zu more below %g%% (--min-percent 0 shows all)\n", hidden,
                r->options.min_percent);
    return 0;
}

static void put_thread(const struct ownperf_profile *p, struct table *t, uint32_t index)
{
    const struct profile_thread *thread = &p->tasks.threads.at[index];
    table_begin_row(t, NULL);
    table_number(t, p->tasks.processes.at[thread->process].pid, "pid", "PID", 9, .order = 1);
    table_number(t, thread->tid, "tid", "TID", 9, .order = 1);
    table_string(t, thread->name, "name");
    table_number(t, thread->kept.samples, "samples", "samples", 9);
    table_real(t, profile_percent(p, thread->kept.weight), "percent", "share", 7, CELL_PERCENT,
               .order = -1);
    report_put_times(t, "sampled", p->waits.is_sampled ? thread->times.sampled : NULL, true);
    report_put_times(t, "exact", p->waits.switches ? thread->times.exact : NULL,
                     !p->waits.is_sampled);
    table_end_labelled_row(t, thread->name);
}

static int heaviest_thread_first(const void *left, const void *right, void *context)
{
    const struct profile_thread *threads = context;
    uint32_t a = *(const uint32_t *)left, b = *(const uint32_t *)right;
    return COMPARE(threads[b].kept.weight, threads[a].kept.weight) ?: COMPARE(a, b);
}

int report_threads(const struct report *r, struct table *t)
{
    const struct ownperf_profile *p = r->profile;
    scoped_free uint32_t *order = calloc(p->tasks.threads.count, sizeof *order);
    if (!order)
        return fail_memory();
    size_t count = 0;
    for (uint32_t i = 1; i < p->tasks.threads.count; i++) {
        const struct profile_thread *thread = &p->tasks.threads.at[i];
        bool is_selected = thread->selected && p->tasks.processes.at[thread->process].selected;
        if (thread->kept.samples || thread->kept.weight || (thread->traced && is_selected))
            order[count++] = i;
    }
    qsort_r(order, count, sizeof *order, heaviest_thread_first, p->tasks.threads.at);

    table_begin(t, "threads", "thread");
    for (size_t i = 0; i < report_rows(r, count); i++)
        put_thread(p, t, order[i]);
    if (table_lacks_headings(t))
        put_thread(p, t, 0);
    report_end_table(r, t, count);
    return 0;
}
