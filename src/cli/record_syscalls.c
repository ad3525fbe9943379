#include "record_syscalls.h"

#include <getopt.h>
#include <string.h>

/* False for a list of names, even one with a /regular expression/ in it. */
static bool is_path(const char *word)
{
    const char *slash = strrchr(word, '/');
    return slash && slash[1 + strspn(slash + 1, " \t\r\n")] && !strchr(word, ',');
}

/* getopt takes an optional value only after "=". A word that follows is the command if it is a
 * path, and the value if "--" comes next. Otherwise it could be either: `write` is a program too.
 */
static bool take_optional_value(const char *option, char **argv, const char **value)
{
    const char *word = argv[optind];
    *value = optarg;
    if (optarg || !word || *word == '-' || is_path(word))
        return true;
    if (!argv[optind + 1] || strcmp(argv[optind + 1], "--") != 0)
        return cli_fail(false,
                        "\"%s\" could be the value of %s or the command. Write %s=%s for a value, "
                        "or put -- before the command.",
                        word, option, option, word);
    *value = argv[optind++];
    return true;
}

static bool take_kernel_trace(enum ownperf_kernel_trace *trace, const char *text)
{
    static const char *const names[] = {[OWNPERF_KERNEL_TRACE_AUTO] = "auto",
                                        [OWNPERF_KERNEL_TRACE_SAMPLES] = "samples",
                                        [OWNPERF_KERNEL_TRACE_PT] = "pt"};
    int found = cli_keyword(text, names, CLI_COUNT(names));
    if (found < 0)
        return cli_fail(false, "--kernel-trace takes pt or samples, not \"%s\".", text);
    *trace = found;
    return true;
}

static bool take_min_duration(struct ownperf_recording_options *o)
{
    double seconds;
    if (!cli_seconds("--syscall-min", optarg, &seconds))
        return false;
    o->syscall_min_duration = (uint64_t)(seconds * 1e9 + 0.5);
    o->syscalls = o->syscalls ?: "*";
    return true;
}

static bool take_buffer_option(struct ownperf_recording_options *o, int option, char **argv)
{
    long value = 0;
    if (option == OPTION_KERNEL_TRACE_BUFFER_SIZE_SHIFT) {
        bool good =
            cli_integer("--kernel-trace-buffer-size-shift", optarg, OWNPERF_KERNEL_TRACE_SHIFT_MIN,
                        OWNPERF_KERNEL_TRACE_SHIFT_MAX, &value);
        o->kernel_trace_shift = value;
        return good;
    }
    if (option != OPTION_KERNEL_TRACE_MEMORY)
        return cli_bad_option(false, option, argv);
    bool good = cli_bytes("--kernel-trace-memory", optarg, 16 << 10, 1L << 40, &value);
    o->kernel_trace_memory = value;
    return good;
}

bool take_syscall_option(struct ownperf_recording_options *o, char names[CLI_LIST_MAX], int option,
                         char **argv)
{
    const char *value;
    long rate;
    switch (option) {
    case OPTION_SYSCALLS:
        if (!take_optional_value("--syscalls", argv, &value))
            return false;
        return cli_append(&o->syscalls, names, value ?: "*");
    case OPTION_SYSCALL_MIN:
        return take_min_duration(o);
    case OPTION_SYSCALL_STACKS:
        o->flags |= OWNPERF_RECORDING_SYSCALL_STACKS;
        return true;
    case OPTION_KERNEL_TRACE:
        return take_optional_value("--kernel-trace", argv, &value) &&
               take_kernel_trace(&o->kernel_trace, value ?: "auto");
    case OPTION_KERNEL_TRACE_RATE:
        if (!cli_rate("--kernel-trace-rate", optarg, OWNPERF_RATE_MAX, &rate))
            return false;
        o->kernel_trace_rate = rate;
        return rate || cli_fail(false, "--kernel-trace-rate takes a rate above zero.");
    default:
        return take_buffer_option(o, option, argv);
    }
}
