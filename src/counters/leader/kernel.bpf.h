/* The few kernel types that the program uses. libbpf finds the fields' places when it loads it, so
 * one object serves every kernel and both architectures, and is built with no kernel header. */
#pragma once

typedef signed char __s8;
typedef unsigned char __u8;
typedef short __s16;
typedef unsigned short __u16, __be16;
typedef int __s32;
typedef unsigned __u32, __be32, __wsum;
typedef long long __s64;
typedef unsigned long long __u64;

enum {
    BPF_MAP_TYPE_HASH = 1,
    BPF_MAP_TYPE_ARRAY = 2,
    BPF_MAP_TYPE_PERF_EVENT_ARRAY = 4,
    BPF_MAP_TYPE_ARRAY_OF_MAPS = 12,
    BPF_F_MMAPABLE = 1 << 10
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned level;
    struct upid numbers[1];
};

struct rq {
    __u64 clock;
};

struct cfs_rq {
    struct rq *rq;
};

struct sched_entity {
    __u64 sum_exec_runtime;
    struct cfs_rq *cfs_rq;
};

struct sched_info {
    unsigned long long run_delay, last_queued;
};

struct kernfs_node {
    __u64 id;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
};

struct css_set {
    struct cgroup *dfl_cgrp;
};

struct file {
    void *private_data;
};

struct fdtable {
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct task_struct {
    int pid, tgid;
    unsigned long nvcsw, nivcsw;
    struct sched_entity se;
    struct sched_info sched_info;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    struct css_set *cgroups;
    struct files_struct *files;
};

typedef struct {
    __u64 opaque;
} local64_t;

struct hw_perf_event {
    int event_base_rdpmc;
    local64_t prev_count;
};

struct perf_event {
    struct hw_perf_event hw;
};

#pragma clang attribute pop
