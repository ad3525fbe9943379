/* Telling the reader of a report why names or lines are missing, and what would bring them. */
#include <fnmatch.h>
#include <string.h>

#include "base/scope.h"
#include "output/report.h"

enum {
    NAMELESS_PERCENT = 20
};

#define GENERATED_NAME "[generated code]"
#define ANY_CAUSE \
    "Give report --symbols DIR with its unstripped or debug file, or set DEBUGINFOD_URLS"

/* How each runtime is made to write a perf map. */
static const struct {
    const char *program, *command;
} runtimes[] = {
    {"node*", "node --perf-basic-prof --interpreted-frames-native-stack"},
    {"java",
     "java -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit"},
    {"dotnet", "DOTNET_PerfMapEnabled=1 dotnet"},
    {"beam*", "erl +JPperf true"},
    {"wasmtime", "wasmtime --profile=perfmap"},
};

/* The command for the busiest process that is one of those runtimes, or NULL. */
static const char *runtime_command(const struct ownperf_profile *p)
{
    const char *command = NULL;
    uint64_t most = 0;
    vec_each (process, &p->tasks.processes)
        for (size_t i = 0; i < COUNT_OF(runtimes); i++)
            if (process->kept.weight > most && !fnmatch(runtimes[i].program, process->name, 0)) {
                most = process->kept.weight;
                command = runtimes[i].command;
            }
    return command;
}

static void print_generated(const struct ownperf_profile *p, double percent, FILE *out)
{
    const char *command = runtime_command(p);
    if (command)
        fprintf(out,
                "%.0f %% is in code that a JIT has not named. Have it write a perf map:\n    %s\n",
                percent, command);
    else
        fprintf(out,
                "%.0f %% is in code that was made at run time and belongs to no file. Its maker "
                "can name it with ownperf_code_add(), a jitdump or a perf map, which many JITs "
                "have an option for.\n",
                percent);
}

static bool is_nameless(const struct profile_function *function)
{
    return strstr(function->name, "+0x");
}

static double nameless_percent(const struct report *r, uint32_t module)
{
    const struct ownperf_profile *p = r->profile;
    uint64_t weight = 0;
    vec_each (row, &r->functions.rows) {
        const struct profile_function *function = &p->code.functions.at[row->function];
        weight += function->module == module && is_nameless(function) ? row->self : 0;
    }
    return profile_percent(p, weight);
}

void report_print_missing_names(const struct report *r, FILE *out)
{
    const struct ownperf_profile *p = r->profile;
    double generated = 0, nameless = 0;
    vec_each (row, &r->functions.rows) {
        const struct profile_function *function = &p->code.functions.at[row->function];
        generated += strcmp(function->name, GENERATED_NAME) ? 0 : profile_percent(p, row->self);
        nameless += is_nameless(function) ? profile_percent(p, row->self) : 0;
    }
    if (generated >= NAMELESS_PERCENT)
        print_generated(p, generated, out);

    /* The causes differ from module to module. */
    for (uint32_t i = 0; nameless >= NAMELESS_PERCENT && i < p->code.modules.count; i++) {
        const struct profile_module *module = &p->code.modules.at[i];
        double percent = nameless_percent(r, i);
        if (percent >= nameless / 5)
            fprintf(out, "%.0f %% is in code of %s that has no name. %s.\n", percent, module->name,
                    module->absent ?: ANY_CAUSE);
    }
}

static const char *why_no_lines(const struct profile_module *module)
{
    if (!*module->path || module->kind == MODULE_KERNEL)
        return "Only the code of programs and libraries has them";
    if (module->kind == MODULE_RUNTIME)
        return "Its runtime gave none";
    if (module->unreadable)
        return module->unreadable;
    return module->absent ?: "Build its source file with -g";
}

void report_print_why_no_lines(const struct ownperf_profile *p, uint32_t function, FILE *out)
{
    const struct profile_module *module =
        &p->code.modules.at[p->code.functions.at[function].module];
    if (*module->name)
        fprintf(out, "No source lines for %s. %s.\n", module->name, why_no_lines(module));
}

void report_print_missing_lines(const struct report *r, FILE *out)
{
    fprintf(out, "\nNo source lines. %s.\n",
            why_no_lines(&r->profile->code.modules.at[r->focus.module]));
}
