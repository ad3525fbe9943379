#include "symbols/nesting.h"

#include <dwarf.h>
#include <string.h>

#include "base/error.h"
#include "base/scope.h"
#include "symbols/die.h"

enum {
    NESTING_MAX = 16,
    LANG_C_PLUS_PLUS_17 = 0x2a, /* newer than dwarf.h may be */
    LANG_C_PLUS_PLUS_20 = 0x2b,
};

/* A call refers to the function's definition, and that to the declaration within its scopes. */
static Dwarf_Die declaration_of(Dwarf_Die die)
{
    for (int i = 0; i < DIE_ORIGINS_MAX && die_to_origin(&die); i++)
        continue;
    return die;
}

/* An entry has no link to its parent, but lies after it and before the parent's next sibling.
 * Returns the number of those between the unit and the entry, outermost first. */
static int find_ancestors(Dwarf_Die *die, Dwarf_Die ancestors[NESTING_MAX])
{
    Dwarf_Die parent, child;
    Dwarf_Off wanted = dwarf_dieoffset(die);
    int count = 0;
    if (!dwarf_diecu(die, &parent, NULL, NULL))
        return 0;
    while (count < NESTING_MAX && dwarf_child(&parent, &child) == 0) {
        do
            parent = child;
        while (dwarf_siblingof(&parent, &child) == 0 && dwarf_dieoffset(&child) <= wanted);
        if (dwarf_dieoffset(&parent) == wanted)
            return count;
        ancestors[count++] = parent;
    }
    return 0;
}

/* NULL for what is no scope, such as a block. */
static const char *scope_name(Dwarf_Die *scope, const char *member)
{
    const char *name = dwarf_diename(scope);
    switch (dwarf_tag(scope)) {
    case DW_TAG_namespace:
        return name ?: "(anonymous namespace)";
    case DW_TAG_class_type:
    case DW_TAG_structure_type:
    case DW_TAG_union_type:
        if (name)
            return name;
        return strstr(member, "operator()") == member ? "{lambda}" : "{unnamed type}";
    case DW_TAG_subprogram:
        return name;
    default:
        return NULL;
    }
}

static int prepend_scopes(struct nesting *s, Dwarf_Die die, int depth, const char **name)
{
    Dwarf_Die ancestors[NESTING_MAX];
    for (int i = find_ancestors(&die, ancestors); i--;) {
        const char *scope = scope_name(&ancestors[i], *name);
        scoped_free char *longer = NULL;
        if (scope && asprintf(&longer, "%s::%s", scope, *name) < 0) {
            longer = NULL;
            return fail_memory();
        }
        if (longer && !(*name = intern(&s->names, longer)))
            return fail_memory();
        if (dwarf_tag(&ancestors[i]) == DW_TAG_subprogram && depth < NESTING_MAX)
            return prepend_scopes(s, declaration_of(ancestors[i]), depth + 1, name);
    }
    return 0;
}

static bool is_cpp(Dwarf_Die *die)
{
    Dwarf_Die unit;
    int language = dwarf_diecu(die, &unit, NULL, NULL) ? dwarf_srclang(&unit) : -1;
    return language == DW_LANG_C_plus_plus || language == DW_LANG_C_plus_plus_03 ||
           language == DW_LANG_C_plus_plus_11 || language == DW_LANG_C_plus_plus_14 ||
           language == LANG_C_PLUS_PLUS_17 || language == LANG_C_PLUS_PLUS_20;
}

int nesting_qualify(struct nesting *s, Dwarf_Die function, const char **name)
{
    Dwarf_Die declaration = declaration_of(function);
    uint64_t key = (uintptr_t)declaration.addr;
    const char *known = (const char *)map_get(&s->name_by_die, key);
    if (known) {
        *name = known;
        return 0;
    }
    /* The units that dwz makes of shared entries state no language. */
    int err =
        is_cpp(&declaration) || is_cpp(&function) ? prepend_scopes(s, declaration, 0, name) : 0;
    return err ?: map_put(&s->name_by_die, key, (uintptr_t)*name);
}

static bool is_unnamed_class(Dwarf_Die *die)
{
    int tag = dwarf_tag(die);
    return (tag == DW_TAG_structure_type || tag == DW_TAG_class_type) && !dwarf_diename(die);
}

/* A lambda is the operator() of a class without a name. */
static struct lambda find_lambda(Dwarf_Die *declaration)
{
    Dwarf_Die ancestors[NESTING_MAX], die;
    int count = find_ancestors(declaration, ancestors);
    if (!count || !is_unnamed_class(&ancestors[count - 1]))
        return (struct lambda){0};
    struct lambda lambda = {1, ancestors[count - 1]};
    if (count == 1)
        return lambda;
    for (int end = dwarf_child(&ancestors[count - 2], &die); !end && die.addr != lambda.type.addr;
         end = dwarf_siblingof(&die, &die))
        lambda.number += is_unnamed_class(&die);
    return lambda;
}

int nesting_lambda(struct nesting *s, Dwarf_Die function, struct lambda *lambda)
{
    Dwarf_Die declaration = declaration_of(function);
    uint64_t key = (uintptr_t)declaration.addr, known = map_get(&s->lambda_by_die, key);
    *lambda = known ? s->lambdas.at[known - 1] : find_lambda(&declaration);
    if (known)
        return 0;
    return vec_push(&s->lambdas, *lambda) ?: map_put(&s->lambda_by_die, key, s->lambdas.count);
}

void nesting_free(struct nesting *s)
{
    intern_free(&s->names);
    map_free(&s->name_by_die);
    map_free(&s->lambda_by_die);
    vec_free(&s->lambdas);
    *s = (struct nesting){0};
}
