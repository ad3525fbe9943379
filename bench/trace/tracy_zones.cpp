/* The part of tracy.c that needs C++: Tracy's zones are inline only there. */
#include <common/TracyProtocol.hpp>
#include <cstring>
#include <tracy/Tracy.hpp>

extern "C" void tracy_zones(int count)
{
    for (int i = 0; i < count; i++) {
        ZoneScopedN("zone");
        __asm__ volatile("" ::: "memory");
    }
}

/* What a viewer sends first. Returns its size. */
extern "C" size_t tracy_greeting(char *text)
{
    uint32_t version = tracy::ProtocolVersion;
    memcpy(text, tracy::HandshakeShibboleth, tracy::HandshakeShibbolethSize);
    memcpy(text + tracy::HandshakeShibbolethSize, &version, sizeof version);
    return tracy::HandshakeShibbolethSize + sizeof version;
}

extern "C" bool tracy_is_connected()
{
    return TracyIsConnected;
}
