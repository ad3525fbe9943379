#include "unwind/decode.h"

const bool decode_is_built = false;

struct instruction decode(const uint8_t *code, size_t size)
{
    (void)code, (void)size;
    return (struct instruction){.flow = FLOW_STOP};
}
