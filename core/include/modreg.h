/* modreg: writing a module in C11 or C++17.
 *
 * One object file serves as a built-in and as an add-on. It imports nothing from its host: every
 * service arrives in the table behind the context.
 *
 * The ABI only grows. Tables start with their size and gain fields at the end.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef MODREG_H
#define MODREG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#define MODREG_ALIGNOF_(type) alignof(type)
#define MODREG_EXTERN_ extern "C"
#else
#define MODREG_ALIGNOF_(type) _Alignof(type)
#define MODREG_EXTERN_ extern
#endif

#define MODREG_ABI 1u
#define MODREG_MAGIC 0x4d524547u

/* ---- Statuses. Zero is success. A module's own codes are positive, and INT32_MIN is reserved. ---- */

#define MODREG_OK 0
#define MODREG_E_FAILED (-1001)
#define MODREG_E_NOT_FOUND (-1002)
#define MODREG_E_ARGUMENTS (-1003)
#define MODREG_E_BUFFER_TOO_SMALL (-1004) /* The call ran. result->used is the size needed. */
#define MODREG_E_FULL (-1005)
#define MODREG_E_NOT_RUNNING (-1006)
#define MODREG_E_STALE (-1007)
#define MODREG_E_BUSY (-1008)
#define MODREG_E_TOO_DEEP (-1009)
#define MODREG_E_WRONG_THREAD (-1010)
#define MODREG_E_INVALID (-1011)
#define MODREG_E_UNSUPPORTED (-1012)
#define MODREG_E_NAME_TAKEN (-1013)
#define MODREG_E_DEPENDENCY (-1014)
#define MODREG_E_SETTING (-1015)
#define MODREG_E_DENIED (-1016)
#define MODREG_E_QUARANTINED (-1017)
#define MODREG_E_SYSTEM (-1018)
#define MODREG_E_PANICKED (-1019)
#define MODREG_E_NO_ENTRY (-1020)
#define MODREG_E_TIMED_OUT (-1021)
#define MODREG_E_CANCELLED (-1022)
#define MODREG_E_WAITING (-1023) /* Not yet. */
#define MODREG_E_NEEDS_RESTART (-1024)

#define MODREG_LOG_ERROR 1u
#define MODREG_LOG_WARNING 2u
#define MODREG_LOG_INFO 3u
#define MODREG_LOG_DEBUG 4u

/* ---- Values ---- */

#define MODREG_NULL 0u
#define MODREG_LONG 1u     /* l: as.integer */
#define MODREG_DOUBLE 2u   /* d: as.real */
#define MODREG_BOOL 3u     /* b: as.integer, zero or not */
#define MODREG_TEXT 4u     /* s: `length` bytes at as.text, with no NUL after them */
#define MODREG_ARRAY 5u    /* a: `length` items at as.items */
#define MODREG_RESOURCE 6u /* r: as.handle */
#define MODREG_OBJECT 7u   /* o, O: as.handle */
#define MODREG_DESCRIPTOR 9u /* h, on Linux: use modreg_descriptor and modreg_fd_of */

/* 16 bytes, aligned to 8, on every target. It borrows what it points to; with a length of zero the
 * pointer may be null. For a parameter declared l, d or b, only `as` is set. */
typedef struct __attribute__((aligned(8))) modreg_value {
    uint32_t kind;
    uint32_t length;
    union {
        int64_t integer;
        double real;
        const char *text;
        const struct modreg_item *items;
        uint64_t handle;
        const struct modreg_held *held;
    } as;
} modreg_value;

/* The host's record of a descriptor in a result. It stays for as long as the program. A value of kind
 * MODREG_DESCRIPTOR points to one if its `length`, the generation, is not zero. Otherwise it lends as.integer. */
typedef struct modreg_held {
    int32_t fd;
    uint32_t generation;
    void (*release)(const struct modreg_held *held, uint32_t generation);
} modreg_held;

typedef struct modreg_item {
    modreg_value key; /* Null in a plain list. */
    modreg_value value;
} modreg_item;

/* The caller owns it and its buffer. Text and arrays in `value` must lie in that buffer, which the
 * modreg_return_ helpers see to. For a result declared l, d or b, only `value` may be touched: its
 * `kind` is left alone or set to that type. A call by name refuses any other; a bound call cannot. */
typedef struct modreg_result {
    modreg_value value;
    char *buffer;
    uint32_t capacity;
    uint32_t used; /* Counts on past `capacity`, so that the caller learns the size needed. */
} modreg_result;

/* ---- Contexts ---- */

typedef struct modreg_object {
    uint64_t handle;
    void *state;                  /* Zeroed before the constructor. Null if it has no size. */
    const modreg_value *settings; /* As for the context's. */
    const char *name;             /* Of a configured instance, or "". Never null. */
} modreg_object;

#define MODREG_HAS_SHARED 1u /* startup has returned, and shutdown has not begun. */
#define MODREG_HAS_LOCAL 2u  /* Likewise for local_startup and local_shutdown. */
#define MODREG_HAS_OBJECT 4u /* Likewise for the constructor and the destructor. */

/* The host owns it. It and its pointers are valid until the callback returns, on that thread only.
 * The blocks of state stay where they are until their closing hooks return. */
typedef struct modreg_context {
    const struct modreg_host *host; /* Never null. */
    void *shared;                   /* One for the registry. Zeroed before startup. */
    void *local;                    /* One for each thread. Zeroed before local_startup. */
    /* One value for each setting, in declared order, constant during a call. Text is UTF-8 with a
     * NUL after it. A choice is its index. */
    const modreg_value *settings;
    const modreg_object *object; /* Null outside the callbacks of a class or resource type. */
    uint32_t flags;              /* MODREG_HAS_ bits. */
} modreg_context;

/* The shape of every function, method and hook. It must not unwind or longjmp into the host.
 *
 * The host has checked the `count` arguments, which it owns. On success, set the result if one is
 * declared. Hooks other than info and handover get no usable result.
 *
 * Callback          Runs                                                      Thread
 * startup           once, after its dependencies', with shared state zeroed    the registry's
 * local_startup     after startup, and for each worker                         that thread
 * request_startup   at each request; failing abandons the request              the request's
 * functions         while the module runs; they may re-enter it                the caller's
 * request_shutdown  at the end of a request that request_startup completed     the request's
 * post_request      after that, once the request's objects and settings ended  the request's
 * local_shutdown    if local_startup completed, after the module's objects end that thread
 * shutdown          if startup completed, last                                 the registry's
 * info              on demand; returns a keyed array                           the registry's
 * health            on demand; it may take a reply token, and fails if the     the registry's
 *                   module cannot do its work
 * handover          before a reload stops the module; returns <= 4096 bytes    the registry's
 * drain             once the pending calls are over, before an orderly stop    the registry's
 *                   of its module or object; it may take a reply token
 * on-change         with the proposed value as args[0], and may refuse it:     the setter's
 *                   before startup or the constructor, and at each change
 * constructor       with the object's state zeroed                             the creator's
 * configure         after the constructor; failing runs the destructor         the creator's
 * destructor        if the constructor completed                               the creator's
 *
 * Closing hooks cannot stop anything: their failures are logged. */
typedef int32_t (*modreg_handler)(modreg_context *context, const modreg_value *args, uint32_t count,
                                  modreg_result *result);

#define MODREG_READABLE 1u
#define MODREG_WRITABLE 2u
#define MODREG_HANGUP 4u /* Or an error. Reported whether asked for or not. */
#define MODREG_RESUMED 8u
#define MODREG_CANCELLED 16u

/* The host owns it, until the listener returns. */
typedef struct modreg_event {
    uint32_t size;
    uint32_t ready; /* For a watch, and for a job's listener. */
    uint64_t id;
    modreg_value topic; /* For a subscription. */
    modreg_value value; /* For a subscription. For a call's outcome: its result, or its message. */
    void *data;         /* As given. */
    /* Only a host that has deferred calls has these. */
    __attribute__((aligned(8))) int32_t status; /* For a call's outcome. */
    modreg_result *result;                      /* With MODREG_RESUMED. */
} modreg_event;

/* Runs on the registry's thread, with the context of the module or object that added it, and only
 * while that owner runs. A failure is logged. */
typedef int32_t (*modreg_listener)(modreg_context *context, const modreg_event *event);

/* Copy it freely. Ring it from any thread at any time, even after its owner or the registry ended. */
typedef struct modreg_wake {
    uint64_t token;
    const void *bell;
    void (*ring)(const void *bell, uint64_t token);
} modreg_wake;

/* Ring it from any thread at any time, to resume the jobs that have asked for MODREG_RESUME_ON_ALARM. */
typedef struct modreg_alarm {
    void (*ring)(const struct modreg_alarm *alarm);
} modreg_alarm;

/* The token of a job: a deferred call, a drain hook or a task. Copy it freely, also to other threads.
 * Replying is harmless even after the job, its module or the registry has ended. */
typedef struct modreg_reply {
    uint64_t id;
    /* Zeroed. It and the call's arguments are valid until the job is over, that is: until the
     * callback that replies returns, or a thread's reply returns, or a cancellation ends it. */
    void *state;
    const modreg_alarm *alarm;
    const void *mailbox;
    int32_t (*post)(const void *mailbox, uint64_t id, int32_t status, const modreg_value *value);
} modreg_reply;

/* ---- The host's services ----
 *
 * Pass the context that the running callback was given. The host keeps no pointer that you pass,
 * but for a listener and its data. A failed service leaves its message with the host, so returning
 * its status passes the message on. The `result` of a call may be null, if it has no text. */

#define MODREG_QUERY_NAME 1u             /* Text, valid until the callback returns. */
#define MODREG_QUERY_ORIGIN 2u           /* Text: the add-on's path, or "built-in". */
#define MODREG_QUERY_ERROR 3u            /* Text of the last failure, valid until the next service. */
#define MODREG_QUERY_HANDOVER 4u         /* During a reload's start: the predecessor's bytes, or null. */
#define MODREG_QUERY_HANDOVER_VERSION 5u /* Their version, or null. */
#define MODREG_QUERY_NOW 6u              /* Microseconds on the monotonic clock. */
#define MODREG_QUERY_FUNCTION 7u         /* In an override: the function's "module.name". */
#define MODREG_QUERY_SIGNATURE 8u        /* Of the token from `bind` that answer->as.handle holds before the query:
                                          * text such as "(a:l) -> l", valid until the next service. */
/* These three are for the registry's thread, and have helpers below. Before a query for a path, make
 * `answer` text that covers a writable buffer. The path is written to its start, with no NUL. */
#define MODREG_QUERY_DATA_DIR 9u
#define MODREG_QUERY_SHIPPED_DIR 10u
#define MODREG_QUERY_FOUND_DATA_VERSION 11u /* An integer, or null if the data folder is empty. */

#define MODREG_FOR_REQUEST 1u /* The object ends with the open request. */

typedef struct modreg_override_services {
    uint32_t size;
    /* In startup only: puts the declared override `name` over the running function `target`. */
    int32_t (*install)(modreg_context *, const char *target, uint32_t target_length, const char *name,
                       uint32_t length);
    /* In an override only: calls what is beneath. Pass your own result to forward it. */
    modreg_handler call_next;
} modreg_override_services;

/* Handles belong to the thread that made them. A module holds what it creates until it releases it,
 * returns it to a caller, or stops. */
typedef struct modreg_object_services {
    uint32_t size;
    /* "module.class", or one's own "class". Settings are keyed, and are text or of their type. */
    int32_t (*create)(modreg_context *, const char *name, uint32_t length, const modreg_item *settings,
                      uint32_t count, uint32_t flags, uint64_t *handle);
    /* A resource of one's own type, with zeroed state to fill in. */
    int32_t (*resource)(modreg_context *, const char *name, uint32_t length, uint32_t flags,
                        modreg_object *made);
    /* A configured instance. The registry's thread only. */
    int32_t (*instance)(modreg_context *, const char *name, uint32_t length, uint64_t *handle);
    /* An object or resource of one's own type `name`. Valid until the callback returns. */
    int32_t (*access)(modreg_context *, uint64_t handle, const char *name, uint32_t length,
                      modreg_object *found);
    int32_t (*call_method)(modreg_context *, uint64_t handle, const char *name, uint32_t length,
                           const modreg_value *args, uint32_t count, modreg_result *result);
    /* Invalid at once; destroyed when the outermost call returns. */
    int32_t (*release)(modreg_context *, uint64_t handle);
} modreg_object_services;

/* The registry's thread only. The listener is never null; `id` may be. Times are in microseconds. */
typedef struct modreg_event_services {
    uint32_t size;
    /* A period of zero fires once. */
    int32_t (*timer)(modreg_context *, uint64_t delay, uint64_t period, modreg_listener, void *data,
                     uint64_t *id);
    /* Level-triggered, one for each descriptor. Cancel it before closing the descriptor. */
    int32_t (*watch)(modreg_context *, int32_t fd, uint32_t interest, modreg_listener, void *data,
                     uint64_t *id);
    int32_t (*wake)(modreg_context *, modreg_wake *wake, modreg_listener, void *data, uint64_t *id);
    /* A topic, or with a final * all that start so. */
    int32_t (*subscribe)(modreg_context *, const char *pattern, uint32_t length, modreg_listener,
                         void *data, uint64_t *id);
    /* Also takes a task, an inbox, or a call that this module started. Harmless for any other id. */
    void (*cancel)(modreg_context *, uint64_t id);
    /* Runs the subscribers, oldest first, before it returns. */
    int32_t (*emit)(modreg_context *, const char *topic, uint32_t length, const modreg_value *value);
} modreg_event_services;

#define MODREG_RESUME_NOW 1u
#define MODREG_RESUME_ON_ALARM 2u /* From now on, and perhaps more often than it rings. The job fails if the host has no mailbox. */

/* The registry's thread only.
 *
 * A job's listener, which may be null, gets the job's state as its data, and one of these as `ready`:
 *
 * MODREG_CANCELLED  Nobody waits any more: the caller has gone or given up, or the owner is stopping.
 *                   Returning ends the job, unless the status is MODREG_E_BUSY. With that, or with no
 *                   listener, state and arguments stay until the reply or the owner's last hook.
 * MODREG_RESUMED    Only after `resume`. MODREG_E_WAITING keeps the job. Any other status ends it, as
 *                   a handler's does, with `event->result`. */
typedef struct modreg_call_services {
    uint32_t size;
    /* Once, in the handler of a deferred function, a health hook or a drain hook. If that then returns
     * MODREG_OK, the call is pending. If it fails, or takes no token, the call is over. */
    int32_t (*defer)(modreg_context *, uint32_t state_size, uint32_t state_align, modreg_listener, modreg_reply *);
    /* A job that has no caller, and that no stop waits for. */
    int32_t (*spawn)(modreg_context *, uint32_t state_size, uint32_t state_align, modreg_listener, modreg_reply *);
    void (*resume)(modreg_context *, uint64_t id, uint32_t when);
    /* Copies `value`: the result or, with a status, the message. Only the first reply counts. */
    int32_t (*finish)(modreg_context *, uint64_t id, int32_t status, const modreg_value *value);
    /* Starts any function or, with an object, any method. The arguments are copied. A timeout is in
     * microseconds, and zero is none. The outcome waits for `expect` or `fetch`. */
    int32_t (*start)(modreg_context *, uint64_t object, const char *name, uint32_t length,
                     const modreg_value *args, uint32_t count, uint64_t timeout, uint64_t *id);
    /* Subscribes to events that wait for `fetch`: up to 32, or 16,384 in an isolated add-on. */
    int32_t (*inbox)(modreg_context *, const char *pattern, uint32_t length, uint64_t *id);
    /* The listener gets a call's outcome, once. With `will_fetch` it hears, once, only that a call
     * or inbox has something to fetch. It replaces any earlier one, and may be null. */
    int32_t (*expect)(modreg_context *, uint64_t id, modreg_listener, void *data, bool will_fetch);
    /* A call's outcome or an inbox's oldest event, or MODREG_E_WAITING. `topic` may be null. */
    int32_t (*fetch)(modreg_context *, uint64_t id, modreg_value *topic, modreg_result *result);
} modreg_call_services;

typedef struct modreg_host {
    uint32_t size;
    uint32_t abi;
    uint32_t context_size; /* How much of modreg_context and modreg_object this host fills in. */
    uint32_t object_size;
    void (*log)(modreg_context *, uint32_t level, const char *text, uint32_t length);
    /* Gives the status to return. */
    int32_t (*fail)(modreg_context *, int32_t code, const char *text, uint32_t length);
    int32_t (*query)(modreg_context *, uint32_t what, modreg_value *answer);
    /* Makes a deep copy of `value` the result. */
    void (*copy)(const modreg_value *value, modreg_result *result);
    int32_t (*call)(modreg_context *, const char *name, uint32_t length, const modreg_value *args,
                    uint32_t count, modreg_result *result);
    /* A token that skips the look-up, and goes stale when the function's module stops. */
    int32_t (*bind)(modreg_context *, const char *name, uint32_t length, uint64_t *token);
    int32_t (*call_bound)(modreg_context *, uint64_t token, const modreg_value *args, uint32_t count,
                          modreg_result *result);
    /* Each is null in a host that leaves that part out. The helpers below check. */
    const modreg_override_services *overrides;
    const modreg_object_services *objects;
    const modreg_event_services *events;
    const modreg_call_services *calls; /* An older host lacks this field: use modreg_calls. */
} modreg_host;

/* What MODREG_MODULE exports. It is constant: the host never writes to it. */
typedef struct modreg_entry {
    uint32_t magic;
    uint32_t size;
    uint32_t abi;
    uint32_t note_size;
    const void *note;                /* The descriptor of the module's ELF note. */
    const modreg_handler *callbacks; /* One for each record that has one, in order. None is null. */
    uint32_t callback_count;
} modreg_entry;

/* ---- Making values and results ---- */

#define MODREG_INLINE_ static inline __attribute__((unused))
#define MODREG_NAME_(text) (text), (uint32_t)__builtin_strlen(text)

MODREG_INLINE_ modreg_value modreg_scalar_(uint32_t kind, int64_t bits) {
    modreg_value value = {kind, 0, {bits}};
    return value;
}
MODREG_INLINE_ modreg_value modreg_null(void) { return modreg_scalar_(MODREG_NULL, 0); }
MODREG_INLINE_ modreg_value modreg_long(int64_t integer) { return modreg_scalar_(MODREG_LONG, integer); }
MODREG_INLINE_ modreg_value modreg_bool(bool truth) { return modreg_scalar_(MODREG_BOOL, truth); }
MODREG_INLINE_ modreg_value modreg_object_value(uint64_t handle) {
    return modreg_scalar_(MODREG_OBJECT, (int64_t)handle);
}
MODREG_INLINE_ modreg_value modreg_resource_value(uint64_t handle) {
    return modreg_scalar_(MODREG_RESOURCE, (int64_t)handle);
}
MODREG_INLINE_ modreg_value modreg_double(double real) {
    modreg_value value = modreg_scalar_(MODREG_DOUBLE, 0);
    value.as.real = real;
    return value;
}
MODREG_INLINE_ modreg_value modreg_bytes(const void *bytes, uint32_t length) {
    modreg_value value = {MODREG_TEXT, length, {0}};
    value.as.text = (const char *)bytes;
    return value;
}
MODREG_INLINE_ modreg_value modreg_text(const char *text) { return modreg_bytes(MODREG_NAME_(text)); }
MODREG_INLINE_ modreg_value modreg_array(const modreg_item *items, uint32_t count) {
    modreg_value value = {MODREG_ARRAY, count, {0}};
    value.as.items = items;
    return value;
}

/* Lends a descriptor, as modreg_text lends text: it stays yours to close. Whatever copies the value
 * duplicates the descriptor, so you may close it after modreg_return, modreg_finish or modreg_start_function. */
MODREG_INLINE_ modreg_value modreg_descriptor(int fd) { return modreg_scalar_(MODREG_DESCRIPTOR, fd); }

/* The number of a descriptor, or -1 if the value is none or is stale. Never close it: dup it to keep it.
 * An argument's lasts for the call. A result's lasts until the outermost callback returns or, for a
 * host, until its next call or dispatch. */
MODREG_INLINE_ int modreg_fd_of(modreg_value value) {
    if (value.kind != MODREG_DESCRIPTOR) return -1;
    if (value.length == 0) return (int)value.as.integer;
    return __atomic_load_n(&value.as.held->generation, __ATOMIC_ACQUIRE) == value.length ? value.as.held->fd : -1;
}

/* Has the host close a result's descriptor now. It holds at most 256. Harmless for any other value. */
MODREG_INLINE_ void modreg_release_fd(modreg_value value) {
    if (value.kind == MODREG_DESCRIPTOR && value.length != 0) value.as.held->release(value.as.held, value.length);
}

#ifdef __linux__
#define MODREG_IS_DESCRIPTOR_(value) ((value).kind == MODREG_DESCRIPTOR)
#else
#define MODREG_IS_DESCRIPTOR_(value) false
#endif

/* An empty result over `buffer`, to pass to a call. */
MODREG_INLINE_ modreg_result modreg_result_in(void *buffer, uint32_t capacity) {
    modreg_result result = {modreg_null(), (char *)buffer, capacity < UINT32_MAX ? capacity : capacity - 1, 0};
    return result;
}

/* Returns any value, copying text and arrays, and duplicating descriptors. */
MODREG_INLINE_ int32_t modreg_return(modreg_context *context, modreg_result *result, modreg_value value) {
    if (value.kind == MODREG_TEXT || value.kind == MODREG_ARRAY || MODREG_IS_DESCRIPTOR_(value))
        context->host->copy(&value, result);
    else
        result->value = value;
    return MODREG_OK;
}

/* Builds a text result piece by piece. Write nothing else to the result between the pieces. */
MODREG_INLINE_ void modreg_append(modreg_result *result, const void *bytes, uint32_t length) {
    uint32_t start = result->used;
    if (result->value.kind != MODREG_TEXT)
        result->value = modreg_bytes(start < result->capacity ? result->buffer + start : NULL, 0);
    result->used = length > UINT32_MAX - start ? UINT32_MAX : start + length;
    if (length == 0 || result->used > result->capacity) return;
    __builtin_memcpy(result->buffer + start, bytes, length);
    result->value.length += length;
}

/* ---- The services, with C strings ---- */

MODREG_INLINE_ void modreg_log(modreg_context *c, uint32_t level, const char *text) {
    c->host->log(c, level, MODREG_NAME_(text));
}
MODREG_INLINE_ int32_t modreg_fail(modreg_context *c, int32_t code, const char *text) {
    return c->host->fail(c, code, MODREG_NAME_(text));
}
/* Null if there is no answer. */
MODREG_INLINE_ modreg_value modreg_query(modreg_context *c, uint32_t what) {
    modreg_value answer = modreg_null();
    c->host->query(c, what, &answer);
    return answer;
}
MODREG_INLINE_ int32_t modreg_call_function(modreg_context *c, const char *name, const modreg_value *args,
                                            uint32_t count, modreg_result *result) {
    return c->host->call(c, MODREG_NAME_(name), args, count, result);
}

/* `modreg check` knows by these messages which parts the modules of a firmware use. */
#define MODREG_SERVICE_(part, call)                                                                    \
    return c->host->part ? c->host->part->call                                                         \
                         : modreg_fail(c, MODREG_E_UNSUPPORTED, "needs " #part ", which this host leaves out")

MODREG_INLINE_ int32_t modreg_override(modreg_context *c, const char *target, const char *name) {
    MODREG_SERVICE_(overrides, install(c, MODREG_NAME_(target), MODREG_NAME_(name)));
}
MODREG_INLINE_ int32_t modreg_call_next(modreg_context *c, const modreg_value *args, uint32_t count,
                                        modreg_result *result) {
    MODREG_SERVICE_(overrides, call_next(c, args, count, result));
}
MODREG_INLINE_ int32_t modreg_new_object(modreg_context *c, const char *name, const modreg_item *settings,
                                         uint32_t count, uint32_t flags, uint64_t *handle) {
    MODREG_SERVICE_(objects, create(c, MODREG_NAME_(name), settings, count, flags, handle));
}
MODREG_INLINE_ int32_t modreg_new_resource(modreg_context *c, const char *name, uint32_t flags,
                                           modreg_object *made) {
    MODREG_SERVICE_(objects, resource(c, MODREG_NAME_(name), flags, made));
}
MODREG_INLINE_ int32_t modreg_find_instance(modreg_context *c, const char *name, uint64_t *handle) {
    MODREG_SERVICE_(objects, instance(c, MODREG_NAME_(name), handle));
}
MODREG_INLINE_ int32_t modreg_access(modreg_context *c, uint64_t handle, const char *name,
                                     modreg_object *found) {
    MODREG_SERVICE_(objects, access(c, handle, MODREG_NAME_(name), found));
}
MODREG_INLINE_ int32_t modreg_call_object(modreg_context *c, uint64_t handle, const char *method,
                                          const modreg_value *args, uint32_t count, modreg_result *result) {
    MODREG_SERVICE_(objects, call_method(c, handle, MODREG_NAME_(method), args, count, result));
}
MODREG_INLINE_ int32_t modreg_drop(modreg_context *c, uint64_t handle) {
    MODREG_SERVICE_(objects, release(c, handle));
}
MODREG_INLINE_ int32_t modreg_timer(modreg_context *c, uint64_t delay, uint64_t period,
                                    modreg_listener listener, void *data, uint64_t *id) {
    MODREG_SERVICE_(events, timer(c, delay, period, listener, data, id));
}
MODREG_INLINE_ int32_t modreg_watch(modreg_context *c, int32_t fd, uint32_t interest,
                                    modreg_listener listener, void *data, uint64_t *id) {
    MODREG_SERVICE_(events, watch(c, fd, interest, listener, data, id));
}
MODREG_INLINE_ int32_t modreg_waker(modreg_context *c, modreg_wake *wake, modreg_listener listener,
                                    void *data, uint64_t *id) {
    MODREG_SERVICE_(events, wake(c, wake, listener, data, id));
}
MODREG_INLINE_ int32_t modreg_listen(modreg_context *c, const char *pattern, modreg_listener listener,
                                     void *data, uint64_t *id) {
    MODREG_SERVICE_(events, subscribe(c, MODREG_NAME_(pattern), listener, data, id));
}
MODREG_INLINE_ int32_t modreg_publish(modreg_context *c, const char *topic, modreg_value value) {
    MODREG_SERVICE_(events, emit(c, MODREG_NAME_(topic), &value));
}
MODREG_INLINE_ void modreg_cancel(modreg_context *c, uint64_t id) {
    if (c->host->events) c->host->events->cancel(c, id);
}
MODREG_INLINE_ void modreg_ring(const modreg_wake *wake) { wake->ring(wake->bell, wake->token); }

/* ---- Folders. The registry's thread only. ---- */

MODREG_INLINE_ int32_t modreg_path_(modreg_context *c, uint32_t what, const char *name, char *path, size_t size) {
    size_t length = __builtin_strlen(name), tail = length ? length + 2 : 1;
    size_t room = size > tail ? size - tail : 0;
    modreg_value folder = modreg_bytes(path, room < 65536 ? (uint32_t)room : 65536);
    int32_t status = c->host->query(c, what, &folder);
    if (status != MODREG_OK) {
        if (size) path[0] = 0;
        return status;
    }
    if (length) path[folder.length++] = '/';
    __builtin_memcpy(path + folder.length, name, length + 1);
    return MODREG_OK;
}
/* Writes the path of `name` in the module's data folder, which then exists, as a C string. With "" it is
 * the folder's own. It fails if the host has no lasting place for files, or if `size` is too small. */
MODREG_INLINE_ int32_t modreg_data_path(modreg_context *c, const char *name, char *path, size_t size) {
    return modreg_path_(c, MODREG_QUERY_DATA_DIR, name, path, size);
}
/* The same in the folder that holds the add-on's file and the rest of its release. Only read there. */
MODREG_INLINE_ int32_t modreg_shipped_path(modreg_context *c, const char *name, char *path, size_t size) {
    return modreg_path_(c, MODREG_QUERY_SHIPPED_DIR, name, path, size);
}
/* The data version of the files in the data folder, or -1 if that is empty or cannot be had. It differs from
 * DATA_VERSION only while the module starts on a copy of another version's files. Convert them or fail
 * before startup returns, since the copy then counts as the declared version. */
MODREG_INLINE_ int64_t modreg_found_data_version(modreg_context *c) {
    modreg_value found = modreg_query(c, MODREG_QUERY_FOUND_DATA_VERSION);
    return found.kind == MODREG_LONG ? found.as.integer : -1;
}

/* ---- Calls that finish later ---- */

/* Null if this host has no deferred calls. */
MODREG_INLINE_ const modreg_call_services *modreg_calls(const modreg_context *c) {
    return c->host->size >= offsetof(modreg_host, calls) + sizeof(void *) ? c->host->calls : NULL;
}
MODREG_INLINE_ int32_t modreg_no_calls_(modreg_context *c) {
    return modreg_fail(c, MODREG_E_UNSUPPORTED, "needs a newer host, or one that does not leave deferred calls out");
}

/* Takes the reply token, with `state_size` bytes of state. `cancelled` may be null. */
MODREG_INLINE_ int32_t modreg_defer(modreg_context *c, uint32_t state_size, modreg_listener cancelled,
                                    modreg_reply *reply) {
    if (!modreg_calls(c)) return modreg_no_calls_(c);
    return modreg_calls(c)->defer(c, state_size, MODREG_ALIGNOF_(max_align_t), cancelled, reply);
}
MODREG_INLINE_ int32_t modreg_reply_(modreg_context *c, const modreg_reply *reply, int32_t status, modreg_value value) {
    return c ? modreg_calls(c)->finish(c, reply->id, status, &value)
             : reply->post(reply->mailbox, reply->id, status, &value);
}
/* Replies. In a callback pass its context, and on a thread of your own NULL. A thread's result that
 * finds no room within two seconds becomes MODREG_E_FULL, for this and for the caller. */
MODREG_INLINE_ int32_t modreg_finish(modreg_context *c, const modreg_reply *reply, modreg_value result) {
    return modreg_reply_(c, reply, MODREG_OK, result);
}
MODREG_INLINE_ int32_t modreg_finish_failed(modreg_context *c, const modreg_reply *reply, int32_t code,
                                            const char *text) {
    return modreg_reply_(c, reply, code ? code : MODREG_E_FAILED, modreg_text(text));
}

/* Starts a call. Unless this fails, `listener` gets its one outcome later, in `event->status` and
 * `event->value`. Without a listener a failure is logged. `id`, for modreg_cancel, may be null. */
MODREG_INLINE_ int32_t modreg_start_on(modreg_context *c, uint64_t object, const char *name, const modreg_value *args,
                                       uint32_t count, uint64_t timeout, modreg_listener listener, void *data,
                                       uint64_t *id) {
    uint64_t own;
    if (!modreg_calls(c)) return modreg_no_calls_(c);
    if (!id) id = &own;
    int32_t status = modreg_calls(c)->start(c, object, MODREG_NAME_(name), args, count, timeout, id);
    return status != MODREG_OK ? status : modreg_calls(c)->expect(c, *id, listener, data, false);
}
MODREG_INLINE_ int32_t modreg_start_function(modreg_context *c, const char *name, const modreg_value *args,
                                             uint32_t count, uint64_t timeout, modreg_listener listener,
                                             void *data, uint64_t *id) {
    return modreg_start_on(c, 0, name, args, count, timeout, listener, data, id);
}

#ifdef __cplusplus
}
#endif

/* ---- Declaring a module ----
 *
 * List its items once, in a macro, and end the file with MODREG_MODULE:
 *
 *     #define FAN(X)                                                        \
 *         X(SETTING, speed, "int(0, 100)", "runtime", "50", "In percent.")  \
 *         X(FUNCTION, spin, fan_spin, "(seconds:l | reverse:b) -> b", "Spins it.")
 *
 *     MODREG_SETTINGS(fan_settings, FAN);
 *     MODREG_HANDLER(fan_spin) { ... ((const fan_settings *)context->settings)->speed.as.integer ... }
 *     MODREG_MODULE(fan, "1.0.0", "Drives a fan.", FAN);
 *
 * X(AUTHOR, text)
 * X(FLAGS, MODREG_THREADS | MODREG_UNMAPPABLE)
 * X(REQUIRES, "name >=1.2, <2")       and OPTIONAL, CONFLICTS; the range may be left out
 * X(SHARED, type)                     and LOCAL
 * X(HOOK, hook, handler)              any name in the table above modreg_handler, up to health
 * X(HANDOVER, handler, version)
 * X(DATA_VERSION, number)             of the files in its data folder; 0 if it is left out
 * X(SETTING, name, type, flags, default, description)
 *     type: bool, int, int(MIN, MAX), size, double, text, path, choice(A, B)
 *     flags: "", or runtime and secret with a comma between them
 * X(ON_CHANGE, handler)               right after its setting
 * X(FUNCTION, name, handler, signature, description)
 * X(DEFERRED, name, handler, signature, description)   a function that may finish later
 * X(DRAIN, handler)                   the module's before any class, or else the current class's
 * X(NEEDS, "deferred calls")          refuses a host without them; DEFERRED and DRAIN imply it
 * X(OVERRIDE, name, handler, signature, description)   the signature "(*)" fits any function
 * X(CLASS, name, state_type, kind, description)        then its HOOKs, CLASS_SETTINGs, METHODs and
 *                                                      DEFERRED_METHODs
 * X(RESOURCE, name, state_type, description)           then X(HOOK, destructor, handler) */

/* Several threads may call it at once. Each has its own local state; shared state is yours to guard. */
#define MODREG_THREADS 1u
/* No thread, destructor or other callback of its own outlives shutdown, so it may be unmapped. */
#define MODREG_UNMAPPABLE 2u

#define MODREG_UNUSED_ __attribute__((unused))

/* Begins a modreg_handler, with the parameters context, args, count and result. */
#define MODREG_HANDLER(name)                                                                           \
    static int32_t name(modreg_context *context MODREG_UNUSED_, const modreg_value *args MODREG_UNUSED_, \
                        uint32_t count MODREG_UNUSED_, modreg_result *result MODREG_UNUSED_)

/* Begins a modreg_listener, with the parameters context and event. */
#define MODREG_LISTENER(name)                                                                          \
    static int32_t name(modreg_context *context MODREG_UNUSED_, const modreg_event *event MODREG_UNUSED_)

/* Defines a struct to cast context->settings to, with a modreg_value for each SETTING. */
#define MODREG_SETTINGS(type, LIST) typedef struct { LIST(MODREG_FIELDS_) } type
/* The same for context->object->settings, from a list that holds one class. */
#define MODREG_CLASS_SETTINGS(type, LIST) typedef struct { LIST(MODREG_CLASS_FIELDS_) } type

/* Each item gives its records, and then one fragment for one of the other passes over the list. */
#define MODREG_AUTHOR_(P, text) P("a" text "\0", NONE, )
#define MODREG_FLAGS_(P, flags) P("", FLAGS, | (flags))
#define MODREG_REQUIRES_(P, text) P("R" text "\0", NONE, )
#define MODREG_OPTIONAL_(P, text) P("W" text "\0", NONE, )
#define MODREG_CONFLICTS_(P, text) P("X" text "\0", NONE, )
#define MODREG_SHARED_(P, type) P("", SHARED, type)
#define MODREG_LOCAL_(P, type) P("", LOCAL, type)
#define MODREG_HOOK_(P, hook, handler) P("H" #hook "\0", CALLBACK, handler)
#define MODREG_HANDOVER_(P, handler, version) P("Hhandover " #version "\0", CALLBACK, handler)
#define MODREG_QUOTED_(text) #text
#define MODREG_DATA_VERSION_(P, number) P("K" MODREG_QUOTED_(number) "\0", NONE, )
#define MODREG_ON_CHANGE_(P, handler) P("Hchange\0", CALLBACK, handler)
#define MODREG_SETTING_(P, name, type, flags, value, about)                                            \
    P("S" #name "\t" type "\t" flags "\t" value "\0d" about "\0", FIELD, name)
#define MODREG_CLASS_SETTING_(P, name, type, flags, value, about)                                      \
    P("P" #name "\t" type "\t" flags "\t" value "\0d" about "\0", CLASS_FIELD, name)
#define MODREG_FUNCTION_(P, name, handler, signature, about) P("F" #name signature "\0d" about "\0", CALLBACK, handler)
#define MODREG_METHOD_(P, name, handler, signature, about) P("M" #name signature "\0d" about "\0", CALLBACK, handler)
#define MODREG_DEFERRED_(P, name, handler, signature, about) P("D" #name signature "\0d" about "\0", CALLBACK, handler)
#define MODREG_DEFERRED_METHOD_(P, name, handler, signature, about)                                    \
    P("E" #name signature "\0d" about "\0", CALLBACK, handler)
#define MODREG_DRAIN_(P, handler) P("Gdrain\0", CALLBACK, handler)
#define MODREG_NEEDS_(P, what) P("U" what "\0", NONE, )
#define MODREG_OVERRIDE_(P, name, handler, signature, about) P("O" #name signature "\0d" about "\0", CALLBACK, handler)
#define MODREG_CLASS_(P, name, type, kind, about) P("C" #name "\t" kind "\0d" about "\0", STATE, type)
#define MODREG_RESOURCE_(P, name, type, about) P("T" #name "\0d" about "\0", STATE, type)

/* MODREG_IS_<pass>_<fragment>_ exists only for a pass's own fragment, and shifts the arguments. */
#define MODREG_SECOND_(first, second, ...) second
#define MODREG_CHOOSE_(...) MODREG_SECOND_(__VA_ARGS__)
#define MODREG_DROP_(x)
#define MODREG_PICK_(probe, x) MODREG_CHOOSE_(probe, MODREG_DROP_, ~)(x)

/* The ## keeps a name such as `linux` from being expanded as a macro. */
#define MODREG_TEXT_OF_(text, what, x) text
#define MODREG_RECORDS_(kind, ...) MODREG_##kind##_(MODREG_TEXT_OF_, ##__VA_ARGS__)

#define MODREG_AS_IS_(x) x
#define MODREG_IS_FLAGS_FLAGS_ ~, MODREG_AS_IS_
#define MODREG_FLAGS_OF_(text, what, x) MODREG_PICK_(MODREG_IS_FLAGS_##what##_, x)
#define MODREG_ALL_FLAGS_(kind, ...) MODREG_##kind##_(MODREG_FLAGS_OF_, __VA_ARGS__)

#define MODREG_LISTED_(x) x,
#define MODREG_IS_CALLBACK_CALLBACK_ ~, MODREG_LISTED_
#define MODREG_CALLBACK_OF_(text, what, x) MODREG_PICK_(MODREG_IS_CALLBACK_##what##_, x)
#define MODREG_CALLBACKS_(kind, ...) MODREG_##kind##_(MODREG_CALLBACK_OF_, __VA_ARGS__)

#define MODREG_MEMBER_(x) modreg_value x;
#define MODREG_IS_FIELD_FIELD_ ~, MODREG_MEMBER_
#define MODREG_FIELD_OF_(text, what, x) MODREG_PICK_(MODREG_IS_FIELD_##what##_, x)
#define MODREG_FIELDS_(kind, ...) MODREG_##kind##_(MODREG_FIELD_OF_, __VA_ARGS__)
#define MODREG_IS_OWN_CLASS_FIELD_ ~, MODREG_MEMBER_
#define MODREG_CLASS_FIELD_OF_(text, what, x) MODREG_PICK_(MODREG_IS_OWN_##what##_, x)
#define MODREG_CLASS_FIELDS_(kind, ...) MODREG_##kind##_(MODREG_CLASS_FIELD_OF_, __VA_ARGS__)

/* Size and alignment in one number, so that a missing item counts as no bytes. */
#define MODREG_PACKED_(type) | (uint64_t)sizeof(type) << 32 | (MODREG_ALIGNOF_(type) - 1)
#define MODREG_UNPACKED_(packed) (uint32_t)((uint64_t)(packed) >> 32), (uint32_t)(packed) + 1
#define MODREG_IS_SHARED_SHARED_ ~, MODREG_PACKED_
#define MODREG_SHARED_OF_(text, what, x) MODREG_PICK_(MODREG_IS_SHARED_##what##_, x)
#define MODREG_SHARED_STATE_(kind, ...) MODREG_##kind##_(MODREG_SHARED_OF_, __VA_ARGS__)
#define MODREG_IS_LOCAL_LOCAL_ ~, MODREG_PACKED_
#define MODREG_LOCAL_OF_(text, what, x) MODREG_PICK_(MODREG_IS_LOCAL_##what##_, x)
#define MODREG_LOCAL_STATE_(kind, ...) MODREG_##kind##_(MODREG_LOCAL_OF_, __VA_ARGS__)

#define MODREG_PAIR_(type) sizeof(type), MODREG_ALIGNOF_(type),
#define MODREG_IS_PAIR_STATE_ ~, MODREG_PAIR_
#define MODREG_PAIR_OF_(text, what, x) MODREG_PICK_(MODREG_IS_PAIR_##what##_, x)
#define MODREG_CLASS_STATES_(kind, ...) MODREG_##kind##_(MODREG_PAIR_OF_, __VA_ARGS__)
#define MODREG_ONE_(type) +1
#define MODREG_IS_COUNTED_STATE_ ~, MODREG_ONE_
#define MODREG_COUNT_OF_(text, what, x) MODREG_PICK_(MODREG_IS_COUNTED_##what##_, x)
#define MODREG_CLASS_COUNT_(kind, ...) MODREG_##kind##_(MODREG_COUNT_OF_, __VA_ARGS__)

/* The first pass names what is wrong with an item. A kind that has no MODREG_CHECK_<kind>_ is unknown. */
#ifdef __cplusplus
#define MODREG_ASSERT_ static_assert
#else
#define MODREG_ASSERT_ __extension__ _Static_assert
#endif
#define MODREG_UNKNOWN_(kind, ...) MODREG_ASSERT_(0, "modreg: " kind " is no kind of item: modreg.h lists them");
#define MODREG_ANY_(...)
#define MODREG_SIGNED_(kind, name, handler, signature, ...)                                            \
    MODREG_ASSERT_(sizeof #name == 1 || __builtin_strncmp(signature, "(", 1) == 0,                     \
                   "modreg: the signature of " #name " starts at its parenthesis, as in (a:l) -> l, without the name");
#define MODREG_CHECKS_(kind, ...) MODREG_CHOOSE_(MODREG_CHECK_##kind##_, MODREG_UNKNOWN_, ~)(#kind, __VA_ARGS__)
#define MODREG_CHECK_FUNCTION_ ~, MODREG_SIGNED_
#define MODREG_CHECK_METHOD_ ~, MODREG_SIGNED_
#define MODREG_CHECK_DEFERRED_ ~, MODREG_SIGNED_
#define MODREG_CHECK_DEFERRED_METHOD_ ~, MODREG_SIGNED_
#define MODREG_CHECK_OVERRIDE_ ~, MODREG_SIGNED_
#define MODREG_CHECK_AUTHOR_ ~, MODREG_ANY_
#define MODREG_CHECK_FLAGS_ ~, MODREG_ANY_
#define MODREG_CHECK_REQUIRES_ ~, MODREG_ANY_
#define MODREG_CHECK_OPTIONAL_ ~, MODREG_ANY_
#define MODREG_CHECK_CONFLICTS_ ~, MODREG_ANY_
#define MODREG_CHECK_SHARED_ ~, MODREG_ANY_
#define MODREG_CHECK_LOCAL_ ~, MODREG_ANY_
#define MODREG_CHECK_HOOK_ ~, MODREG_ANY_
#define MODREG_CHECK_HANDOVER_ ~, MODREG_ANY_
#define MODREG_CHECK_DATA_VERSION_ ~, MODREG_ANY_
#define MODREG_CHECK_ON_CHANGE_ ~, MODREG_ANY_
#define MODREG_CHECK_SETTING_ ~, MODREG_ANY_
#define MODREG_CHECK_CLASS_SETTING_ ~, MODREG_ANY_
#define MODREG_CHECK_DRAIN_ ~, MODREG_ANY_
#define MODREG_CHECK_NEEDS_ ~, MODREG_ANY_
#define MODREG_CHECK_CLASS_ ~, MODREG_ANY_
#define MODREG_CHECK_RESOURCE_ ~, MODREG_ANY_

/* The entry's pointer in the link section, marked so that --gc-sections keeps it. GCC for bare metal
 * ignores the attribute retain, but its assembler knows the flag. */
#ifdef __has_attribute
#if __has_attribute(retain) && defined(__linux__)
#define MODREG_SLOT_(slot, entry)                                                                      \
    __attribute__((retain, used, section("modreg_modules"))) static const modreg_entry *const slot = &entry
#elif __has_attribute(retain) && defined(__ELF__) && !defined(__PIC__) && __SIZEOF_POINTER__ == 4
#define MODREG_SLOT_(slot, entry)                                                                      \
    __asm__(".pushsection modreg_modules, \"aR\"\n.balign 4\n.4byte " #entry "\n.popsection")
#endif
#endif
#ifndef MODREG_SLOT_
#define MODREG_SLOT_(slot, entry)                                                                      \
    __attribute__((used, section("modreg_modules"))) static const modreg_entry *const slot = &entry
#endif

/* A firmware links the parser of notes only if a slot points to it. A built-in in Rust needs none. */
#if !defined(MODREG_BARE_H) && (!defined(__linux__) || (defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'))
MODREG_EXTERN_ const modreg_entry modreg_note_indexer_;
#define MODREG_INDEXER_SLOT_(slot) MODREG_SLOT_(slot, modreg_note_indexer_);
#else
#define MODREG_INDEXER_SLOT_(slot)
#endif

/* The entry points to a copy of the descriptor, since patchelf moves a note and writes over its old
 * place. A firmware has no program headers to find a note by, so it gets only that copy, and an add-on
 * for one only the note. Without aligned(4), a compiler may align the note to 32, and readers then
 * find nothing. */
#ifdef MODREG_BARE_H
#define MODREG_DESCRIPTOR_OF_(note) &note.descriptor
#else
#define MODREG_DESCRIPTOR_OF_(note) &note##_copy
#endif
#if defined(__linux__) || defined(MODREG_BARE_H)
#define MODREG_NOTE_(note, type, ...)                                                                  \
    __attribute__((section(".note.modreg"), used, aligned(4))) static const struct {                   \
        uint32_t head[3];                                                                              \
        char owner[8];                                                                                 \
        type descriptor;                                                                               \
    } note = {{7, sizeof(type), 1}, "modreg", __VA_ARGS__};
#else
#define MODREG_NOTE_(note, type, ...)
#endif

/* Emits the note, the entry modreg_module_<name>, and its pointer in the link section. */
#define MODREG_MODULE(name, version, description, LIST)                                                \
    LIST(MODREG_CHECKS_)                                                                               \
    MODREG_EMIT_(modreg_note_##name, modreg_callbacks_##name, modreg_module_##name, modreg_slot_##name, \
                 "N" #name "\0d" description "\0V" version "\0" LIST(MODREG_RECORDS_),                 \
                 (2 LIST(MODREG_CLASS_COUNT_)), LIST)

#define MODREG_DESCRIPTOR_(text, states, LIST)                                                         \
    {{16, MODREG_ABI, 0 LIST(MODREG_ALL_FLAGS_), states, MODREG_UNPACKED_(0 LIST(MODREG_SHARED_STATE_)), \
      MODREG_UNPACKED_(0 LIST(MODREG_LOCAL_STATE_)), LIST(MODREG_CLASS_STATES_)},                      \
     text}

#define MODREG_EMIT_(note, callbacks, entry, slot, text, states, LIST)                                 \
    typedef struct {                                                                                   \
        uint32_t words[4 + 2 * states];                                                                \
        char records[(sizeof(text) + 3) / 4 * 4];                                                      \
    } note##_type;                                                                                     \
    MODREG_NOTE_(note, note##_type, MODREG_DESCRIPTOR_(text, states, LIST))                            \
    static const note##_type note##_copy = MODREG_DESCRIPTOR_(text, states, LIST);                     \
    static const modreg_handler callbacks[] = {LIST(MODREG_CALLBACKS_) NULL};                          \
    MODREG_EXTERN_ __attribute__((visibility("default"))) const modreg_entry entry;                    \
    __attribute__((used))                                                                              \
    const modreg_entry entry = {MODREG_MAGIC, sizeof(modreg_entry), MODREG_ABI, sizeof note##_copy,    \
                                MODREG_DESCRIPTOR_OF_(note), callbacks,                                \
                                sizeof callbacks / sizeof *callbacks - 1};                             \
    MODREG_INDEXER_SLOT_(slot##_indexer)                                                               \
    MODREG_SLOT_(slot, entry)

#endif
