/* A module like any other, which an interrupt wakes. */
#include "board.h"
#include "modreg.h"

typedef struct {
    modreg_wake wake;
    int64_t flashes;
} lamp;

#define LAMP(X)                                                                                        \
    X(SHARED, lamp)                                                                                    \
    X(HOOK, startup, start)                                                                            \
    X(HOOK, shutdown, stop)                                                                            \
    X(SETTING, level, "int(0, 100)", "runtime", "50", "How bright it is when it is on.")               \
    X(FUNCTION, flash, flash, "(millis:l) -> l", "Lights it for a while, and gives its level.")        \
    X(FUNCTION, flashes, flashes, "() -> l", "How many flashes have ended.")
MODREG_SETTINGS(lamp_settings, LAMP);

/* This runs in the timer's interrupt. */
static void on_alarm(void *data) { modreg_ring((const modreg_wake *)data); }

MODREG_LISTENER(went_out) {
    lamp *own = (lamp *)context->shared;
    board_light(false);
    modreg_log(context, MODREG_LOG_INFO, "off");
    return modreg_publish(context, "lamp.off", modreg_long(++own->flashes));
}

MODREG_HANDLER(start) {
    lamp *own = (lamp *)context->shared;
    return modreg_waker(context, &own->wake, went_out, NULL, NULL);
}

MODREG_HANDLER(stop) {
    board_alarm(0, NULL, NULL);
    return MODREG_OK;
}

MODREG_HANDLER(flash) {
    int64_t millis = args[0].as.integer;
    if (millis < 1 || millis > 60000) return modreg_fail(context, MODREG_E_ARGUMENTS, "millis must be from 1 to 60000");
    board_light(true);
    board_alarm((uint32_t)millis, on_alarm, &((lamp *)context->shared)->wake);
    return modreg_return(context, result, ((const lamp_settings *)context->settings)->level);
}

MODREG_HANDLER(flashes) { return modreg_return(context, result, modreg_long(((lamp *)context->shared)->flashes)); }

MODREG_MODULE(lamp, "1.0.0", "A lamp with a timer.", LAMP);
