/* The reads as ordinary functions, for other languages and for function pointers. */
#define OWNPERF_READ
#include <ownperf/counters.h>
