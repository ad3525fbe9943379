/* A profile's programs. A program is all processes of one name, such as every cc1 of a build. */
#pragma once

#include "analysis/measures.h"

struct ownperf_profile;

struct profile_program {
    const char *name;
    uint32_t processes; /* that the filters keep */
    struct amount kept;
};

struct programs {
    VEC(struct profile_program) all; /* heaviest first */
    /* Whether reports and exports give each its own branch. A shell or `env` that only starts the
     * program does not count: it has a sample now and then, and the form of the output must not
     * depend on such chance. */
    bool are_several;
};

/* After profile_select(). */
int programs_add_up(struct ownperf_profile *profile);
