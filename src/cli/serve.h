/* What `serve` adds to `record`, whose options and launcher it shares. */
#pragma once

#include "cli.h"
#include "listen.h"

/* A zeroed one is ready. */
struct service {
    struct listener listener;
    char counters[CLI_LIST_MAX];
    bool traces_by_default; /* nobody asked for it */
    bool wall, quiet;
    struct ownperf_recording *recording;
    _Atomic int profiles; /* being taken */
};

bool serve_has_option(int option);

/* Returns false after a message, as do the others. */
bool serve_take_option(struct service *service, int option,
                       struct ownperf_recording_options *options);

/* Fill in serve's defaults, and bind the address. */
bool serve_prepare(struct service *service, const char *directory,
                   struct ownperf_recording_options *options);

/* As ownperf_recording_attach_to(), but does without tracepoints that were not asked for. */
int serve_attach(const struct service *service, const char *directory,
                 const struct ownperf_target *target,
                 const struct ownperf_recording_options *options,
                 struct ownperf_recording **recording);

/* Answer requests until the recording ends or a signal asks us to stop. */
bool serve_until_end(struct service *service, struct ownperf_recording *recording);
