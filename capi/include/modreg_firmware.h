/* modreg: hosting modules in a firmware, from C. Link the libmodreg.a of your core, with --gc-sections.
 *
 * The library has no heap and calls no C library. Of modreg_host.h it has:
 *   - modreg_create, with MODREG_STORAGE and MODREG_CREATE. The registry lasts until the next reset.
 *   - modreg_error, _set_log, _observe, _add_builtins, _add, _configure, _start, _start_all, _stop, _try_stop,
 *     _is_winding_down, _retry, _set and _get
 *   - all of "Calls", "Objects" and "Looking". Start a deferred function: modreg_call cannot wait for one here.
 *   - modreg_timeout, _dispatch, _emit, _subscribe and _unsubscribe
 *
 * One task uses a registry, and nothing checks that. An interrupt or another task reaches a module through a wake
 * handle or a reply, as modreg.h says.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef MODREG_FIRMWARE_H
#define MODREG_FIRMWARE_H

#include "modreg_host.h"

#ifdef __cplusplus
extern "C" {
#endif

/* modreg_create leaves out objects, overrides, settings of the type double and spelling hints, and refuses a module
 * that needs them. This one has them all, and takes more flash. */
modreg *modreg_create_full(void *memory, size_t size, const modreg_capacities *capacities);
#define MODREG_CREATE_FULL(name) modreg_create_full(name, sizeof name, &name##_marked.capacities)

/* Gives modules timers, wakes and deferred calls. Call it once, before modreg_start, and for one registry.
 *
 * `now` gives microseconds that never go back. `wake` runs in whatever interrupt or task wakes a module, and must make
 * the registry's task call modreg_dispatch. It may be null in a loop that checks modreg_timeout with interrupts off. */
int32_t modreg_set_clock(modreg *, uint64_t (*now)(void), void (*wake)(void));

/* A serial line. Each function moves as many bytes as it can without waiting, which may be none, and gives that count.
 * Both run inside modreg_dispatch. */
typedef struct modreg_port {
    size_t (*read)(void *data, uint8_t *bytes, size_t size);
    size_t (*write)(void *data, const uint8_t *bytes, size_t size);
    void *data;
} modreg_port;

/* The memory of a link on which one call, result or event holds up to `message` bytes: from 240 to 4096. */
#define MODREG_LINK_SIZE(message) (704 + 6 * ((message) + 16))

/* Offers the modules to a board. Call it after modreg_set_clock, and before modreg_start. It copies `port`, and keeps
 * the memory, at any alignment, for ever.
 *
 * Call modreg_dispatch whenever bytes have arrived. modreg_timeout is at most 1 while bytes wait to be sent. The board's
 * calls run with the registry in use, so a log sink or subscriber that then calls back in gets MODREG_E_BUSY. */
int32_t modreg_link(modreg *, void *memory, size_t size, const modreg_port *port);
bool modreg_link_is_up(modreg *);

#ifdef __cplusplus
}
#endif

#endif
