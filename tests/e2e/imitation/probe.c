/* What the conformance suite does from inside a sandbox, without the cost of starting Python. */

#include <arpa/inet.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
    if (count == 3 && !strcmp(words[1], "connect")) {
        struct sockaddr_in to = {AF_INET, htons(atoi(words[2])), {htonl(INADDR_LOOPBACK)}};
        return connect(socket(AF_INET, SOCK_STREAM, 0), (struct sockaddr *)&to, sizeof to) != 0;
    }
    if (count == 3 && !strcmp(words[1], "load")) {
        void *library = dlopen(words[2], RTLD_NOW);
        if (!library) return 1;
        puts("loaded");
        fflush(stdout);
        getchar();
        return dlclose(library);
    }
    /* Stops by itself at 1 GiB, so that a limit that does not hold harms nothing. */
    for (int blocks = 0; count == 2 && !strcmp(words[1], "eat") && blocks < 1024; blocks++)
        memset(malloc(1 << 20), 1, 1 << 20);
    return 0;
}
