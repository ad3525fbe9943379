#include "events/schema.h"

/* clang-format off */
// NOLINTBEGIN(bugprone-macro-parentheses): these make initializers
#define AT(field) offsetof(struct event, field)
#define THE(what, field) {NUMBERED_##what, AT(field)}
#define DESCRIBE_FIELD(member, TYPE, field) {FIELD_##TYPE, AT(member.field), #field},

const struct event_class event_classes[EVENT_KINDS] = {
#define FORM(number, constant, name, member, implied, ...)  \
    [constant] = {name, {WITHOUT_PARENTHESES implied},      \
                  {EACH_FIELD(DESCRIBE_FIELD, member, ##__VA_ARGS__) {0}}},
#define KIND(number, constant, name, member, role, ...) \
    FORM(number, constant, name, member, (constant), ##__VA_ARGS__)
#define KIND_SHARING KIND
#include "events/kinds.h"
};

const struct event_role event_roles[EVENT_KINDS] = {
#define KIND(number, constant, name, member, role, ...) [constant] = {WITHOUT_PARENTHESES role},
#define KIND_SHARING KIND
#define FORM(...)
#include "events/kinds.h"
};
// NOLINTEND(bugprone-macro-parentheses)
/* clang-format on */

const struct event_measure off_cpu_measure = {MEASURE_OFF_CPU, "off_cpu", UNIT_NANOSECONDS};

static const uint32_t wall_parts[] = {MEASURE_SAMPLED, MEASURE_OFF_CPU};
const struct event_measure wall_measure = {MEASURE_WALL, "wall", UNIT_NANOSECONDS,
                                           .parts = {2, wall_parts}, .is_default = true};

enum event_topic loss_topic(enum loss_kind what)
{
    switch (what) {
    case LOSS_OF_SYSCALLS:
        return TOPIC_SYSCALLS;
    case LOSS_OF_TRACED:
    case LOSS_BY_OVERWRITING:
        return TOPIC_TRACING;
    case LOSS_OF_PT:
        return TOPIC_PT;
    default:
        return TOPIC_GENERAL;
    }
}
