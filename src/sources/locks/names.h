/* What a lock is called. */
#pragma once

#include "collect/collector.h"

enum {
    LOCK_NAME_MAX = 200
};

/* The variable that holds the lock, as in "table_lock" or "shards+0x30". Failing that, the place
 * that initialized it, as in "made in open_table+0x2c", from that call's return address. Failing
 * that too, its address. Returns false if the lock belongs to one of ownperf's libraries. */
bool lock_name(struct collector *c, struct process *process, uint64_t address, uint64_t made_at,
               char name[LOCK_NAME_MAX]);
