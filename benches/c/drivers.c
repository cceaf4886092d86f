/* The workloads of a host in C: drivers WORK COUNT, in the folder of the fixtures. Prints ns each. */
#define _GNU_SOURCE
#include "modreg_host.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

typedef int64_t (*adder)(int64_t, int64_t);

MODREG_STORAGE(storage, 10, 160, 32768, 0, 0);

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

__attribute__((noinline)) static int64_t by_pointer(adder add, int64_t count) {
    int64_t sum = 0;
    for (; count > 0; count--) sum = add(sum, 1);
    return sum;
}

__attribute__((noinline)) static int64_t by_bound(const modreg_bound *bound, int64_t count) {
    const modreg_bound add = *bound;
    modreg_value args[2];
    modreg_result result;
    int64_t sum = 0;
    for (; count > 0; count--) {
        args[0].as.integer = sum;
        args[1].as.integer = 1;
        if (modreg_invoke(&add, args, &result) != MODREG_OK) return -1;
        sum = result.value.as.integer;
    }
    return sum;
}

/* The table that ext.h's hosts have: a search for the module, and then for its function. */
static struct {
    char name[16];
    struct {
        char name[16];
        adder add;
    } functions[16];
} table[10];

static char asked[4096][3][24];

static int64_t by_strcmp(int64_t count) {
    int64_t sum = 0;
    for (; count > 0; count--) {
        int module = 0, function = 0;
        while (strcmp(table[module].name, asked[count % 4096][0]) != 0) module++;
        while (strcmp(table[module].functions[function].name, asked[count % 4096][1]) != 0) function++;
        sum = table[module].functions[function].add(sum, 1);
    }
    return sum;
}

static int64_t by_dlsym(void *library, int64_t count) {
    int64_t sum = 0;
    for (; count > 0; count--) sum = ((adder)dlsym(library, asked[count % 4096][2]))(sum, 1);
    return sum;
}

/* Runs a whole program, and prints its peak RSS in KiB too. */
static int spawn(int64_t count, char **command) {
    double start = now(), peak = 0;
    for (int64_t left = count; left > 0; left--) {
        struct rusage usage;
        int status;
        pid_t child = fork();
        if (child == 0) _exit(dup2(open("/dev/null", O_WRONLY), 1) < 0 || execv(command[0], command));
        if (wait4(child, &status, 0, &usage) != child || status != 0) return 1;
        peak += (double)usage.ru_maxrss;
    }
    return printf("%f %f\n", (now() - start) / (double)count, peak / (double)count) < 0;
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    int64_t count = atoll(argv[2]);
    if (strcmp(argv[1], "spawn") == 0) return spawn(count, argv + 3);
    void *library = dlopen("./plain.so", RTLD_NOW);
    modreg *registry = MODREG_CREATE(storage);
    modreg_bound add;
    if (!library || modreg_load(registry, "./counter.so") || modreg_bind(registry, "counter.add", "ll", 'l', &add)) return 1;
    for (int at = 0; at < 160; at++) {
        char symbol[24];
        snprintf(table[at / 16].name, 16, "mod%d", at / 16);
        snprintf(table[at / 16].functions[at % 16].name, 16, "func_%d", at % 16);
        snprintf(symbol, sizeof symbol, "mod%d_func_%d", at / 16, at % 16);
        table[at / 16].functions[at % 16].add = (adder)dlsym(library, symbol);
    }
    for (int at = 0; at < 4096; at++) {
        int module = rand() % 10, function = rand() % 16;
        snprintf(asked[at][0], 24, "mod%d", module);
        snprintf(asked[at][1], 24, "func_%d", function);
        snprintf(asked[at][2], 24, "mod%d_func_%d", module, function);
    }
    double start = now();
    int64_t sum = strcmp(argv[1], "pointer") == 0  ? by_pointer((adder)dlsym(library, "add"), count)
                  : strcmp(argv[1], "bound") == 0  ? by_bound(&add, count)
                  : strcmp(argv[1], "strcmp") == 0 ? by_strcmp(count)
                                                   : by_dlsym(library, count);
    printf("%f\n", (now() - start) / (double)count);
    return sum != count;
}
