/* Any bytes become a label's value that cannot end the label or the line. */
#include <unistr.h>

#include "output/metrics/exposition.h"
#include "support/check.h"

/* As Prometheus reads it. */
static void unescape(const char *text, char *out)
{
    for (; *text; text++) {
        CHECK(*text != '"' && (unsigned char)*text >= ' ');
        bool escaped = *text == '\\';
        if (escaped)
            CHECK(*++text && strchr("\\\"n", *text));
        *out++ = (char)(escaped && *text == 'n' ? '\n' : *text);
    }
    *out = '\0';
}

int main(void)
{
    static const char plain[] = "\"\\\n{}=,# <a";
    uint64_t seed = 8;
    for (int round = 0; round < 20000; round++) {
        char bytes[17] = "", back[64];
        bool is_plain = round % 2;
        for (size_t i = check_random(&seed) % sizeof bytes; i--;)
            bytes[i] = (char)(is_plain ? plain[check_random(&seed) % strlen(plain)]
                                       : 1 + (int)(check_random(&seed) % 255));
        char *escaped = exposition_escape(bytes);
        CHECK(escaped && !u8_check((const uint8_t *)escaped, strlen(escaped)));
        unescape(escaped, back);
        CHECK(!is_plain || !strcmp(back, bytes));
        free(escaped);
    }
    return 0;
}
