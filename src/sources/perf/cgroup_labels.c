/* Making the labels from the name of a cgroup.
 *
 * "unit" is the innermost part of the cgroup's name that ends in .service or .scope, and
 * "container" is the 64-digit ID in that name. A program's own labels with these keys are left out.
 * A cgroup that is removed before its first sample has been read gives no labels. */
#include "sources/perf/cgroup_labels.h"

#include <fnmatch.h>

enum {
    CGROUPS_KEPT = 4096,
    CONTAINER_ID_DIGITS = 64,
};

/* Runtimes name a container's cgroup ID, or RUNTIME-ID.scope. Podman's and CRI-O's monitor, conmon,
 * has a cgroup with that ID too, but runs outside the container. */
static const char *find_container_id(const char *part)
{
    const char *dash = strrchr(part, '-'), *id = dash ? dash + 1 : part;
    bool is_id = strspn(id, "0123456789abcdef") == CONTAINER_ID_DIGITS;
    return is_id && !strstr(part, "conmon-") ? id : NULL;
}

/* Units and containers may be nested. The innermost is the one that runs the code. */
void cgroup_labels_write(const char *name, char text[CGROUP_LABELS_MAX])
{
    char copy[CGROUP_PATH_MAX];
    const char *unit = NULL, *container = NULL;
    snprintf(copy, sizeof copy, "%s", name);
    text += sprintf(text, "cgroup=%s", copy);
    for (char *rest = copy, *part; (part = strsep(&rest, "/"));) {
        if (!fnmatch("?*.service", part, 0) || !fnmatch("?*.scope", part, 0))
            unit = part;
        container = find_container_id(part) ?: container;
    }
    if (container)
        text += sprintf(text, "\ncontainer=%.*s", CONTAINER_ID_DIGITS, container);
    if (unit)
        sprintf(text, "\nunit=%s", unit);
}

const char *cgroup_labels_of(struct cgroup_labels *labels, const struct cpu_scope *scope,
                             uint64_t id, uint32_t tid, struct output *out)
{
    const char *known = id ? (const char *)map_get(&labels->by_id, id) : "";
    if (known)
        return known;
    if (labels->by_id.count >= CGROUPS_KEPT)
        cgroup_labels_free(labels);

    char name[CGROUP_PATH_MAX], text[CGROUP_LABELS_MAX] = "";
    if (cpu_scope_name_cgroup(scope, id, (pid_t)tid, name))
        cgroup_labels_write(name, text);
    known = output_allocated(out, (void *)intern(&labels->texts, text));
    if (known)
        output_failed(out, map_put(&labels->by_id, id, (uintptr_t)known));
    return known ?: "";
}

void cgroup_labels_free(struct cgroup_labels *labels)
{
    map_free(&labels->by_id);
    intern_free(&labels->texts);
    *labels = (struct cgroup_labels){0};
}
