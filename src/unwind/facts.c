#include "unwind/facts.h"

static bool identify(struct code_facts *facts, uint64_t address, struct code_key *key)
{
    return facts->explorer.source->identify(facts->explorer.source, address, key);
}

enum code_kind facts_code_kind(struct code_facts *facts, uint64_t address)
{
    struct code_key key;
    if (!identify(facts, address, &key))
        return CODE_NONE;
    return key.epoch ? CODE_IN_MEMORY : CODE_IN_FILE;
}

size_t facts_read(struct code_facts *facts, uint64_t address, uint8_t *out, size_t size)
{
    return facts->explorer.source->read(facts->explorer.source, address, out, size);
}

/* `key` is that of the call's last byte. */
static struct call_site call_at(struct code_facts *facts, uint64_t return_address,
                                struct code_key key)
{
    struct call_fact *fact = &facts->calls[code_key_slot(key, CALL_SLOTS)];
    if (code_keys_equal(fact->key, key))
        return fact->call;

    /* A call may be among the first instructions of its mapping. */
    uint8_t code[CALL_BYTES] = {0}, *end = code + sizeof code;
    size_t size = sizeof code;
    while (size && facts_read(facts, return_address - size, end - size, size) < size)
        size--;
    if (!size)
        return (struct call_site){.kind = CALL_UNREADABLE};
    *fact = (struct call_fact){key, instructions_call(code)};
    return fact->call;
}

struct call_site facts_call(struct code_facts *facts, uint64_t return_address)
{
    struct code_key key;
    if (!identify(facts, return_address - 1, &key))
        return (struct call_site){.kind = CALL_NONE};
    return call_at(facts, return_address, key);
}

/* FNV-1a, without the symbol's version. */
static uint32_t hash_name(const char *name)
{
    uint32_t hash = *name ? 2166136261U : 0;
    for (; *name && *name != '@'; name++)
        hash = (hash ^ (uint8_t)*name) * 16777619U;
    return hash;
}

static struct function_fact function_at(struct code_facts *facts, uint64_t address)
{
    struct code_key key;
    if (!identify(facts, address, &key))
        return (struct function_fact){0};
    struct function_fact *fact = &facts->functions[code_key_slot(key, FUNCTION_SLOTS)];
    if (!code_keys_equal(fact->key, key)) {
        struct code_source *source = facts->explorer.source;
        struct code_function function = source->describe(source, address);
        *fact =
            (struct function_fact){key, (int32_t)(address - function.start),
                                   hash_name(function.name), function.start != 0, function.is_stub};
    }
    return *fact;
}

uint64_t facts_function(struct code_facts *facts, uint64_t address)
{
    struct function_fact function = function_at(facts, address);
    return function.has_start ? address - function.offset : 0;
}

bool facts_enters(struct code_facts *facts, uint64_t target, uint64_t address)
{
    struct function_fact function = function_at(facts, address);
    struct function_fact called = function_at(facts, target);
    if (called.is_stub && called.name == function.name)
        return true;
    return function.has_start && called.has_start &&
           target - called.offset == address - function.offset;
}

/* NULL if there is no code to call. */
static const struct extent *extent_of(struct code_facts *facts, uint64_t entry)
{
    struct code_key key;
    if (!identify(facts, entry, &key))
        return NULL;
    struct extent_fact *fact = &facts->extents[code_key_slot(key, EXTENT_SLOTS)];
    if (!code_keys_equal(fact->key, key))
        *fact = (struct extent_fact){key, derive_extent(&facts->explorer, entry)};
    return &fact->extent;
}

static enum link link_of_call(struct code_facts *facts, struct call_site call,
                              uint64_t return_address, uint64_t callee)
{
    if (call.kind != CALL_DIRECT)
        return call.kind == CALL_NONE ? LINK_NO_CALL : LINK_POSSIBLE;

    uint64_t target = return_address + call.reach;
    if (facts_enters(facts, target, callee))
        return LINK_DIRECT;
    const struct extent *extent = extent_of(facts, target);
    if (!extent)
        return LINK_NO_CALL;
    if (extent_holds(extent, (int64_t)(callee - target)))
        return LINK_DIRECT;
    return extent->is_open ? LINK_POSSIBLE : LINK_OTHER_CALL;
}

enum link facts_link(struct code_facts *facts, uint64_t return_address, uint64_t callee)
{
    struct code_key key;
    if (!identify(facts, return_address - 1, &key))
        return LINK_NO_CALL;
    if (key.epoch)
        return LINK_POSSIBLE;
    return link_of_call(facts, call_at(facts, return_address, key), return_address, callee);
}

bool facts_calls_elsewhere(struct code_facts *facts, uint64_t return_address, uint64_t callee)
{
    const struct call_site call = facts_call(facts, return_address);
    if (call.kind != CALL_DIRECT)
        return call.kind == CALL_NONE;
    /* A JIT patches its jumps, so only a file's code says for good where it leads. */
    return facts_code_kind(facts, return_address + call.reach) == CODE_IN_FILE &&
           link_of_call(facts, call, return_address, callee) == LINK_OTHER_CALL;
}

struct derived_rule facts_rule(struct code_facts *facts, uint64_t pc, bool interrupted)
{
    /* No instruction starts inside a call, so the two kinds of frame never share a key. */
    const uint64_t address = pc - !interrupted;
    struct code_key key;
    if (!identify(facts, address, &key))
        return (struct derived_rule){DERIVED_NOTHING};
    struct rule_fact *fact = &facts->rules[code_key_slot(key, RULE_SLOTS)];
    if (!code_keys_equal(fact->key, key)) {
        uint64_t function = facts_function(facts, address);
        *fact = (struct rule_fact){key, derive_rule(&facts->explorer, pc, interrupted, function)};
    }
    return fact->rule;
}
