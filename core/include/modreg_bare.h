/* Makes a module an add-on for a microcontroller. Give it to the compiler with -include, so that the
 * module's source stays the same as on Linux.
 *
 * Such an add-on imports nothing, so it brings its own copies of the functions that a compiler may
 * call unasked. They are weak: a C library's win, if one is linked in. */
#ifndef MODREG_BARE_H
#define MODREG_BARE_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The bytes are volatile, or the compiler would turn each loop into a call of its own function. */
#define MODREG_OWN_ __attribute__((weak, visibility("hidden")))

MODREG_OWN_ void *memmove(void *to, const void *from, size_t size) {
    volatile char *out = (char *)to;
    const char *in = (const char *)from;
    for (size_t done = 0; done < size; done++) {
        size_t at = to < from ? done : size - 1 - done;
        out[at] = in[at];
    }
    return to;
}

MODREG_OWN_ void *memcpy(void *to, const void *from, size_t size) {
    volatile char *out = (char *)to;
    while (size-- > 0) out[size] = ((const char *)from)[size];
    return to;
}

MODREG_OWN_ void *memset(void *to, int byte, size_t size) {
    volatile char *out = (char *)to;
    while (size-- > 0) out[size] = (char)byte;
    return to;
}

MODREG_OWN_ int memcmp(const void *a, const void *b, size_t size) {
    const volatile unsigned char *left = (const unsigned char *)a, *right = (const unsigned char *)b;
    for (size_t at = 0; at < size; at++)
        if (left[at] != right[at]) return left[at] - right[at];
    return 0;
}

MODREG_OWN_ size_t strlen(const char *text) {
    size_t length = 0;
    while (((const volatile char *)text)[length] != 0) length++;
    return length;
}

#ifdef __cplusplus
}
#endif

#endif
