/* Words the filter's total for a server. */
#include "gateway.h"
#include "modreg.h"
#include <stdio.h>

#define UPLINK(X)                                                                                      \
    X(REQUIRES, "filter" SAME_RELEASE)                                                                 \
    X(FUNCTION, report, report, "() -> s", "The total, with its unit.")

MODREG_HANDLER(report) {
    modreg_result total = modreg_result_in(NULL, 0);
    int32_t status = modreg_call_function(context, "filter.total", NULL, 0, &total);
    if (status != MODREG_OK) return status;
    char text[32];
    snprintf(text, sizeof text, "%lld " UNIT, (long long)total.value.as.integer);
    return modreg_return(context, result, modreg_text(text));
}

MODREG_MODULE(uplink, RELEASE, "Reports the total.", UPLINK);
