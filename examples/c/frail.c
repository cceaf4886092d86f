/* An add-on that dies on request, for trying isolation and quarantine. */
#include "modreg.h"
#include <signal.h>

MODREG_HANDLER(crash) { return raise(SIGSEGV); }

MODREG_HANDLER(add) {
    return modreg_return(context, result, modreg_long((int64_t)((uint64_t)args[0].as.integer + (uint64_t)args[1].as.integer)));
}

#define FRAIL(X)                                                                                       \
    X(FUNCTION, crash, crash, "()", "Ends its process with SIGSEGV.")                                  \
    X(FUNCTION, add, add, "(a:l, b:l) -> l", "Adds two integers.")

MODREG_MODULE(frail, "1.0.0", "Dies on request.", FRAIL);
