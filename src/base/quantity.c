#include "base/quantity.h"

#include "base/arith.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

/* Returns what follows the number, or NULL if there is no number. */
static const char *quantity_number(const char *text, double *value)
{
    double scale = 1;
    bool fraction = false;
    unsigned digits = 0;

    *value = 0;
    for (; isdigit((unsigned char)*text) || (*text == '.' && !fraction); text++) {
        if (*text == '.') {
            fraction = true;
            continue;
        }
        *value = *value * 10 + (*text - '0');
        scale *= fraction ? 10 : 1;
        digits++;
    }
    *value /= scale;
    return digits && digits <= 20 ? text + strspn(text, " ") : NULL;
}

bool quantity_bytes(const char *text, double *bytes)
{
    static const char prefixes[] = "kmgt";
    const char *unit = quantity_number(text, bytes);

    if (!unit)
        return false;

    const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;

    if (prefix) {
        *bytes *= (double)(KIB << 10 * (prefix - prefixes));
        unit += tolower((unsigned char)unit[1]) == 'i' ? 2 : 1;
    }
    if (tolower((unsigned char)*unit) == 'b')
        unit++;
    return !*unit || !strcasecmp(unit, "/s");
}

bool quantity_seconds(const char *text, double *seconds)
{
    static const struct {
        const char *name;
        double scale;
    } units[] = {{"s", 1}, {"ms", 1e-3}, {"us", 1e-6}, {"ns", 1e-9}};
    const char *unit = quantity_number(text, seconds);

    for (size_t i = 0; unit && i < COUNT_OF(units); i++) {
        if (!strcasecmp(unit, units[i].name)) {
            *seconds *= units[i].scale;
            return true;
        }
    }
    return unit && !*unit && *seconds == 0;
}

char *quantity_field(char **rest, char separator)
{
    char *field = strsep(rest, (const char[]){separator, '\0'});

    if (!field)
        return NULL;
    while (isspace((unsigned char)*field))
        field++;
    for (size_t end = strlen(field); end && isspace((unsigned char)field[end - 1]); end--)
        field[end - 1] = '\0';
    return field;
}
