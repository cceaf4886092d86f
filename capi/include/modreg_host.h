/* modreg: hosting modules from C. Link libmodreg.a.
 *
 * Functions that give an int32_t give MODREG_OK or a status from modreg.h, and modreg_error then has
 * the message. Strings are UTF-8 and never null, and no pointer is kept unless its comment says so.
 * A `modreg` belongs to the thread that made it, and gives any other MODREG_E_WRONG_THREAD. Only the
 * inline modreg_invoke does not check that. Changing the registry from inside one of its own callbacks
 * gives MODREG_E_BUSY. A call is refused if its result needs a buffer that holds one of its arguments.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef MODREG_HOST_H
#define MODREG_HOST_H

#include "modreg.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A registry, or a worker's way into one. */
typedef struct modreg modreg;
typedef struct modreg_workers modreg_workers;

typedef struct modreg_capacities {
    uint32_t modules;
    uint32_t functions;
    uint32_t arena; /* In bytes. */
    uint32_t objects;
    uint32_t listeners;
} modreg_capacities;

/* ---- Making one ---- */

/* The bytes that modreg_create, and modreg_worker, need. */
size_t modreg_memory_size(const modreg_capacities *capacities);
size_t modreg_worker_size(const modreg *registry, const modreg_capacities *capacities);

/* Null if the memory is too small or a capacity is over 32767. The memory, at any alignment, is the
 * registry's until modreg_destroy. You vouch for every add-on that it is asked to load. */
modreg *modreg_create(void *memory, size_t size, const modreg_capacities *capacities);

/* Stops every module, or for a worker destroys its local state. Not from inside a callback. */
void modreg_destroy(modreg *registry);

/* At least modreg_memory_size, as a constant. It holds for the library that came with this header. */
#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
#define MODREG_MEMORY_SIZE(modules, functions, arena, objects, listeners) \
    (1024 + 96 * (modules) + 24 * (functions) + (arena) + 48 * (objects) + 88 * (listeners))
#else
#define MODREG_MEMORY_SIZE(modules, functions, arena, objects, listeners) \
    (24576 + 384 * (modules) + 64 * (functions) + (arena) + 96 * (objects) + 96 * (listeners))
#endif

/* Defines static memory for a registry, and records its capacities for `modreg check`. A firmware's
 * linker script has no place for a note, so there a mark stands before them. */
#if defined(__linux__) && !(defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M')
#define MODREG_STORAGE(name, modules, functions, arena, objects, listeners)                            \
    __attribute__((section(".note.modreg"), used, aligned(4))) static const struct {                   \
        uint32_t head[3];                                                                              \
        char owner[8];                                                                                 \
        modreg_capacities capacities;                                                                  \
    } name##_note = {{7, sizeof(modreg_capacities), 2}, "modreg", {modules, functions, arena, objects, listeners}}; \
    __attribute__((unused)) static const modreg_capacities name##_capacities = {modules, functions, arena, objects, listeners}; \
    static char name[MODREG_MEMORY_SIZE(modules, functions, arena, objects, listeners)]
#define MODREG_CREATE(name) modreg_create(name, sizeof name, &name##_capacities)
#else
#define MODREG_STORAGE(name, modules, functions, arena, objects, listeners)                            \
    __attribute__((unused)) static const struct {                                                      \
        char mark[8];                                                                                  \
        modreg_capacities capacities;                                                                  \
    } name##_marked = {{0x7f, 'm', 'o', 'd', 'r', 'e', 'g', 'C'}, {modules, functions, arena, objects, listeners}}; \
    static char name[MODREG_MEMORY_SIZE(modules, functions, arena, objects, listeners)]
#define MODREG_CREATE(name) modreg_create(name, sizeof name, &name##_marked.capacities)
#endif

/* The last failure's message, until the next failure. */
const char *modreg_error(const modreg *registry);

/* Both keep their pointers. The log runs on any thread that uses the registry. */
typedef void (*modreg_log_sink)(void *data, uint32_t level, const char *module, const char *message);
typedef void (*modreg_observer)(void *data, const char *module, uint32_t state, const char *reason);
int32_t modreg_set_log(modreg *, modreg_log_sink sink, void *data);
int32_t modreg_observe(modreg *, modreg_observer observer, void *data);

#define MODREG_PENDING 0u
#define MODREG_STARTING 1u
#define MODREG_RUNNING 2u
#define MODREG_STOPPING 3u
#define MODREG_STOPPED 4u
#define MODREG_FAILED 5u
#define MODREG_SKIPPED 6u
#define MODREG_QUARANTINED 7u

/* ---- Modules and configuration ---- */

int32_t modreg_add_builtins(modreg *);                      /* Those in the link section. */
int32_t modreg_add(modreg *, const modreg_entry *entry);    /* Keeps the pointer. */
int32_t modreg_configure(modreg *, const char *key, const char *value); /* Wins over files. */
int32_t modreg_read_config(modreg *, const char *path);
int32_t modreg_reconfigure(modreg *, const char *path);     /* Rolls back if anything fails. */
int32_t modreg_start(modreg *);     /* A module that does not start is logged, and the rest run. */
int32_t modreg_start_all(modreg *); /* The same, but it then gives the first such problem. */
int32_t modreg_stop(modreg *);
int32_t modreg_load(modreg *, const char *name_or_path);    /* From a sealed copy, unless sealed = Off. */
int32_t modreg_retry(modreg *, const char *module_or_instance);
int32_t modreg_unload(modreg *, const char *name);
int32_t modreg_reload(modreg *, const char *name);
int32_t modreg_set(modreg *, const char *key, const char *value);
int32_t modreg_get(modreg *, const char *key, modreg_result *result); /* A secret is masked. */

/* modreg_configure for two string literals, which `modreg check` then finds in a firmware. */
#define MODREG_CONFIGURE(registry, key, value) \
    modreg_configure_marked_(registry, &("\177modregS" key "\0" value)[8], value)
int32_t modreg_configure_marked_(modreg *, const char *key, const char *value);

/* modreg_stop, _unload, _reload, _reconfigure and _destroy wait up to stop_timeout for pending calls and
 * drain hooks, and dispatch meanwhile. These give MODREG_E_WAITING instead: run your loop until
 * modreg_is_winding_down is false, and call them again. */
int32_t modreg_try_stop(modreg *);
int32_t modreg_try_unload(modreg *, const char *name);
int32_t modreg_try_reload(modreg *, const char *name);
int32_t modreg_try_reconfigure(modreg *, const char *path);
bool modreg_is_winding_down(modreg *);

/* Applies slow_call, call_timeout and log_limit to the modules that start from now on, but not to bound calls.
 * Once in a process. With call_timeout set it starts a thread. */
int32_t modreg_watch_calls(modreg *);

/* Gives the registry the modules of the firmwares that its [link:NAME] sections name. Once in a process, before
 * modreg_read_config. modreg_dispatch then keeps them up to date. */
int32_t modreg_add_links(modreg *);

/* Installs the handlers that name and quarantine a crashing add-on. Once in a process, before any
 * load, and only for memory that is never freed. */
int32_t modreg_watch_crashes(modreg *);
int32_t modreg_forgive(modreg *, const char *name);

/* After modreg_watch_crashes: counts the starts that die with nobody to blame, and leaves add-ons out
 * after three in a row. Programs that share a state_dir each name another role. The host then calls
 * modreg_settled about once a minute while it runs well, and modreg_stopped before it ends. */
int32_t modreg_guard_starts(modreg *, const char *role);
int32_t modreg_settled(modreg *);
int32_t modreg_stopped(modreg *);

/* ---- Calls. `result` comes from modreg_result_in, and may be null if no text is returned. ---- */

int32_t modreg_call(modreg *, const char *name, const modreg_value *args, uint32_t count, modreg_result *result);
int32_t modreg_begin_request(modreg *);
int32_t modreg_end_request(modreg *);
int32_t modreg_set_for_request(modreg *, const char *key, const char *value);

/* modreg_call waits for a deferred function, and dispatches meanwhile. These start any function or
 * method and do not wait. Unless they fail, `recipient` gets exactly one outcome, inside a later
 * modreg_dispatch or when the modules stop: a status, and the result or else the message as text.
 * They copy the arguments and keep `data`. A timeout is in microseconds, and zero is none. `ticket`
 * may be null. */
typedef void (*modreg_recipient)(void *data, uint64_t ticket, int32_t status, const modreg_value *value);
int32_t modreg_start_call(modreg *, const char *name, const modreg_value *args, uint32_t count, uint64_t timeout,
                          modreg_recipient recipient, void *data, uint64_t *ticket);
int32_t modreg_start_method(modreg *, uint64_t handle, const char *name, const modreg_value *args, uint32_t count,
                            uint64_t timeout, modreg_recipient recipient, void *data, uint64_t *ticket);
/* Unless it has been decided already, the outcome is then MODREG_E_CANCELLED. */
int32_t modreg_cancel_call(modreg *, uint64_t ticket);

struct modreg_slot_ {
    void *site[2];
    modreg_handler handler;
};

struct modreg_thread_ {
    const void *current;
    int32_t attention;
};

/* Its fields are private. It is valid until modreg_destroy, on the thread that bound it. */
typedef struct modreg_bound {
    const struct modreg_slot_ *slot;
    modreg_context *context;
    struct modreg_thread_ *thread;
    uint32_t epoch;
    uint32_t count;
    const uint32_t *current_epoch;
    modreg *registry;
} modreg_bound;

/* Checks a function once against `letters` (of l, d, b, s, a and z) and a result letter, or 0 for none. */
int32_t modreg_bind(modreg *, const char *name, const char *letters, char result, modreg_bound *bound);
/* By value, so that a handle in a local variable can stay in registers. */
int32_t modreg_conclude_(modreg_bound bound, int32_t status);

/* Calls a bound function whose result is s, a or z. `result` comes from modreg_result_in. */
int32_t modreg_invoke_into(const modreg_bound *bound, const modreg_value *args, modreg_result *result);

/* Calls any other, at about the cost of a function pointer; MODREG_E_STALE once its module has stopped.
 * Nothing is checked again: pass what you bound. For l, d and b only `as` is read or written, and
 * `result`, which is never null, needs no buffer. */
static inline __attribute__((always_inline, unused)) int32_t modreg_invoke(const modreg_bound *bound,
                                                                         const modreg_value *args,
                                                                         modreg_result *result) {
    const struct modreg_slot_ *slot = bound->slot;
    struct modreg_thread_ *thread = bound->thread;
    if (__builtin_expect(*bound->current_epoch != bound->epoch, 0)) return modreg_conclude_(*bound, INT32_MIN);
    const void *outer = thread->current;
    thread->current = slot;
    int32_t status = slot->handler(bound->context, args, bound->count, result);
    thread->current = outer;
    if (__builtin_expect(status != thread->attention, 0)) return modreg_conclude_(*bound, status);
    return MODREG_OK;
}

/* ---- Objects ---- */

/* Loads the class's add-on if need be. `flags` is 0 or MODREG_FOR_REQUEST. */
int32_t modreg_new(modreg *, const char *module_dot_class, const modreg_item *settings, uint32_t count,
                   uint32_t flags, uint64_t *handle);
int32_t modreg_instance(modreg *, const char *name, uint64_t *handle);
int32_t modreg_call_method(modreg *, uint64_t handle, const char *name, const modreg_value *args,
                           uint32_t count, modreg_result *result);
int32_t modreg_release(modreg *, uint64_t handle);

/* ---- Looking. Each result is an array. ---- */

/* Keyed rows: name, version, origin, state, reason, fallback. */
int32_t modreg_list_modules(modreg *, modreg_result *result);
/* Keyed rows: name, class, state, reason. */
int32_t modreg_list_instances(modreg *, modreg_result *result);
/* The signatures of a module's functions, and the keys of a module's or instance's settings. */
int32_t modreg_list_functions(modreg *, const char *module, modreg_result *result);
int32_t modreg_list_settings(modreg *, const char *module, modreg_result *result);
/* "module.class" for each running class of a kind. */
int32_t modreg_list_classes(modreg *, const char *kind, modreg_result *result);
/* The rows of a module's info hook. */
int32_t modreg_info(modreg *, const char *module, modreg_result *result);
/* For each table, keyed by its name: what is used, and its capacity. */
int32_t modreg_usage(modreg *, modreg_result *result);

/* ---- Health ---- */

/* Starts a module's health hook, unless it is under way, and does not wait for it. A hook that takes longer
 * than `timeout` is cancelled, and has failed. That is in microseconds, and zero is none. */
int32_t modreg_ask_health(modreg *, const char *module, uint64_t timeout);
/* The verdict: MODREG_OK, or the hook's failure. MODREG_E_WAITING says to look again after modreg_dispatch, and
 * MODREG_E_STALE that the module has not been asked since its start. A module that does not run is unhealthy,
 * and one that runs and has no hook is healthy. */
int32_t modreg_health(modreg *, const char *module);

/* ---- Events: poll modreg_fd for reading for at most modreg_timeout, then dispatch. ---- */

int32_t modreg_fd(modreg *);
int32_t modreg_timeout(modreg *); /* Milliseconds, or -1 for ever. */
int32_t modreg_dispatch(modreg *); /* It also quarantines the isolated add-ons that keep failing. */
int32_t modreg_emit(modreg *, const char *topic, modreg_value value);

/* Keeps its pointers. Each takes one of the registry's listeners. */
typedef void (*modreg_subscriber)(void *data, const char *topic, const modreg_value *value);
int32_t modreg_subscribe(modreg *, const char *pattern, modreg_subscriber, void *data, uint64_t *id);
int32_t modreg_unsubscribe(modreg *, uint64_t id);

/* ---- Testing a module ---- */

/* Right after modreg_create: sets the clock to zero. It then moves only in modreg_advance, and while modreg_call or a
 * stop waits: then it jumps to the next timer, even if a thread is still at work. With no timer, such a wait gives threads
 * and descriptors ten real seconds, and then fails. Isolated add-ons keep the real time. */
int32_t modreg_stop_clock(modreg *);
/* Moves a stopped clock on, and dispatches. Each timer that falls due runs at its own time. */
int32_t modreg_advance(modreg *, uint64_t microseconds);
uint64_t modreg_now(modreg *); /* In microseconds, on the clock that the modules see. */

/* ---- The board's socket: its commands, Varlink, access rules, updates and a service manager's protocols ---- */

/* For one registry in a process, until modreg_destroy. It listens on the socket that LISTEN_FDS passes, or else at
 * `socket`. `config` is the file that the command reconfigure reads. Either may be null. It takes one listener.
 * Call it before modreg_start, which then takes back a bad release before that can keep the host from starting. */
int32_t modreg_serve(modreg *, const char *socket, const char *config);
/* Poll this for reading beside modreg_fd, and call modreg_service_dispatch after each modreg_dispatch. */
int32_t modreg_service_fd(modreg *);
int32_t modreg_service_dispatch(modreg *);

/* ---- Threads ---- */

/* Runs `work` with the registry frozen. Inside, this thread calls and dispatches through `session`, and any thread
 * may make a worker. Destroy every worker before `work` returns. */
int32_t modreg_with_workers(modreg *, void (*work)(modreg *session, const modreg_workers *, void *data), void *data);

/* Builds the calling thread's local state in `memory`; only `arena` and `objects` count among the
 * capacities. Unless the memory is too small, *worker is set even on failure, for modreg_error. */
int32_t modreg_worker(const modreg_workers *, void *memory, size_t size, const modreg_capacities *, modreg **worker);

#ifdef __cplusplus
}
#endif

#endif
