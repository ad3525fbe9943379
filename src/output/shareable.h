/* Exports are made to be passed on, and a program's arguments may hold passwords. So the formats
 * are written from a view of the profile in which each command line is only the program's name. */
#pragma once

#include "analysis/profile.h"

/* Fill in a view, which is to be read only and lives no longer than the profile. It has the
 * arguments if the profile was loaded with OWNPERF_LOAD_EXPORT_ARGUMENTS. Release it even if this
 * fails. */
int shareable_view(const struct ownperf_profile *profile, struct ownperf_profile *view);
void shareable_release(struct ownperf_profile *view);
