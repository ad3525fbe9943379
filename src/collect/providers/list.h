/* The frame providers that ownperf has. collect/provider.h says what a provider is. */
#pragma once

#include "collect/provider.h"

/* Give a new collector each of them. Returns 0 or -ENOMEM. */
int providers_add_all(struct collector *collector);
