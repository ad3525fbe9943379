/* The tracepoints that are loaded, and which of them are wanted. */
#include <sys/queue.h>

#include "agent/trace/tracer.h"
#include "os/fork.h"

/* One call of ownperf_trace_enable() or ownperf_trace_disable(). */
struct rule {
    LIST_ENTRY(rule) link;
    struct patterns *patterns;
    bool enables;
    char text[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int cancellation; /* of the lock's holder */
static sigset_t mask_before_fork;

static struct ownperf_inline_site sites = {.previous = &sites, .next = &sites};
static LIST_HEAD(, rule) rules; /* latest first */
static struct patterns *chosen; /* by the recording */
static void (*start_when_needed)(void);

#define EACH_SITE(site) \
    for (struct ownperf_inline_site * (site) = sites.next; (site) != &sites; (site) = (site)->next)

static void acquire(void)
{
    int state = cancellation_defer();
    pthread_mutex_lock(&lock);
    cancellation = state;
}

void sites_unlock(void)
{
    int state = cancellation;
    pthread_mutex_unlock(&lock);
    cancellation_restore(&state);
}

/* Signals are blocked, because a handler that ran in the child before our fork handler would write
 * to the parent's ring. */
static void before_fork(void)
{
    sigset_t all;
    acquire();
    sigfillset(&all);
    if (tracer.control)
        pthread_sigmask(SIG_BLOCK, &all, &mask_before_fork);
}

static void after_fork(void)
{
    sigset_t mask = mask_before_fork;
    bool blocked = tracer.control;
    sites_unlock();
    if (blocked)
        pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

static void after_fork_in_child(void)
{
    rings_forget_in_child();
    after_fork();
}

__attribute__((constructor(FORK_ORDER_CORE))) static void follow_forks(void)
{
    fork_follow(before_fork, after_fork, after_fork_in_child);
}

static void begin(void)
{
    acquire();
    tracer_join_inherited();
    sites_unlock();
}

void sites_lock(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, begin);
    acquire();
}

static bool is_wanted(const char *name)
{
    struct rule *rule;
    LIST_FOREACH (rule, &rules, link)
        if (patterns_match(rule->patterns, name))
            return rule->enables;
    return patterns_match(chosen, name);
}

static void refresh(struct ownperf_inline_site *site)
{
    uint32_t recording = tracer_recording();
    __atomic_store_n(&site->on, recording && is_wanted(site->about->name) ? recording : 0,
                     __ATOMIC_SEQ_CST);
}

void sites_refresh(void)
{
    EACH_SITE (site)
        refresh(site);
}

static char *append(char *at, const char *text, size_t room)
{
    at = mempcpy(at, text, strnlen(text, room - 1));
    *at = '\0';
    return at + 1;
}

static bool is_stored(struct site_record *record, uint32_t number)
{
    const void *stored = sparse_site((uint64_t)(number - 1) * SITE_ALIGNMENT, record->size);
    record->number = number;
    return stored && !memcmp(stored, record, record->size);
}

/* Returns its number, or 0.
 * Ordering: the collector takes a record for whole once it has its number. */
static uint32_t store(struct site_record *record)
{
    uint64_t offset = atomic_fetch_add(&tracer.control->site_bytes, record->size);
    struct site_record *stored = sparse_site(offset, record->size);
    if (!stored)
        return 0;
    uint32_t number = offset / SITE_ALIGNMENT + 1;
    record->number = 0;
    memcpy(stored, record, record->size);
    __atomic_store_n(&stored->number, number, __ATOMIC_RELEASE);
    return number;
}

static uint32_t find_or_store(struct site_record *record)
{
    uint32_t hash = 2166136261U;
    for (size_t i = 0; i < record->size; i++)
        // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it has no padding
        hash = (hash ^ ((const uint8_t *)record)[i]) * 16777619;
    for (uint32_t probe = 0; probe < 16; probe++) {
        _Atomic uint32_t *slot = &tracer.control->known_sites[((hash >> 8) + probe) % KNOWN_SITES];
        uint32_t number = *slot;
        if (number && !is_stored(record, number))
            continue;
        if (!number)
            *slot = number = store(record);
        return number;
    }
    return store(record);
}

/* Describe the site to the collector. If this fails the site's number is 0, and the collector
 * counts its events as lost. */
static void define(struct ownperf_inline_site *site)
{
    const struct ownperf_inline_about *about = site->about;
    struct site_record record = {.flags = about->flags, .line = about->line, .types = about->types};
    char *end = append(record.text, about->name, SITE_NAME_MAX);
    end = append(append(end, about->file, SITE_FILE_MAX), about->arguments, SITE_ARGUMENTS_MAX);
    record.size = (end - (char *)&record + SITE_ALIGNMENT - 1) & -SITE_ALIGNMENT;
    __atomic_store_n(&site->number, find_or_store(&record), __ATOMIC_SEQ_CST);
}

int sites_enter_recording(void)
{
    patterns_free(chosen);
    int err = patterns_parse(tracer.control->patterns, &chosen);
    EACH_SITE (site)
        define(site);
    return err;
}

static void start_if_needed(void)
{
    sites_lock();
    void (*start)(void) = sites.next != &sites ? take_ptr(start_when_needed) : NULL;
    bool recorded = tracer.generation;
    sites_unlock();
    if (start && !recorded)
        start();
}

void ownperf_private_trace_when_needed(void (*start)(void))
{
    sites_lock();
    start_when_needed = start;
    sites_unlock();
    start_if_needed();
}

static void add_sites(const struct ownperf_inline_about *const *begin,
                      const struct ownperf_inline_about *const *end)
{
    bool recording = tracer_recording();
    for (; begin < end; begin++) {
        struct ownperf_inline_site *site = (*begin)->site;
        site->about = *begin;
        site->previous = sites.previous;
        site->next = &sites;
        sites.previous = sites.previous->next = site;
        if (recording)
            define(site);
        refresh(site);
    }
}

/* In C, every site of a library makes this call for all of them. */
void ownperf_inline_load(const struct ownperf_inline_about *const *begin,
                         const struct ownperf_inline_about *const *end)
{
    if (begin == end || (*begin)->site->about)
        return;
    KEEP_ERRNO;
    sites_lock();
    add_sites(begin, end);
    sites_unlock();
    start_if_needed();
}

/* The sites stay on, for threads and destructors that still run while the program exits. */
void ownperf_inline_unload(const struct ownperf_inline_about *const *begin,
                           const struct ownperf_inline_about *const *end)
{
    if (begin == end || !(*begin)->site->about)
        return;
    sites_lock();
    for (; begin < end; begin++) {
        struct ownperf_inline_site *site = (*begin)->site;
        site->previous->next = site->next;
        site->next->previous = site->previous;
        site->about = NULL;
    }
    sites_unlock();
}

/* So that switching back and forth takes no more memory each time. */
static void drop_rules_hidden_by(const struct rule *latest)
{
    for (struct rule *rule = LIST_FIRST(&rules), *next; rule; rule = next) {
        next = LIST_NEXT(rule, link);
        if (strcmp(latest->text, "*") != 0 && strcmp(latest->text, rule->text) != 0)
            continue;
        LIST_REMOVE(rule, link);
        patterns_free(rule->patterns);
        free(rule);
    }
}

static int add_rule(const char *text, bool enables)
{
    struct patterns *patterns;
    int count = patterns_parse(text, &patterns);
    if (count)
        return count;
    struct rule *rule = malloc(sizeof *rule + strlen(text) + 1);
    if (!rule) {
        patterns_free(patterns);
        return fail_memory();
    }
    *rule = (struct rule){.patterns = patterns, .enables = enables};
    strcpy(rule->text, text);

    sites_lock();
    drop_rules_hidden_by(rule);
    LIST_INSERT_HEAD(&rules, rule, link);
    EACH_SITE (site)
        if (patterns_match(patterns, site->about->name)) {
            refresh(site);
            count++;
        }
    sites_unlock();
    return count;
}

int ownperf_trace_enable(const char *patterns)
{
    return add_rule(patterns, true);
}

int ownperf_trace_disable(const char *patterns)
{
    return add_rule(patterns, false);
}

/* One allocation: the entries, one of zeros, then their text. */
static struct ownperf_tracepoint *copy_sites(void)
{
    size_t count = 1, text_bytes = 0;
    EACH_SITE (site) {
        count++;
        text_bytes += strlen(site->about->name) + strlen(site->about->file) + 2;
    }
    struct ownperf_tracepoint *copies = calloc(1, count * sizeof *copies + text_bytes);
    if (!copies)
        return NULL;

    struct ownperf_tracepoint *copy = copies;
    char *text = (char *)(copies + count);
    EACH_SITE (site) {
        const struct ownperf_inline_about *about = site->about;
        char *name = text, *file = stpcpy(name, about->name) + 1;
        text = stpcpy(file, about->file) + 1;
        *copy++ = (struct ownperf_tracepoint){
            .size = sizeof *copy,
            .name = name,
            .file = file,
            .line = about->line,
            .is_span = about->flags & OWNPERF_INLINE_SPAN,
            .has_counters = about->flags & OWNPERF_INLINE_COUNTED,
            .is_on = tracer_recording() && __atomic_load_n(&site->on, __ATOMIC_RELAXED)};
    }
    return copies;
}

int ownperf_trace_visit(int (*visit)(void *context, const struct ownperf_tracepoint *),
                        void *context)
{
    sites_lock();
    scoped_free struct ownperf_tracepoint *copies = copy_sites();
    sites_unlock();
    if (!copies)
        return fail_memory();

    int result = 0;
    for (const struct ownperf_tracepoint *copy = copies; !result && copy->size; copy++)
        result = visit(context, copy);
    return result;
}
