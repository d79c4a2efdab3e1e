/* An imitation of libcuda. Its cuInit asks of the sandbox what a real one is known to, it counts
 * GPUs as CUDA is documented to, and it works the reference suite's kernel out on the CPU.
 * The build defines DRIVER_VERSION, STATUS, WSL and DEVICES, which is as in the stub's nvml.c. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

const char version[] = DRIVER_VERSION;

typedef char Uuid[96];
static Uuid visible[16];
static int visible_count;

static int opens(const char *path) { return close(open(path, O_RDWR)) == 0; }

/* The GPUs whose nodes can be opened, narrowed by CUDA_VISIBLE_DEVICES. */
static void enumerate(void) {
    Uuid all[16], uuid;
    char node[32];
    int count = 0, minor, length;
    for (const char *line = DEVICES; sscanf(line, "%95s %d %*[^\n]%n", uuid, &minor, &length) == 2;
         line += length) {
        snprintf(node, sizeof node, "/dev/nvidia%d", minor);
        if (*uuid == 'G' && (WSL || opens(node))) strcpy(all[count++], uuid);
    }
    const char *asked = getenv("CUDA_VISIBLE_DEVICES");
    visible_count = 0;
    if (!asked || !strncmp(asked, "MIG-", 4)) {
        memcpy(visible, all, sizeof all);
        visible_count = count;
        return;
    }
    for (char *entry = strtok(strdupa(asked), ","); entry; entry = strtok(NULL, ",")) {
        int index = *entry == 'G' ? 0 : atoi(entry);
        while (*entry == 'G' && index < count && strncmp(all[index], entry, strlen(entry))) index++;
        if (index < 0 || index >= count) return;
        strcpy(visible[visible_count++], all[index]);
    }
}

int cuInit(unsigned flags) {
    char comm[64];
    (void)flags;
    if (STATUS < 0) raise(SIGKILL);
    if (STATUS) return STATUS;
    if (!opens(WSL ? "/dev/dxg" : "/dev/nvidiactl")) return 100;
#ifdef MAKES_UVM
    symlink("null", "/dev/nvidia-uvm");
#endif
    if (!WSL && !opens("/dev/nvidia-uvm")) return 999;
    enumerate();
    if (!visible_count) return 100;
    snprintf(comm, sizeof comm, "/proc/self/task/%d/comm", getpid());
    return opens(comm) && close(memfd_create("cuda", 0)) == 0 ? 0 : 304;
}

int cuDeviceGetCount(int *count) { return *count = visible_count, 0; }
int cuDeviceGet(int *device, int index) { return *device = index, index < visible_count ? 0 : 101; }

int cuDeviceGetUuid_v2(unsigned char bytes[16], int device) {
    const char *text = visible[device] + strlen("GPU-");
    for (int i = 0; i < 16; i++, text += 2)
        if (sscanf(text += *text == '-', "%2hhx", &bytes[i]) != 1) return 1;
    return 0;
}

int cuDevicePrimaryCtxRetain() { return 0; }
int cuDevicePrimaryCtxRelease_v2() { return 0; }
int cuCtxSetCurrent() { return 0; }
int cuCtxSynchronize() { return 0; }
int cuModuleLoadData(void **module, const char *ptx) { return *module = strdup(ptx), 0; }
int cuModuleGetFunction(void **kernel, char *module, const char *name) {
    return (*kernel = strstr(module, name)) ? 0 : 500;
}
int cuMemAlloc_v2(void **pointer, size_t size) { return !(*pointer = malloc(size)); }
int cuMemcpyHtoD_v2(void *to, const void *from, size_t size) { return !memcpy(to, from, size); }
int cuMemcpyDtoH_v2(void *to, const void *from, size_t size) { return !memcpy(to, from, size); }

int cuLaunchKernel(void *kernel, unsigned blocks, unsigned y, unsigned z, unsigned threads,
                   unsigned b, unsigned c, unsigned shared, void *stream, void **parameters) {
    const float *weights = *(float **)parameters[0], *points = *(float **)parameters[2];
    unsigned hidden = *(unsigned *)parameters[1], count = *(unsigned *)parameters[3];
    float *scores = *(float **)parameters[4];
    for (unsigned i = 0; i < count && i < blocks * threads; i++) {
        scores[i] = weights[4 * hidden];
        for (const float *unit = weights; unit < weights + 4 * hidden; unit += 4) {
            float sum = unit[0] * points[2 * i] + unit[1] * points[2 * i + 1] + unit[2];
            scores[i] += sum > 0 ? unit[3] * sum : 0;
        }
    }
    return 0;
}
