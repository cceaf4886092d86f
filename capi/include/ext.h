/* The older interface for hosts and add-ons, served by libmodreg.a. It has one registry of its own,
 * for one thread. SPDX-License-Identifier: MIT OR Apache-2.0 */
#ifndef EXT_H
#define EXT_H

/* Fixed when libmodreg.a is built, by the environment variable of the same name. */
#ifndef MAX_EXT_NUM
#define MAX_EXT_NUM 10
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef struct function_entry {
    const char *fname;
    void (*handler)(void);
} function_entry;

/* An add-on exports `ext_entry *get_ext_entry(void)`. */
typedef struct ext_entry {
    const char *name;
    int func_nums;
    const function_entry *functions;
} ext_entry;

/* Loads an add-on of either form, binding lazily and globally. A name without a slash is looked for
 * wherever dlopen would, and as NAME.so and libNAME.so in LD_LIBRARY_PATH, /usr/local/lib, /usr/lib and /lib.
 *
 * Gives the number of loaded extensions, which is unchanged for a file that is loaded already; or -1
 * when MAX_EXT_NUM are loaded, -3 when the library has no entry, and -2 for any other refusal. */
int load_ext(const char *path);

/* Calls a function that needs no arguments. Gives 0, or -1 when there is no such function or it fails. */
int call_ext_func(const char *extname, const char *func);

#ifdef __cplusplus
}
#endif

#endif
