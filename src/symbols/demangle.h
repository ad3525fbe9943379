/* Turning the symbols of C++ and Rust back into names. Each function returns a malloc'ed string, or
 * NULL when out of memory. */
#pragma once

/* The name to show: without parameters, hashes or a symbol version. A region that the compiler has
 * made a function of its own, as for OpenMP, keeps its suffix. */
char *demangle(const char *symbol);

/* A C++ function's parameters and what follows them, as in "(int) const". "" for other symbols. */
char *demangle_parameters(const char *symbol);

/* What a compiler has added to a mangled name only to make it unique: the hash of a Rust function,
 * or the number that a static function gets in link-time optimisation. May be "". */
char *demangle_unique_part(const char *symbol);
