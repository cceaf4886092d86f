/* Arm's MPS2 board, as qemu emulates it with a Cortex-M3 or M4. */
#include "board.h"

/* This firmware has no C library, so it takes strlen, memcpy and their kin from here. */
#include "modreg_bare.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define UART_DATA REGISTER(0x40004000)
#define UART_STATE REGISTER(0x40004004)
#define UART_CONTROL REGISTER(0x40004008)
#define UART_CLEAR REGISTER(0x4000400c)
#define UART_DIVIDER REGISTER(0x40004010)
#define TIMER_CONTROL REGISTER(0x40000000)
#define TIMER_RELOAD REGISTER(0x40000008)
#define TIMER_CLEAR REGISTER(0x4000000c)
#define LIGHTS REGISTER(0x40028000)
#define TICK_CONTROL REGISTER(0xe000e010)
#define TICK_RELOAD REGISTER(0xe000e014)
#define ENABLE_INTERRUPTS REGISTER(0xe000e100)
#define COPROCESSORS REGISTER(0xe000ed88)

enum { HERTZ = 25000000, UART_INTERRUPT = 0, TIMER_INTERRUPT = 8 };
enum { UART_SENDING = 1, UART_RECEIVED = 2, UART_INTERRUPTS_ON_INPUT = 8 };
enum { TIMER_RUNS = 1, TIMER_INTERRUPTS = 8 };

static volatile uint64_t milliseconds;

/* The interrupt adds at `head`, and the loop takes at `tail`. The indices wrap with their type. */
static volatile uint8_t input[256], head, tail;

static void (*volatile alarm_function)(void *);
static void *volatile alarm_data;

static void on_tick(void) { milliseconds++; }

static void take_input(void) {
    while ((UART_STATE & UART_RECEIVED) && (uint8_t)(head + 1) != tail) {
        input[head] = (uint8_t)UART_DATA;
        head++;
    }
}

static void on_input(void) {
    UART_CLEAR = UART_RECEIVED;
    take_input();
}

static void on_timer(void) {
    TIMER_CONTROL = 0;
    TIMER_CLEAR = 1;
    if (alarm_function) alarm_function(alarm_data);
}

void board_start(void) {
    UART_DIVIDER = HERTZ / 115200;
    UART_CONTROL = UART_SENDING | UART_RECEIVED | UART_INTERRUPTS_ON_INPUT;
    /* qemu looks for input only when this register is read. */
    (void)UART_DATA;
    TICK_RELOAD = HERTZ / 1000 - 1;
    TICK_CONTROL = 7;
    ENABLE_INTERRUPTS = 1u << UART_INTERRUPT | 1u << TIMER_INTERRUPT;
}

void board_fail(const char *why) {
    while (*why) why += board_write((const uint8_t *)why, 1);
    for (;;) __asm__ volatile("wfi");
}

uint64_t board_now(void) {
    uint64_t now;
    do now = milliseconds;
    while (now != milliseconds);
    return now * 1000;
}

bool board_has_input(void) { return head != tail || (UART_STATE & UART_RECEIVED); }

size_t board_read(uint8_t *bytes, size_t size) {
    size_t count = 0;
    for (; count < size && head != tail; tail++) bytes[count++] = input[tail];
    /* A byte that found no room is still in the port. */
    __asm__ volatile("cpsid i" ::: "memory");
    take_input();
    __asm__ volatile("cpsie i" ::: "memory");
    return count;
}

size_t board_write(const uint8_t *bytes, size_t size) {
    size_t count = 0;
    while (count < size && !(UART_STATE & UART_SENDING)) UART_DATA = bytes[count++];
    return count;
}

void board_light(bool on) { LIGHTS = on; }

void board_alarm(uint32_t millis, void (*ring)(void *), void *data) {
    TIMER_CONTROL = 0;
    alarm_function = ring;
    alarm_data = data;
    TIMER_RELOAD = millis * (HERTZ / 1000);
    if (millis > 0) TIMER_CONTROL = TIMER_RUNS | TIMER_INTERRUPTS;
}

extern uint32_t data_image[], data_start[], data_end[], bss_end[], stack_top[];
int main(void);

void on_reset(void) {
#ifdef __ARM_FP
    COPROCESSORS |= 0xfu << 20;
    __asm__ volatile("dsb\nisb" ::: "memory");
#endif
    const uint32_t *from = data_image;
    for (volatile uint32_t *to = data_start; to < bss_end; to++) *to = to < data_end ? *from++ : 0;
    main();
}

static void on_fault(void) { board_fail("fault"); }

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*exceptions[15])(void);
    void (*interrupts[TIMER_INTERRUPT + 1])(void);
} vectors = {stack_top, {on_reset, on_fault, on_fault, [14] = on_tick}, {[UART_INTERRUPT] = on_input, [TIMER_INTERRUPT] = on_timer}};
