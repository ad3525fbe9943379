/* Capturing Intel PT: a buffer for each thread that the budget has room for. After
 * pt_capture_open(), a failure goes to the output and ends the recording. */
#pragma once

#include <ownperf/recording.h>

#include "collect/output.h"
#include "recording/pt_files.h"

struct pt_capture;

/* `shared_descriptors`: the traced program is this process, so it must be left most of them. */
int pt_capture_open(const struct ownperf_recording_options *options, const struct pt_store *store,
                    bool shared_descriptors, struct pt_capture **capture);

/* Readable when a buffer wants draining. */
int pt_capture_fd(const struct pt_capture *capture);

/* `threads` is how many are alive. The first call also saves the kernel's code. */
void pt_capture_add(struct pt_capture *capture, struct output *out, uint32_t pid, uint32_t tid,
                    size_t threads);
void pt_capture_remove(struct pt_capture *capture, struct output *out, uint32_t tid);

void pt_capture_drain(struct pt_capture *capture, struct output *out);
void pt_capture_stop(struct pt_capture *capture, struct output *out);
void pt_capture_close(struct pt_capture *capture);
