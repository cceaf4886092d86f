/* A firmware in C: one module, a main loop, and a link to Linux. */
#include "board.h"
#include "modreg_firmware.h"

/* Modules, functions, bytes of arena, objects, listeners. */
MODREG_STORAGE(storage, 2, 8, 4096, 0, 4);
static char link_memory[MODREG_LINK_SIZE(512)];

static size_t receive(void *data, uint8_t *bytes, size_t size) {
    (void)data;
    return board_read(bytes, size);
}

static size_t send(void *data, const uint8_t *bytes, size_t size) {
    (void)data;
    return board_write(bytes, size);
}

int main(void) {
    static const modreg_port port = {receive, send, NULL};
    board_start();
    modreg *registry = MODREG_CREATE(storage);
    if (!registry) board_fail("the storage is too small");
    if (modreg_set_clock(registry, board_now, NULL) != MODREG_OK ||
        modreg_link(registry, link_memory, sizeof link_memory, &port) != MODREG_OK ||
        modreg_add_builtins(registry) != MODREG_OK || modreg_start_all(registry) != MODREG_OK)
        board_fail(modreg_error(registry));

    for (;;) {
        modreg_dispatch(registry);
        /* An interrupt that comes after the check still ends the sleep. */
        __asm__ volatile("cpsid i" ::: "memory");
        if (modreg_timeout(registry) != 0 && !board_has_input()) __asm__ volatile("wfi");
        __asm__ volatile("cpsie i" ::: "memory");
    }
}
