/* What the firmware needs of its board. Replace board.c and board.ld with your vendor's. */
#ifndef BOARD_H
#define BOARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void board_start(void);
__attribute__((noreturn)) void board_fail(const char *why);

/* Microseconds since the start. */
uint64_t board_now(void);

/* The serial port. Nothing here waits. */
bool board_has_input(void);
size_t board_read(uint8_t *bytes, size_t size);
size_t board_write(const uint8_t *bytes, size_t size);

void board_light(bool on);
/* Has the timer's interrupt call `ring` once, after that long. Zero stops the timer. */
void board_alarm(uint32_t millis, void (*ring)(void *), void *data);

#endif
