/* A libcuda whose cuInit asks of the sandbox what a real one is known to. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

const char version[] = DRIVER_VERSION;

static int opens(const char *path) { return close(open(path, O_RDWR)) == 0; }

int cuInit(unsigned flags) {
    char comm[64];
    (void)flags;
    if (STATUS < 0) raise(SIGKILL);
    if (STATUS) return STATUS;
    if (!opens(WSL ? "/dev/dxg" : "/dev/nvidiactl")) return 100;
    if (!WSL && !opens("/dev/nvidia-uvm")) return 999;
    snprintf(comm, sizeof comm, "/proc/self/task/%d/comm", getpid());
    return opens(comm) && close(memfd_create("cuda", 0)) == 0 ? 0 : 304;
}

int cuDeviceGetCount(int *count) {
    *count = 1;
    return 0;
}
