/* modreg: what the typed callers of `modreg bind --lang c` are made of.
 *
 * Each generated function takes a modreg_caller, which says who calls and whether to wait:
 *
 *     static counter_binding counter;                                     zeroed, and one for each thread
 *     int64_t sum;
 *     counter_call_add(modreg_as_host(registry), &counter, 2, 40, &sum);   in a host
 *     counter_call_add(modreg_as_module(context), &counter, 2, 40, &sum);  in a module's callback
 *
 * A function is looked up and checked at its first call, and again whenever its module has restarted.
 * If it no longer takes or returns what the caller was written for, the status is MODREG_E_ARGUMENTS,
 * and nothing has run.
 *
 * An optional argument is a pointer, which is null to leave it out. A result's pointer may be null,
 * unless that is text or an array. Those need a modreg_result from modreg_result_in. A descriptor is lent
 * in both directions: never close that of a result, which lasts as modreg_fd_of says, but dup it to keep it.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef MODREG_CALLER_H
#define MODREG_CALLER_H

#include "modreg.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As in modreg_host.h. A module that names none of these links against nothing. */
struct modreg;
int32_t modreg_find_(struct modreg *, uint64_t object, const char *name, uint64_t *token, modreg_value *signature);
int32_t modreg_call_found_(struct modreg *, uint64_t object, const char *name, uint64_t token,
                           const modreg_value *args, uint32_t count, modreg_result *result);
int32_t modreg_start_found_(struct modreg *, uint64_t object, const char *name, const modreg_value *args,
                            uint32_t count, uint64_t timeout,
                            void (*recipient)(void *, uint64_t, int32_t, const modreg_value *), void *data,
                            uint64_t *ticket);
int32_t modreg_refuse_(struct modreg *, const char *message);

/* One function of a generated header, and its arguments. */
typedef struct modreg_typed_ {
    const char *owner; /* A module or an instance, unless there is an object. */
    uint64_t object;
    const char *name;
    const char *signature; /* From its parenthesis on. */
    uint64_t *token;       /* Zero until it has been found. */
    const modreg_value *args;
    uint32_t count;
    modreg_result *result;
} modreg_typed_;

/* Make one with a modreg_as_ function. Its fields are private. */
typedef struct modreg_caller {
    int32_t (*find)(void *self, uint64_t object, const char *name, uint64_t *token, modreg_value *signature);
    int32_t (*enter)(const struct modreg_caller *, const modreg_typed_ *, const char *name);
    int32_t (*refuse)(void *self, const char *message);
    void *self;
    bool starts;
    uint64_t timeout;
    modreg_listener listener;
    void (*recipient)(void *, uint64_t, int32_t, const modreg_value *);
    void *data;
    uint64_t *id;
} modreg_caller;

/* ---- Comparing signatures ---- */

typedef struct modreg_span_ {
    const char *at, *end;
} modreg_span_;

/* Takes the type of the next parameter from `rest`. After the last one, `rest` starts at the parenthesis. */
MODREG_INLINE_ bool modreg_next_type_(modreg_span_ *rest, modreg_span_ *type, bool *optional) {
    for (; rest->at < rest->end && *rest->at != ':'; rest->at++) {
        if (*rest->at == ')') return false;
        if (*rest->at == '|') *optional = true;
    }
    if (rest->at == rest->end) return false;
    type->at = ++rest->at;
    while (rest->at < rest->end && *rest->at != ',' && *rest->at != '|' && *rest->at != ')') rest->at++;
    type->end = rest->at;
    return true;
}

/* White space does not count. */
MODREG_INLINE_ bool modreg_same_type_(modreg_span_ a, modreg_span_ b) {
    for (;; a.at++, b.at++) {
        while (a.at < a.end && *a.at <= ' ') a.at++;
        while (b.at < b.end && *b.at <= ' ') b.at++;
        if (a.at == a.end || b.at == b.end) return a.at == a.end && b.at == b.end;
        if (*a.at != *b.at) return false;
    }
}

/* Whether a function that is `now` takes every call of one that `was`, and gives the same result. */
MODREG_INLINE_ bool modreg_serves_(modreg_span_ was, modreg_span_ now) {
    modreg_span_ old_type, new_type;
    bool was_optional = false, is_optional = false;
    while (modreg_next_type_(&was, &old_type, &was_optional))
        if (!modreg_next_type_(&now, &new_type, &is_optional) || !modreg_same_type_(old_type, new_type) ||
            (was_optional && !is_optional))
            return false;
    while (modreg_next_type_(&now, &new_type, &is_optional))
        if (!is_optional) return false;
    return modreg_same_type_(was, now);
}

/* ---- Binding and calling ---- */

#define MODREG_FULL_NAME_SIZE_ 96

MODREG_INLINE_ modreg_span_ modreg_span_of_(const char *text) {
    modreg_span_ span = {text, text + __builtin_strlen(text)};
    return span;
}

/* Joins the pieces into a C string, which is cut to fit. */
MODREG_INLINE_ void modreg_join_(char *out, size_t size, const modreg_span_ *pieces, size_t count) {
    size_t used = 0;
    for (size_t piece = 0; piece < count; piece++)
        for (const char *at = pieces[piece].at; at < pieces[piece].end && used + 1 < size; at++) out[used++] = *at;
    out[used] = 0;
}

MODREG_INLINE_ int32_t modreg_name_(const modreg_caller *caller, const modreg_typed_ *call, char *name) {
    const char *owner = call->object ? "" : call->owner;
    if (owner == NULL || __builtin_strlen(owner) > 31)
        return caller->refuse(caller->self, "a class's binding needs an object, or the name of an instance");
    const modreg_span_ pieces[] = {modreg_span_of_(owner), modreg_span_of_(call->object ? "" : "."),
                                   modreg_span_of_(call->name)};
    modreg_join_(name, MODREG_FULL_NAME_SIZE_, pieces, 3);
    return MODREG_OK;
}

/* Looks the function up and checks it. Afterwards `name` has its full name. */
MODREG_INLINE_ int32_t modreg_find_typed_(const modreg_caller *caller, const modreg_typed_ *call, char *name) {
    uint64_t token = 0;
    modreg_value found = modreg_text(call->signature);
    int32_t status = modreg_name_(caller, call, name);
    if (status == MODREG_OK) status = caller->find(caller->self, call->object, name, &token, &found);
    if (status != MODREG_OK) return status;
    const modreg_span_ was = modreg_span_of_(call->signature), now = {found.as.text, found.as.text + found.length};
    if (modreg_serves_(was, now)) {
        *call->token = token;
        return MODREG_OK;
    }
    char message[256];
    const modreg_span_ pieces[] = {modreg_span_of_(name), modreg_span_of_(" is now "), now,
                                   modreg_span_of_(", but its caller was written for "), was};
    modreg_join_(message, sizeof message, pieces, 5);
    return caller->refuse(caller->self, message);
}

MODREG_INLINE_ int32_t modreg_bind_typed_(const modreg_caller *caller, const modreg_typed_ *call) {
    char name[MODREG_FULL_NAME_SIZE_];
    return modreg_find_typed_(caller, call, name);
}

/* Bit N of `given` is set if argument N is there. `kind` is that of a result which is a scalar or a handle. */
MODREG_INLINE_ int32_t modreg_call_typed_(const modreg_caller *caller, modreg_typed_ *call, uint32_t given,
                                          uint32_t kind) {
    char name[MODREG_FULL_NAME_SIZE_];
    if (given & (given + 1)) return caller->refuse(caller->self, "only the last arguments can be left out");
    for (call->count = 0; given >> call->count;) call->count++;
    /* A method of an object, and a call that is started, go by name. No token would tell of a restart. */
    uint64_t known = call->object || caller->starts ? 0 : *call->token;
    int32_t status = known ? caller->enter(caller, call, "") : MODREG_E_STALE;
    /* A worker refuses a stale token as that of the module which has its row now. */
    if (status == MODREG_E_STALE || status == MODREG_E_WRONG_THREAD) {
        int32_t found = modreg_find_typed_(caller, call, name);
        if (found != MODREG_OK) return found;
        /* With the same token, the function has run and the failure is its own. */
        if (known == 0 || known != *call->token) status = caller->enter(caller, call, name);
    }
    if (status == MODREG_OK && !caller->starts && kind != MODREG_NULL && call->result->value.kind != kind)
        return caller->refuse(caller->self, "the method returns another type than its caller was written for");
    return status;
}

/* ---- Who calls ---- */

/* A module cannot ask for the signature of an object's method. The host checks the arguments of each call. */
MODREG_INLINE_ int32_t modreg_module_find_(void *self, uint64_t object, const char *name, uint64_t *token,
                                           modreg_value *signature) {
    modreg_context *c = (modreg_context *)self;
    if (object) return MODREG_OK;
    int32_t status = c->host->bind(c, MODREG_NAME_(name), token);
    *signature = modreg_long((int64_t)*token);
    return status != MODREG_OK ? status : c->host->query(c, MODREG_QUERY_SIGNATURE, signature);
}
MODREG_INLINE_ int32_t modreg_module_call_(const modreg_caller *caller, const modreg_typed_ *call, const char *name) {
    modreg_context *c = (modreg_context *)caller->self;
    if (!call->object) return c->host->call_bound(c, *call->token, call->args, call->count, call->result);
    /* A host that has given out an object has these services. */
    if (!c->host->objects) return modreg_fail(c, MODREG_E_STALE, "this host has no objects");
    return c->host->objects->call_method(c, call->object, MODREG_NAME_(name), call->args, call->count, call->result);
}
MODREG_INLINE_ int32_t modreg_module_start_(const modreg_caller *caller, const modreg_typed_ *call, const char *name) {
    return modreg_start_on((modreg_context *)caller->self, call->object, name, call->args, call->count,
                           caller->timeout, caller->listener, caller->data, caller->id);
}
MODREG_INLINE_ int32_t modreg_module_refuse_(void *self, const char *message) {
    return modreg_fail((modreg_context *)self, MODREG_E_ARGUMENTS, message);
}

MODREG_INLINE_ int32_t modreg_host_find_(void *self, uint64_t object, const char *name, uint64_t *token,
                                         modreg_value *signature) {
    return modreg_find_((struct modreg *)self, object, name, token, signature);
}
MODREG_INLINE_ int32_t modreg_host_call_(const modreg_caller *caller, const modreg_typed_ *call, const char *name) {
    return modreg_call_found_((struct modreg *)caller->self, call->object, name, *call->token, call->args, call->count,
                              call->result);
}
MODREG_INLINE_ int32_t modreg_host_start_(const modreg_caller *caller, const modreg_typed_ *call, const char *name) {
    return modreg_start_found_((struct modreg *)caller->self, call->object, name, call->args, call->count,
                               caller->timeout, caller->recipient, caller->data, caller->id);
}
MODREG_INLINE_ int32_t modreg_host_refuse_(void *self, const char *message) {
    return modreg_refuse_((struct modreg *)self, message);
}

/* A module's callback, which cannot wait for a deferred function. */
MODREG_INLINE_ modreg_caller modreg_as_module(modreg_context *context) {
    modreg_caller caller = {modreg_module_find_, modreg_module_call_, modreg_module_refuse_, context, false, 0,
                            NULL, NULL, NULL, NULL};
    return caller;
}

/* A host or a worker. It waits for a deferred function, as modreg_call does. */
MODREG_INLINE_ modreg_caller modreg_as_host(struct modreg *registry) {
    modreg_caller caller = {modreg_host_find_, modreg_host_call_, modreg_host_refuse_, registry, false, 0,
                            NULL, NULL, NULL, NULL};
    return caller;
}

/* These two start the call, as modreg_start_function and modreg_start_call do with the same arguments.
 * The outcome comes later, and the generated function leaves its result alone. */
MODREG_INLINE_ modreg_caller modreg_as_module_starting(modreg_context *context, uint64_t timeout,
                                                       modreg_listener listener, void *data, uint64_t *id) {
    modreg_caller caller = {modreg_module_find_, modreg_module_start_, modreg_module_refuse_, context, true, timeout,
                            listener, NULL, data, id};
    return caller;
}
MODREG_INLINE_ modreg_caller modreg_as_host_starting(struct modreg *registry, uint64_t timeout,
                                                     void (*recipient)(void *data, uint64_t ticket, int32_t status,
                                                                       const modreg_value *value),
                                                     void *data, uint64_t *ticket) {
    modreg_caller caller = {modreg_host_find_, modreg_host_start_, modreg_host_refuse_, registry, true, timeout,
                            NULL, recipient, data, ticket};
    return caller;
}

#ifdef __cplusplus
}
#endif

#endif
