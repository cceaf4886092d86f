/* A module that depends on another, and calls it. */
#include "modreg.h"

typedef struct {
    uint64_t bump;
} tally_state;

#define TALLY(X)                                                                                       \
    X(FLAGS, MODREG_THREADS | MODREG_UNMAPPABLE)                                                       \
    X(REQUIRES, "counter >=1.0, <2")                                                                   \
    X(SHARED, tally_state)                                                                             \
    X(HOOK, startup, start)                                                                            \
    X(FUNCTION, twice, twice, "() -> l", "Bumps the counter twice, and gives the count.")

/* A reload of counter restarts its dependents, so the token is never stale. */
MODREG_HANDLER(start) {
    static const char name[] = "counter.bump";
    return context->host->bind(context, name, sizeof name - 1, &((tally_state *)context->shared)->bump);
}

MODREG_HANDLER(twice) {
    uint64_t bump = ((const tally_state *)context->shared)->bump;
    modreg_result count_now = modreg_result_in(NULL, 0);
    int32_t status = context->host->call_bound(context, bump, NULL, 0, &count_now);
    if (status == MODREG_OK) status = context->host->call_bound(context, bump, NULL, 0, &count_now);
    return status != MODREG_OK ? status : modreg_return(context, result, count_now.value);
}

MODREG_MODULE(tally, "1.0.0", "Counts in twos.", TALLY);
