/* Asking the kernel which of its functions holds an address.
 *
 * The kernel takes 50 to 100 ms to write /proc/kallsyms, and a recording needs a few hundred of its
 * 100,000 lines. But printk's format %pS names one address, and a BPF program may use that format.
 * Ours is attached to nothing, and runs only when we ask. It needs Linux 5.13, and root or else
 * CAP_BPF and CAP_PERFMON. */
#pragma once

#include "symbols/symtab.h"

enum {
    KERNEL_ANSWER_SIZE = 640 /* for a name of 512 bytes, two numbers and a module's name */
};

/* A zeroed one is closed. */
struct kernel_query {
    bool is_open;
    int program, answer_map;
    char answer[KERNEL_ANSWER_SIZE];
};

/* False if the kernel or this user cannot. */
bool kernel_query_open(struct kernel_query *query);

/* False if no function holds the address. The name lasts until the next call. */
bool kernel_query_find(struct kernel_query *query, uint64_t address, struct symbol *symbol);

void kernel_query_close(struct kernel_query *query);
