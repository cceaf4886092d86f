/* A host in C: `host PATH/counter.so`. Link greet.c into it, and greet is a built-in. */
#include "modreg_host.h"

#include <inttypes.h>
#include <stdio.h>

MODREG_STORAGE(storage, 10, 160, 32768, 16, 16);

static int32_t run(modreg *registry, const char *addon) {
    int32_t status;
    if ((status = modreg_add_builtins(registry)) || (status = modreg_load(registry, addon))) return status;

    char buffer[64];
    modreg_value name = modreg_text("C");
    modreg_result result = modreg_result_in(buffer, sizeof buffer);
    if ((status = modreg_call(registry, "greet.hello", &name, 1, &result))) return status;
    printf("%.*s\n", (int)result.value.length, result.value.as.text);

    modreg_bound add;
    modreg_value terms[2] = {modreg_long(2), modreg_long(40)};
    if ((status = modreg_bind(registry, "counter.add", "ll", 'l', &add))) return status;
    if ((status = modreg_invoke(&add, terms, &result))) return status;
    printf("%" PRId64 "\n", result.value.as.integer);
    return MODREG_OK;
}

int main(int argc, char **argv) {
    modreg *registry = MODREG_CREATE(storage);
    if (registry == NULL || argc != 2) return 2;
    int32_t status = run(registry, argv[1]);
    if (status != MODREG_OK) fprintf(stderr, "%s\n", modreg_error(registry));
    modreg_destroy(registry);
    return status != MODREG_OK;
}
