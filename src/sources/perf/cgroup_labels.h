/* The labels that say where a sample was taken: its cgroup, and the systemd unit and the container
 * that the cgroup's name shows. */
#pragma once

#include "base/intern.h"
#include "collect/output.h"
#include "os/cpu_scope.h"

enum {
    CGROUP_LABELS_MAX = 2 * CGROUP_PATH_MAX + 128
};

/* A cache. A zeroed one is empty. */
struct cgroup_labels {
    struct map by_id;
    struct intern texts;
};

/* The labels of a cgroup of this name, in the form that EVENT_SAMPLE has. */
void cgroup_labels_write(const char *name, char text[CGROUP_LABELS_MAX]);

/* Those of the cgroup with this ID, in which `tid` has run. They last until the next call, and are
 * "" if the cgroup was removed before we could look. */
const char *cgroup_labels_of(struct cgroup_labels *labels, const struct cpu_scope *scope,
                             uint64_t id, uint32_t tid, struct output *out);

void cgroup_labels_free(struct cgroup_labels *labels);
