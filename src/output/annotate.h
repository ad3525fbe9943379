/* Annotations (analysis/annotation.h) for the page. Those for a terminal are in the public API. */
#pragma once

#include "analysis/profile.h"
#include "output/json_writer.h"

/* Put the member "code", which viewer/code.js describes, for the hottest functions. */
int html_put_code(struct json_writer *j, const struct ownperf_profile *profile);
