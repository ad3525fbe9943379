#include "agent/counters/pmu.h"

#include <limits.h>
#include <string.h>

#include "base/scope.h"
#include "os/machine.h"

/* A file's first line. */
static bool read_line(const char *pmu, const char *folder, const char *file, char *text,
                      size_t size)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", folder, file);
    if (machine_read_pmu(pmu, path, text, size) < 0)
        return false;
    text[strcspn(text, "\n")] = '\0';
    return true;
}

/* A dot marks "." and "..", and an event's side files such as NAME.scale. */
static int has_no_dot(const struct dirent *entry)
{
    return !strchr(entry->d_name, '.');
}

static int visit_folder(const char *pmu, const char *folder, name_visitor *visit, void *context)
{
    scoped_fd int fd = machine_open_pmu(pmu, folder);
    scoped_free struct dirent **entries = NULL;
    int count = fd < 0 ? 0 : scandirat(fd, ".", &entries, has_no_dot, versionsort), result = 0;
    for (int i = 0; i < count; i++) {
        result = result ?: visit(entries[i]->d_name, context);
        free(entries[i]);
    }
    return result;
}

int pmu_visit(name_visitor *visit, void *context)
{
    return visit_folder("", "", visit, context);
}

int pmu_visit_events(const char *pmu, name_visitor *visit, void *context)
{
    return visit_folder(pmu, "events", visit, context);
}

int pmu_visit_formats(const char *pmu, name_visitor *visit, void *context)
{
    return visit_folder(pmu, "format", visit, context);
}

static int take_spelling(const char *entry, void *name)
{
    if (strcasecmp(entry, name) != 0)
        return 0;
    memcpy(name, entry, strlen(entry));
    return 1;
}

/* Copy `name` as the folder spells it. What is not an entry, such as "../x", is never opened. */
static bool spell(const char *pmu, const char *folder, const char *name, char *spelled, size_t size)
{
    return (size_t)snprintf(spelled, size, "%s", name) < size &&
           visit_folder(pmu, folder, take_spelling, spelled);
}

static bool load(struct pmu *pmu)
{
    char text[32];
    if (!read_line(pmu->name, "", "type", text, sizeof text))
        return false;
    pmu->type = strtoul(text, NULL, 10);
    pmu->cpus[0] = '\0';
    pmu->core =
        read_line(pmu->name, "", "cpus", pmu->cpus, sizeof pmu->cpus) || !strcmp(pmu->name, "cpu");
    pmu->system_wide = !pmu->core && read_line(pmu->name, "", "cpumask", text, sizeof text);
    return true;
}

bool pmu_find(const char *name, struct pmu *pmu)
{
    snprintf(pmu->name, sizeof pmu->name, "%s", name);
    if (*name && !strpbrk(name, "./") && strlen(name) < sizeof pmu->name && load(pmu))
        return true;
    return spell("", "", name, pmu->name, sizeof pmu->name) && load(pmu);
}

struct cores {
    struct pmu *at;
    size_t count;
};

static int add_core(const char *name, void *context)
{
    struct cores *cores = context;
    struct pmu pmu;
    if (!pmu_find(name, &pmu) || !pmu.core)
        return 0;
    size_t place = cores->count++;
    for (; place && cores->at[place - 1].type > pmu.type; place--)
        cores->at[place] = cores->at[place - 1];
    cores->at[place] = pmu;
    return cores->count == PMU_CORES_MAX;
}

size_t pmu_cores(struct pmu cores[PMU_CORES_MAX])
{
    struct cores found = {cores, 0};
    pmu_visit(add_core, &found);
    return found.count;
}

bool pmu_read_event(const struct pmu *pmu, const char *name, const char *suffix, char *text,
                    size_t size)
{
    char spelled[NAME_MAX + 1], file[2 * NAME_MAX];
    if (!spell(pmu->name, "events", name, spelled, sizeof spelled))
        return false;
    snprintf(file, sizeof file, "%s%s", spelled, suffix);
    return read_line(pmu->name, "events/", file, text, size);
}

static __u64 *config_word(const char *name, struct perf_event_attr *attr)
{
    if (!strcasecmp(name, "config"))
        return &attr->config;
    if (!strcasecmp(name, "config1"))
        return &attr->config1;
    return !strcasecmp(name, "config2") ? &attr->config2 : NULL;
}

/* The bits of a list such as "0-7,32-35". */
static uint64_t parse_bits(char *ranges)
{
    uint64_t bits = 0;
    do {
        unsigned long low = strtoul(ranges, &ranges, 10);
        unsigned long high = *ranges == '-' ? strtoul(ranges + 1, &ranges, 10) : low;
        for (; low <= high && low < 64; low++)
            bits |= UINT64_C(1) << low;
    } while (*ranges++ == ',');
    return bits;
}

int pmu_set_term(const struct pmu *pmu, const char *term, uint64_t value,
                 struct perf_event_attr *attr)
{
    char file[NAME_MAX + 1], format[256], *ranges = format;
    uint64_t bits = UINT64_MAX;
    __u64 *word = config_word(term, attr);
    if (!word) {
        if (!spell(pmu->name, "format", term, file, sizeof file) ||
            !read_line(pmu->name, "format/", file, format, sizeof format))
            return -ENOENT;
        word = config_word(strsep(&ranges, ":"), attr);
        if (!word || !ranges)
            return -EOPNOTSUPP;
        bits = parse_bits(ranges);
    }

    for (; bits; bits &= bits - 1, value >>= 1) {
        uint64_t lowest = bits & -bits;
        *word = value & 1 ? *word | lowest : *word & ~lowest;
    }
    return value ? -ERANGE : 0;
}
