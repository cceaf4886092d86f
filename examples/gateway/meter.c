/* Reads two channels through a private library, with the gains in a file that is shipped beside it. */
#include "gateway.h"
#include "modreg.h"
#include <stdio.h>

long sdk_sample(long gain);

enum { CHANNELS = 2 };

typedef struct {
    long gains[CHANNELS];
} meter_state;

#define METER(X)                                                                                       \
    X(SHARED, meter_state)                                                                             \
    X(HOOK, startup, start)                                                                            \
    X(HOOK, health, check)                                                                             \
    X(FUNCTION, read, read_channel, "(channel: l) -> l", "The energy since the last reading, in " UNIT ".")

MODREG_HANDLER(start) {
    long *gains = ((meter_state *)context->shared)->gains;
    char path[1024];
    int32_t status = modreg_shipped_path(context, "calibration", path, sizeof path);
    if (status != MODREG_OK) return status;
    FILE *file = fopen(path, "re");
    int found = file ? fscanf(file, "%ld %ld", &gains[0], &gains[1]) : 0;
    if (file) fclose(file);
    return found == CHANNELS ? MODREG_OK : modreg_fail(context, 1, "its calibration is missing");
}

MODREG_HANDLER(check) {
    const long *gains = ((const meter_state *)context->shared)->gains;
    return sdk_sample(gains[0]) > 0 ? MODREG_OK : modreg_fail(context, 1, "the meter runs backwards");
}

MODREG_HANDLER(read_channel) {
    const long *gains = ((const meter_state *)context->shared)->gains;
    int64_t channel = args[0].as.integer;
    if (channel < 1 || channel > CHANNELS) return modreg_fail(context, 1, "no such channel");
    return modreg_return(context, result, modreg_long(sdk_sample(gains[channel - 1])));
}

MODREG_MODULE(meter, RELEASE, "Reads an energy meter.", METER);
