#include "counters/vendor.h"

#include "agent/counters/own.h"

#ifdef HAVE_LIBPFM

#include <ctype.h>
#include <dlfcn.h>
#include <perfmon/pfmlib.h>
#include <string.h>

/* pfm_perf_encode_arg_t, whose header cannot be included along with the kernel's. */
struct perf_request {
    struct perf_event_attr *attr;
    char **full_name;
    size_t size;
    int index, cpu, flags, reserved;
};

/* Loaded on first use: relocating its tables would slow the start of every program. */
static struct {
    __typeof__(pfm_get_os_event_encoding) *get_os_event_encoding;
    __typeof__(pfm_get_pmu_info) *get_pmu_info;
    __typeof__(pfm_get_event_info) *get_event_info;
    __typeof__(pfm_get_event_attr_info) *get_event_attr_info;
    __typeof__(pfm_get_event_next) *get_event_next;
    __typeof__(pfm_strerror) *strerror;
    __typeof__(pfm_initialize) *initialize;
    bool ready;
} pfm;

#define FIND(library, name) (pfm.name = (__typeof__(pfm.name))dlsym(library, "pfm_" #name))

static void load(void)
{
    void *library = dlopen("libpfm.so.4", RTLD_NOW);
    pfm.ready = library && FIND(library, get_os_event_encoding) && FIND(library, get_pmu_info) &&
                FIND(library, get_event_info) && FIND(library, get_event_attr_info) &&
                FIND(library, get_event_next) && FIND(library, strerror) &&
                FIND(library, initialize) && pfm.initialize() == PFM_SUCCESS;
}

static bool loaded(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return pfm.ready;
}

/* The next of this CPU's tables, starting from *table. */
static bool next_table(int *table, pfm_pmu_info_t *info)
{
    while (loaded() && *table < PFM_PMU_MAX) {
        *info = (pfm_pmu_info_t){.size = sizeof *info};
        if (pfm.get_pmu_info((pfm_pmu_t)(*table)++, info) == PFM_SUCCESS && info->is_present &&
            info->type == PFM_PMU_TYPE_CORE)
            return true;
    }
    return false;
}

/* libpfm4 gives a hybrid machine's events their PMU's type, where it knows the machine. */
static void add_encoding(struct named_event *event, const struct perf_event_attr *found)
{
    struct pmu cores[PMU_CORES_MAX] = {{.core = true}};
    size_t count = pmu_cores(cores), core = 0;
    while (count > 1 && core < count && cores[core].type != found->type)
        core++;
    for (size_t i = 0; i < event->count; i++)
        if (count < 2 || event->on[i].attr.type == found->type)
            return;
    if (count > 1 && core == count)
        return;

    struct perf_event_attr *attr = event_add(event, &cores[core], found->type, found->config);
    attr->config1 = found->config1;
    attr->config2 = found->config2;
    attr->exclude_user = found->exclude_user;
    attr->exclude_kernel = found->exclude_kernel;
    event->modes_given = found->exclude_user || found->exclude_kernel;
    attr->exclude_hv = event->modes_given;
}

static int encode(const char *name, struct named_event *event)
{
    const char *colons = strstr(name, "::");
    int refusal = PFM_SUCCESS;
    pfm_pmu_info_t info;
    for (int table = 0; next_table(&table, &info);) {
        char full[2 * EVENT_NAME_MAX];
        snprintf(full, sizeof full, "%s::%s", info.name, colons ? colons + 2 : name);
        if (colons && strcasecmp(full, name) != 0)
            continue;
        /* With room to spare, since its idea of the struct may be newer than ours. */
        struct perf_event_attr attr[2] = {{.size = sizeof *attr}};
        struct perf_request request = {.attr = attr, .size = sizeof request};
        int result =
            pfm.get_os_event_encoding(full, PFM_PLM0 | PFM_PLM3, PFM_OS_PERF_EVENT, &request);
        if (result == PFM_SUCCESS)
            add_encoding(event, attr);
        else if (result != PFM_ERR_NOTFOUND && result != PFM_ERR_ATTR)
            refusal = result;
    }
    if (!event->count && refusal)
        return fail_event(event, EINVAL, "libpfm4 says: %s. `ownperf list %.*s` shows its forms.",
                          pfm.strerror(refusal), (int)strcspn(name, ".:"), name);
    return 0;
}

struct name_callback {
    int (*visit)(const char *name, const char *description, void *context);
    void *context;
};

/* As perf spells it. */
static int visit_name(struct name_callback to, const char *event, const char *mask,
                      const char *description)
{
    char name[EVENT_NAME_MAX];
    snprintf(name, sizeof name, "%s%s%s", event, *mask ? "." : "", mask);
    for (char *c = name; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return to.visit(name, description ?: "", to.context);
}

static int visit_masks(struct name_callback to, int index)
{
    pfm_event_info_t event = {.size = sizeof event};
    if (pfm.get_event_info(index, PFM_OS_NONE, &event) != PFM_SUCCESS)
        return 0;
    int result = 0, masks = 0;
    for (int i = 0; i < event.nattrs && !result; i++) {
        pfm_event_attr_info_t mask = {.size = sizeof mask};
        if (pfm.get_event_attr_info(index, i, PFM_OS_NONE, &mask) == PFM_SUCCESS &&
            mask.type == PFM_ATTR_UMASK) {
            masks++;
            result = visit_name(to, event.name, mask.name, mask.desc);
        }
    }
    return masks ? result : visit_name(to, event.name, "", event.desc);
}

int vendor_visit(int (*visit)(const char *name, const char *description, void *), void *context)
{
    int result = 0;
    pfm_pmu_info_t info;
    for (int table = 0; !result && next_table(&table, &info);)
        for (int i = info.first_event; i != -1 && !result; i = pfm.get_event_next(i))
            result = visit_masks((struct name_callback){visit, context}, i);
    return result;
}

static const char *absence(void)
{
    return loaded() ? "" : " Vendor names need libpfm.so.4: install libpfm4.";
}

#else

static int encode(const char *name, struct named_event *event)
{
    (void)name, (void)event;
    return 0;
}

int vendor_visit(int (*visit)(const char *name, const char *description, void *), void *context)
{
    (void)visit, (void)context;
    return 0;
}

static const char *absence(void)
{
    return " This build has no vendor names: build with -Dlibpfm=enabled.";
}

#endif

const struct vendor_names vendor_names = {encode, vendor_visit, absence};

/* The core cannot load libpfm4 itself, and gets these when both libraries are in a program. */
static __attribute__((constructor)) void offer_to_core(void)
{
    ownperf_private_counters_vendor(&vendor_names);
}
