/* Whole names for C++ functions that DWARF knows by their last part alone. GCC gives no symbol to
 * lambdas and others of internal linkage, so that every lambda would be just `operator()`. */
#pragma once

#include <elfutils/libdw.h>

#include "base/intern.h"

struct lambda {
    uint32_t number; /* among those of its scope, from 1; or 0 if the function is no lambda */
    Dwarf_Die type;  /* its class, which alone tells where it is written */
};

/* A zeroed one is empty. */
struct nesting {
    struct intern names;
    struct map name_by_die, lambda_by_die;
    VEC(struct lambda) lambdas;
};

/* Put the function's namespaces, classes and enclosing functions before *name, its own. The result
 * lives as long as `nesting`. */
int nesting_qualify(struct nesting *nesting, Dwarf_Die function, const char **name);

int nesting_lambda(struct nesting *nesting, Dwarf_Die function, struct lambda *lambda);

void nesting_free(struct nesting *nesting);
