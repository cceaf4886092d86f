/* An add-on to update: build it with -DVERSION=1, 2 and so on, and with -DBROKEN for one that cannot start. */
#include "modreg.h"

#define TEXT_OF(number) #number
#define TEXT(number) TEXT_OF(number)

static int64_t brightness;

__attribute__((constructor)) static void set_up(void) { brightness = 10 * VERSION; }

MODREG_HANDLER(start) {
#ifdef BROKEN
    return modreg_fail(context, 1, "no bulb");
#else
    return MODREG_OK;
#endif
}

MODREG_HANDLER(level) { return modreg_return(context, result, modreg_long(brightness)); }

#define LAMP(X)                                                                                        \
    X(REQUIRES, "counter")                                                                             \
    X(HOOK, startup, start)                                                                            \
    X(FUNCTION, level, level, "() -> l", "How bright it is.")

MODREG_MODULE(lamp, TEXT(VERSION), "A lamp.", LAMP);
