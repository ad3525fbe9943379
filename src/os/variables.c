#include "os/variables.h"

#include <ctype.h>
#include <string.h>

#include "base/error.h"
#include "base/scope.h"

bool variable_word(const char *variable, char *word, size_t size)
{
    const char *text = secure_getenv(variable);
    if (!text || !text[strspn(text, " \t\r\n")])
        return false;
    text += strspn(text, " \t\r\n");
    size_t length = strlen(text);
    while (isspace((unsigned char)text[length - 1]))
        length--;
    snprintf(word, size, "%.*s", (int)length, text);
    return true;
}

int variable_bytes(const char *variable, uint64_t *bytes)
{
    static const char scales[] = "KMG";
    char word[32], *unit;
    if (!variable_word(variable, word, sizeof word))
        return 0;
    double number = strtod(word, &unit);
    unit += strspn(unit, " ");
    const char *scale = *unit ? strchr(scales, toupper((unsigned char)*unit)) : NULL;
    if (scale) {
        number *= (double)(1 << 10 * (scale - scales + 1));
        unit += 1 + (tolower((unsigned char)unit[1]) == 'i');
    }
    if (!(number >= 1 && number < 1e18) || (*unit && strcasecmp(unit, "B") != 0))
        return fail(EINVAL, "%s takes a size such as 512K or 16M, not \"%s\"", variable, word);
    *bytes = (uint64_t)number;
    return 0;
}
