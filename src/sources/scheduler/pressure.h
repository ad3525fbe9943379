/* The kernel's count of the time in which tasks of this machine waited for a CPU. */
#pragma once

#include "collect/output.h"

/* Emits nothing where the kernel keeps none. */
void pressure_report(struct output *out);
