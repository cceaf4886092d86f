/* An add-on that opens a file again and again. */
#include "modreg.h"
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* Gives how many of the opens succeeded. */
MODREG_HANDLER(repeat) {
    char path[1024];
    int64_t opened = 0;
    snprintf(path, sizeof path, "%.*s", (int)args[0].length, args[0].as.text);
    for (int64_t left = args[1].as.integer; left > 0; left--) opened += close(open(path, O_RDONLY)) == 0;
    return modreg_return(context, result, modreg_long(opened));
}

#define OPENER(X) X(FUNCTION, repeat, repeat, "(path:s, count:l) -> l", "")
MODREG_MODULE(opener, "1.0.0", "", OPENER);
