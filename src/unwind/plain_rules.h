/* A shortcut to the rule at one address, for the plain rules that compilers write into .eh_frame.
 *
 * libdw files each function that it is asked about in a tree, and works out where every register
 * is. On first sight of a large program, that is a good part of the collector's time and memory.
 * This follows only the caller's SP, FP and return address, and allocates nothing. It leaves all
 * that is unusual to libdw, and otherwise gives the same answer. */
#pragma once

#include <libelf.h>

#include "unwind/state.h"

/* The section's bytes, and the address of the first. A zeroed one is empty. */
struct eh_frame {
    Elf_Data *data;
    uint64_t address;
};

/* `entry` is the address of a function's entry in the section, its FDE. False if that does not
 * cover `address`, or is not plain. */
bool plain_rule(const struct eh_frame *section, uint64_t entry, uint64_t address,
                struct rule *rule);
