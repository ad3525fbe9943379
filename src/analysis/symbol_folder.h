/* Matching the files under a user's directory to a profile's modules, by build ID. */
#pragma once

#include "analysis/profile.h"

/* Sets paths[module] for each module that has a file there, to a string of the profile's. */
int symbol_folder_match(struct ownperf_profile *profile, const char *folder, const char **paths);
