/* The least that a host can be. */
#include <dlfcn.h>
#include <stdio.h>

int main(void) {
    void *library = dlopen("./add.so", RTLD_NOW);
    long long (*add)(long long, long long) = library ? (long long (*)(long long, long long))dlsym(library, "add") : NULL;
    return add == NULL || printf("%lld\n", add(2, 40)) < 0;
}
