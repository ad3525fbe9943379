/* Describing a loaded library to the collector. Nothing here allocates. */
#pragma once

#include <link.h>

#include "agent/channel/protocol.h"

static inline bool library_is_code(const ElfW(Phdr) * segment)
{
    return segment->p_type == PT_LOAD && segment->p_flags & PF_X;
}

/* Where the segment is, in whole pages, as /proc shows it. */
void library_locate(const struct dl_phdr_info *info, const ElfW(Phdr) * segment,
                    struct code_range *range);

/* Add the build ID and the path. The path is left empty if it is too long, and the collector then
 * asks /proc. */
void library_identify(const struct dl_phdr_info *info, struct code_range *range);

/* Write a RECORD_MAP or RECORD_UNMAP. False if the ring is too full. Signals: safe. */
bool library_announce(const struct ring *ring, enum record_type type,
                      const struct code_range *range, uint64_t time);
