/* Adds two integers through sd-bus with no daemon: sd_bus_peer COUNT. It prints nanoseconds for one call,
 * no figure for memory, and context switches for one call.
 *
 * It declares the few functions that it uses, since libsystemd's headers would upgrade the machine's systemd. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

typedef struct bus bus;
typedef struct message message;
typedef struct { uint64_t halves[2]; } server_id;

int sd_bus_new(bus **);
int sd_bus_set_fd(bus *, int, int);
int sd_bus_set_server(bus *, int, server_id);
int sd_bus_start(bus *);
int sd_bus_process(bus *, message **);
int sd_bus_wait(bus *, uint64_t);
int sd_bus_add_object(bus *, void *, const char *, int (*)(message *, void *, void *), void *);
int sd_bus_call_method(bus *, const char *, const char *, const char *, const char *, void *, message **, const char *, ...);
int sd_bus_reply_method_return(message *, const char *, ...);
int sd_bus_message_read(message *, const char *, ...);
message *sd_bus_message_unref(message *);

static int add(message *call, void *data, void *error) {
    int64_t a, b;
    (void)data, (void)error;
    return sd_bus_message_read(call, "xx", &a, &b) < 0 ? -1 : sd_bus_reply_method_return(call, "x", a + b);
}

static bus *open_bus(int fd, int is_server) {
    bus *own;
    if (sd_bus_new(&own) < 0 || sd_bus_set_fd(own, fd, fd) < 0 ||
        (is_server && sd_bus_set_server(own, 1, (server_id){{1, 1}}) < 0) || sd_bus_start(own) < 0)
        exit(1);
    return own;
}

static int64_t next(bus *client, int64_t sum) {
    message *reply;
    if (sd_bus_call_method(client, NULL, "/counter", "peer.Counter", "Add", NULL, &reply, "xx", sum, (int64_t)1) < 0 ||
        sd_bus_message_read(reply, "x", &sum) < 0)
        exit(1);
    sd_bus_message_unref(reply);
    return sum;
}

static long switches(int who) {
    struct rusage usage;
    getrusage(who, &usage);
    return usage.ru_nvcsw + usage.ru_nivcsw;
}

int main(int argc, char **argv) {
    int ends[2];
    int64_t count = argc > 1 ? atoll(argv[1]) : 0, sum = 0;
    if (count <= 0 || socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) return 1;
    if (fork() == 0) {
        close(ends[0]);
        bus *server = open_bus(ends[1], 1);
        sd_bus_add_object(server, NULL, "/counter", add, NULL);
        for (int done; (done = sd_bus_process(server, NULL)) >= 0;)
            if (done == 0 && sd_bus_wait(server, UINT64_MAX) < 0) break;
        return 0;
    }
    bus *client = open_bus(ends[0], 0);
    next(client, 0);
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    while (sum < count) sum = next(client, sum);
    clock_gettime(CLOCK_MONOTONIC, &end);
    close(ends[0]);
    wait(NULL);
    double time = (end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec);
    printf("%f nan %f\n", time / count, (double)(switches(RUSAGE_SELF) + switches(RUSAGE_CHILDREN)) / count);
    return 0;
}
