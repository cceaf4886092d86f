/* A function that finishes later. examples/nap is the same in Rust. */
#include "modreg.h"

/* The host keeps one of these for each pending call. */
typedef struct {
    modreg_reply reply;
    uint64_t timer;
    int64_t millis;
} pending;

MODREG_LISTENER(elapsed) {
    const pending *call = (const pending *)event->data;
    return modreg_finish(context, &call->reply, modreg_long(call->millis));
}

MODREG_LISTENER(cancelled) {
    modreg_cancel(context, ((const pending *)event->data)->timer);
    return MODREG_OK;
}

MODREG_HANDLER(begin) {
    int64_t millis = args[0].as.integer;
    if (millis < 0 || millis > UINT32_MAX)
        return modreg_fail(context, MODREG_E_ARGUMENTS, "millis must be from 0 to 4294967295");

    modreg_reply reply;
    int32_t status = modreg_defer(context, sizeof(pending), cancelled, &reply);
    if (status != MODREG_OK) return status;

    pending *call = (pending *)reply.state;
    call->reply = reply;
    call->millis = millis;
    return modreg_timer(context, (uint64_t)millis * 1000, 0, elapsed, call, &call->timer);
}

#define DELAY(X)                                                                                       \
    X(FLAGS, MODREG_UNMAPPABLE)                                                                        \
    X(DEFERRED, wait, begin, "(millis:l) -> l", "Gives millis after that long.")

MODREG_MODULE(delay, "1.0.0", "Answers later, and holds nobody up.", DELAY);
