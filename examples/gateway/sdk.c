/* Stands for a vendor's library, which aborts when it is misused. */
#include "gateway.h"
#include <stdlib.h>

long sdk_sample(long gain) {
    if (gain == 0) abort();
    return 7 * PER_WH * gain;
}
