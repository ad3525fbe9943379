/* Settings from the environment, as users type them. A setuid program sees none. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The value without the space around it. False if it is unset or blank. */
bool variable_word(const char *variable, char *word, size_t size);

/* A size such as 512K. Leaves *bytes alone if it is unset or blank. */
int variable_bytes(const char *variable, uint64_t *bytes);
