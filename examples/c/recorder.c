/* Appends events to a file, one a line: the topic, a space, and the value. It knows no emitter. */
#define _POSIX_C_SOURCE 200809L
#include "modreg.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    int fd;
    int64_t written;
} recorder_state;

typedef struct {
    char text[4096];
    size_t length; /* Counts on past the end. */
} line;

#define RECORDER(X)                                                                                    \
    X(FLAGS, MODREG_UNMAPPABLE)                                                                        \
    X(SHARED, recorder_state)                                                                          \
    X(HOOK, startup, start)                                                                            \
    X(HOOK, shutdown, stop)                                                                            \
    X(SETTING, file, "path", "", "events.log", "The file to append to.")                               \
    X(SETTING, topic, "text", "", "*", "The topic, or with a final * all that start so.")              \
    X(FUNCTION, written, written, "() -> l", "How many events it has written.")

MODREG_SETTINGS(recorder_settings, RECORDER);

__attribute__((format(printf, 2, 3))) static void put(line *out, const char *format, ...) {
    if (out->length >= sizeof out->text) return;
    va_list values;
    va_start(values, format);
    out->length += (size_t)vsnprintf(out->text + out->length, sizeof out->text - out->length, format, values);
    va_end(values);
}

static void put_value(line *out, const modreg_value *value) {
    switch (value->kind) {
    case MODREG_NULL: put(out, "null"); break;
    case MODREG_LONG: put(out, "%" PRId64, value->as.integer); break;
    case MODREG_DOUBLE: put(out, "%.17g", value->as.real); break;
    case MODREG_BOOL: put(out, "%s", value->as.integer ? "true" : "false"); break;
    case MODREG_TEXT:
        put(out, "\"");
        for (uint32_t at = 0; at < value->length; at++) {
            unsigned char byte = (unsigned char)value->as.text[at];
            put(out, byte < ' ' || byte == 0x7f || byte == '"' || byte == '\\' ? "\\x%02x" : "%c", byte);
        }
        put(out, "\"");
        break;
    case MODREG_ARRAY:
        put(out, "[");
        for (uint32_t at = 0; at < value->length; at++) {
            const modreg_item *item = &value->as.items[at];
            if (at > 0) put(out, ", ");
            if (item->key.kind != MODREG_NULL) {
                put_value(out, &item->key);
                put(out, ": ");
            }
            put_value(out, &item->value);
        }
        put(out, "]");
        break;
    default: put(out, "@%" PRIx64, value->as.handle);
    }
}

static int32_t fail_on_file(modreg_context *context) {
    char message[512];
    const recorder_settings *settings = (const recorder_settings *)context->settings;
    snprintf(message, sizeof message, "%s: %s", settings->file.as.text, strerror(errno));
    return modreg_fail(context, MODREG_E_SYSTEM, message);
}

MODREG_LISTENER(record) {
    recorder_state *state = (recorder_state *)context->shared;
    line out;
    out.length = 0;
    put(&out, "%.*s ", (int)event->topic.length, event->topic.as.text);
    put_value(&out, &event->value);
    put(&out, "\n");
    if (out.length >= sizeof out.text) return modreg_fail(context, 1, "an event is longer than 4096 bytes");
    /* A short write sets no errno of its own. */
    errno = ENOSPC;
    if (write(state->fd, out.text, out.length) != (ssize_t)out.length) return fail_on_file(context);
    state->written++;
    return MODREG_OK;
}

MODREG_HANDLER(start) {
    const recorder_settings *settings = (const recorder_settings *)context->settings;
    recorder_state *state = (recorder_state *)context->shared;
    int32_t status = modreg_listen(context, settings->topic.as.text, record, NULL, NULL);
    if (status != MODREG_OK) return status;
    state->fd = open(settings->file.as.text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    return state->fd < 0 ? fail_on_file(context) : MODREG_OK;
}

MODREG_HANDLER(stop) { return close(((recorder_state *)context->shared)->fd) < 0 ? fail_on_file(context) : MODREG_OK; }

MODREG_HANDLER(written) {
    return modreg_return(context, result, modreg_long(((recorder_state *)context->shared)->written));
}

MODREG_MODULE(recorder, "1.0.0", "Appends events to a file.", RECORDER);
