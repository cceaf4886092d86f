/* Takes a frame in the two ways that a module can. */
#include "modreg.h"

/* Reads one byte of each cache line, as the workload without modreg does. */
MODREG_HANDLER(sum) {
    int64_t total = 0;
    for (uint32_t at = 0; at < args[0].length; at += 64) total += (unsigned char)args[0].as.text[at];
    return modreg_return(context, result, modreg_long(total));
}

MODREG_HANDLER(has) { return modreg_return(context, result, modreg_long(count > 0 && modreg_fd_of(args[0]) >= 0)); }

#define FRAMES(X) X(FUNCTION, sum, sum, "(frame:s) -> l", "") X(FUNCTION, has, has, "(| frame:h) -> l", "")
MODREG_MODULE(frames, "1.0.0", "", FRAMES);
