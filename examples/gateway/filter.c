/* Adds up the meter's readings in its data folder. The unit is that of its data version. */
#include "gateway.h"
#include "modreg.h"
#include <stdio.h>
#include <unistd.h>

typedef struct {
    long total;
} filter_state;

#define FILTER(X)                                                                                      \
    X(REQUIRES, "meter" SAME_RELEASE)                                                                  \
    X(DATA_VERSION, VERSION)                                                                           \
    X(SHARED, filter_state)                                                                            \
    X(HOOK, startup, start)                                                                            \
    X(SETTING, channel, "int(1, 2)", "", "1", "The channel to add up.")                                \
    X(FUNCTION, sample, sample, "()", "Takes one reading.")                                            \
    X(FUNCTION, total, total, "() -> l", "The sum of all readings, in " UNIT ".")

/* Replaces the file whole, so that a power cut leaves the old sum or the new. */
static int32_t store(modreg_context *context, long sum) {
    char draft[1024], path[1024];
    int32_t status = modreg_data_path(context, "total.new", draft, sizeof draft);
    if (status == MODREG_OK) status = modreg_data_path(context, "total", path, sizeof path);
    if (status != MODREG_OK) return status;
    FILE *file = fopen(draft, "we");
    int is_written = file && fprintf(file, "%ld\n", sum) > 0 && !fflush(file) && !fsync(fileno(file));
    if (file) fclose(file);
    if (!is_written || rename(draft, path)) return modreg_fail(context, 1, "the total cannot be stored");
    ((filter_state *)context->shared)->total = sum;
    return MODREG_OK;
}

MODREG_HANDLER(start) {
    long *sum = &((filter_state *)context->shared)->total;
    char path[1024];
    int32_t status = modreg_data_path(context, "total", path, sizeof path);
    FILE *file = status == MODREG_OK ? fopen(path, "re") : NULL;
    if (!file) return status;
    int found = fscanf(file, "%ld", sum);
    fclose(file);
    if (found != 1) return modreg_fail(context, 1, "the total is damaged");
    int64_t version = modreg_found_data_version(context);
    if (version == VERSION) return MODREG_OK;
    return store(context, version == 1 ? *sum * 1000 : *sum / 1000);
}

MODREG_HANDLER(sample) {
    modreg_result reading = modreg_result_in(NULL, 0);
    int32_t status = modreg_call_function(context, "meter.read", &context->settings[0], 1, &reading);
    if (status != MODREG_OK) return status;
    return store(context, ((filter_state *)context->shared)->total + (long)reading.value.as.integer);
}

MODREG_HANDLER(total) { return modreg_return(context, result, modreg_long(((filter_state *)context->shared)->total)); }

MODREG_MODULE(filter, RELEASE, "Adds up readings.", FILTER);
