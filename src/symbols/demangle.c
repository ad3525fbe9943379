/* Demangling, within bounds.
 *
 * A template that is too deep to demangle, or whose symbol is longer than 16 KiB, is shown up to
 * its first argument: db::Table<...>. */
#include "symbols/demangle.h"

#include <ctype.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>

#include "agent/privileges.h"
#include "base/scope.h"
#include "base/vec.h"

#define HAVE_DECL_BASENAME 1
#include LIBIBERTY_DEMANGLE_H

enum {
    /* libiberty keeps its work on the stack, and by default refuses a longer C++ symbol. */
    SHORT_SYMBOL_MAX = DEMANGLE_RECURSION_LIMIT / 2,
    LONG_SYMBOL_MAX = 64 << 10,
    STACK_BASE = 1 << 20,
    STACK_PER_BYTE = 1 << 10, /* of a long symbol; several times what the deepest nesting takes */
    /* Back-references let a short symbol stand for a name of gigabytes. */
    NAME_LENGTH_MAX = 1 << 20,
};

struct job {
    const char *symbol;
    int options;
    VEC(char) name;
    bool is_done, lacks_memory;
    jmp_buf stop; /* libiberty's callback has no other way to end the work */
};

static void append(const char *text, size_t length, void *context)
{
    struct job *job = context;
    size_t total = job->name.count + length;
    if (total > NAME_LENGTH_MAX)
        longjmp(job->stop, 1);
    if (vec_reserve(&job->name, total + 1)) {
        job->lacks_memory = true;
        longjmp(job->stop, 1);
    }
    *(char *)mempcpy(job->name.at + job->name.count, text, length) = '\0';
    job->name.count = total;
}

static bool run(struct job *job, __typeof__(rust_demangle_callback) *demangler)
{
    job->name.count = 0;
    if (!setjmp(job->stop))
        job->is_done = demangler(job->symbol, job->options, append, job) && job->name.count;
    return job->is_done;
}

static void *run_in_thread(void *job)
{
    ownperf_private_privileges_enter();
    run(job, cplus_demangle_v3_callback);
    ownperf_private_privileges_leave();
    return NULL;
}

/* The caller's stack may be small, so a thread with a large enough one does the work. */
static void run_long_cpp(struct job *job, size_t length)
{
    pthread_attr_t attributes;
    pthread_t thread;
    sigset_t all, before;
    job->options |= DMGL_NO_RECURSE_LIMIT;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BASE + STACK_PER_BYTE * length);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, &attributes, run_in_thread, job);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (error) {
        job->lacks_memory = true;
        return;
    }
    /* The job is on the caller's stack, so the caller must not be cancelled meanwhile. */
    int cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    pthread_join(thread, NULL);
    pthread_setcancelstate(cancellation, NULL);
}

/* The last resort, for a template that is too much for libiberty: the names before its first
 * argument. Each is mangled as its length and its letters. */
static int demangle_outer_names(const char *symbol, int options, demangle_callbackref add,
                                void *context)
{
    const char *at = symbol + strlen("_Z"), *separator = "";
    (void)options;
    at += strspn(at, "NKVROL");
    if (!strncmp(at, "St", 2)) {
        separator = "std::";
        at += 2;
    }
    for (char *name; isdigit((unsigned char)*at); separator = "::") {
        size_t length = strtoul(at, &name, 10);
        if (strnlen(name, length) < length)
            return false;
        add(separator, strlen(separator), context);
        add(name, length, context);
        at = name + length;
    }
    add("<...>", strlen("<...>"), context);
    return *at == 'I' && *separator == ':';
}

static void demangle_cpp(struct job *job)
{
    size_t length = strlen(job->symbol);
    if (length <= SHORT_SYMBOL_MAX)
        run(job, cplus_demangle_v3_callback);
    else if (length <= LONG_SYMBOL_MAX)
        run_long_cpp(job, length);
}

static bool is_cpp(const char *symbol)
{
    return !strncmp(symbol, "_Z", 2);
}

/* Whether a suffix marks a copy or a piece of a function, which is still that function. */
static bool marks_a_copy(const char *suffix, size_t length)
{
    static const char *const words[] = {".cold",       ".constprop", ".isra",
                                        ".llvm",       ".part",      ".__uniq",
                                        ".localalias", ".lto_priv",  ".specialized"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strlen(words[i]) == length && !strncmp(suffix, words[i], length))
            return true;
    return isdigit((unsigned char)suffix[1]);
}

/* Keep only those of a C++ symbol's suffixes that mark a region, each with its number. */
static void keep_regions(char *suffixes)
{
    char *out = suffixes;
    for (const char *at = suffixes, *end; *at; at = end) {
        end = strchrnul(at + 1, '.');
        bool is_region = !marks_a_copy(at, end - at);
        while (*end && isdigit((unsigned char)end[1]))
            end = strchrnul(end + 1, '.');
        if (is_region)
            out = (char *)memmove(out, at, end - at) + (end - at);
    }
    *out = '\0';
}

char *demangle(const char *symbol)
{
    const char *suffix = strchrnul(symbol, '@');
    bool is_version = suffix[0] && (suffix[1] == '@' || (suffix[1] >= 'A' && suffix[1] <= 'Z'));
    scoped_free char *bare = strndup(symbol, suffix - symbol);
    if (!bare)
        return NULL;

    /* Rust's older symbols are valid in C++ too. */
    struct job job = {bare};
    char *regions = strchr(bare, '\0');
    if (!run(&job, rust_demangle_callback) && is_cpp(bare)) {
        demangle_cpp(&job);
        job.is_done = job.is_done || run(&job, demangle_outer_names);
        if (job.is_done)
            keep_regions(regions = strchrnul(bare, '.'));
    }

    char *name;
    if (job.lacks_memory || asprintf(&name, "%s%s%s", job.is_done ? job.name.at : bare, regions,
                                     is_version ? "" : suffix) < 0)
        name = NULL;
    vec_free(&job.name);
    return name;
}

/* From the parenthesis that pairs with the last one. */
static const char *parameters_in(const char *signature)
{
    const char *last = strrchr(signature, ')');
    int depth = 0;
    for (size_t i = last ? last - signature + 1 : 0; i--;) {
        depth += (signature[i] == ')') - (signature[i] == '(');
        if (!depth)
            return signature + i;
    }
    return "";
}

/* An older Rust symbol ends in "17h", 16 digits and "E". Returns the "h", or NULL. */
static const char *rust_hash(const char *symbol)
{
    for (const char *at = symbol; (at = strstr(at, "17h")); at++)
        if (strspn(at + 3, "0123456789abcdef") == 16 && at[3 + 16] == 'E')
            return at + 2;
    return NULL;
}

char *demangle_parameters(const char *symbol)
{
    if (!is_cpp(symbol) || rust_hash(symbol))
        return strdup("");
    scoped_free char *bare = strndup(symbol, strcspn(symbol, ".@"));
    if (!bare)
        return NULL;
    struct job job = {bare, DMGL_PARAMS | DMGL_ANSI | DMGL_RET_DROP};
    demangle_cpp(&job);
    char *parameters =
        job.lacks_memory ? NULL : strdup(job.is_done ? parameters_in(job.name.at) : "");
    vec_free(&job.name);
    return parameters;
}

char *demangle_unique_part(const char *symbol)
{
    static const char *const marks[] = {".lto_priv.", ".__uniq.", ".llvm."};
    if (!is_cpp(symbol))
        return strdup("");
    const char *hash = rust_hash(symbol);
    if (hash)
        return strndup(hash, 1 + 16);
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        const char *mark = strstr(symbol, marks[i]);
        if (mark)
            return strndup(mark + strlen(marks[i]), strcspn(mark + strlen(marks[i]), "."));
    }
    return strdup("");
}
