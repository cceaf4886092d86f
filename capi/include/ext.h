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

/* A table of functions may be const, and one that is not may be filled in through its entry. C has no
 * type for both, so the warning about a dropped const is off from here on. Define EXT_CONST_TABLES
 * to keep the warning and get a pointer to const. */
#if defined(EXT_CONST_TABLES)
typedef const function_entry *ext_table_;
#elif defined(__cplusplus) && __cplusplus >= 201103L
struct ext_table_ {
    ext_table_() = default;
    constexpr ext_table_(const function_entry *table) : first_(const_cast<function_entry *>(table)) {}
    constexpr operator function_entry *() const { return first_; }
    constexpr function_entry *operator->() const { return first_; }
    function_entry *first_;
};
#else
typedef function_entry *ext_table_;
#if defined(__clang__)
#pragma clang diagnostic ignored "-Wincompatible-pointer-types-discards-qualifiers"
#elif !defined(__cplusplus)
#pragma GCC diagnostic ignored "-Wdiscarded-qualifiers"
#endif
#endif

/* An add-on exports `ext_entry *get_ext_entry(void)`. */
typedef struct ext_entry {
    const char *name;
    int func_nums;
    ext_table_ functions;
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
