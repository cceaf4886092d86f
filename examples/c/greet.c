/* A first module in C. The same object file links into a program or into greet.so. */
#include "modreg.h"

#define GREET(X)                                                                                       \
    X(FLAGS, MODREG_THREADS | MODREG_UNMAPPABLE)                                                       \
    X(SETTING, word, "text", "runtime", "Hello", "The word of greeting.")                              \
    X(FUNCTION, hello, hello, "(name:s) -> s", "Greets someone.")

MODREG_SETTINGS(greet_settings, GREET);

MODREG_HANDLER(hello) {
    const greet_settings *settings = (const greet_settings *)context->settings;
    modreg_append(result, settings->word.as.text, settings->word.length);
    modreg_append(result, ", ", 2);
    modreg_append(result, args[0].as.text, args[0].length);
    modreg_append(result, "!", 1);
    return MODREG_OK;
}

MODREG_MODULE(greet, "1.0.0", "Says hello.", GREET);
