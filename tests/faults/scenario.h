/* A scenario uses the API, and frees all that it got whatever fails. */
#pragma once

#include <ownperf/ownperf.h>

#include "base/scope.h"
#include "support/check.h"

/* Whether a call succeeded. If not, its code and message are printed. */
#define TRY(call) scenario_tried((scenario_clear_error(), (call)), #call)
void scenario_clear_error(void);
bool scenario_tried(int result, const char *call);

/* Prints a loss or a change of plan that the library has told of. */
void scenario_notice(void *context, const char *text);

/* Whether either of those has happened. */
bool scenario_was_told(void);

/* Whether this is the run that `make test` makes. */
bool scenario_is_short(void);

/* Each takes the words after its name. What these print never varies. */
void run_load(char **words), run_report(char **words), run_export(char **words);
void run_diff(char **words), run_repair(char **words), run_decode(char **words);
void run_list(char **words), run_doctor(char **words);

/* These check their own results. */
void run_counters(char **words), run_stat(char **words), run_shared(char **words);
void run_self(char **words), run_profile(char **words), run_continuous(char **words);
void run_spawn(char **words), run_attach(char **words);

static inline void free_profile(struct ownperf_profile **profile)
{
    ownperf_profile_free(*profile);
}
#define scoped_profile scoped(free_profile) struct ownperf_profile
