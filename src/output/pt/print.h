/* A decoded call as text, as JSON or as a timeline's events. */
#pragma once

#include "analysis/pt/decode.h"
#include "output/json_writer.h"

/* Text goes straight into j->text. `timeline_has_calls` leaves out the slice for the call itself.
 */
void pt_print_call(struct json_writer *j, const struct decode_plan *plan,
                   const struct decoded_call *call, bool timeline_has_calls);
