/* The list of all frame providers. */
#pragma once

struct collector;

/* Give a new collector each of them. Returns 0 or -ENOMEM. */
int providers_add_all(struct collector *collector);
