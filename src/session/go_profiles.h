/* The profiles that Go's /debug/pprof gives of the heap and of locks. They count from the start, so
 * a subscriber keeps sums by stack for as long as the recording lasts. */
#pragma once

struct ownperf_recording;

/* Have the recording keep them, if its options call for any. Call it before the sources start. */
int go_profiles_start(struct ownperf_recording *recording);

/* Once the recording's subscribers have left. */
void go_profiles_free(struct ownperf_recording *recording);
