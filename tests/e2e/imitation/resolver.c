/* Preloaded, it never answers for slow.localhost, and gives 127.0.0.1 for every other name. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <string.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **found) {
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    while (name && strcmp(name, "slow.localhost") == 0)
        pause();
    return real("127.0.0.1", service, hints, found);
}
