/* An imitation of libcuda. It opens and maps device nodes as public system-call traces of a real one
 * show, it counts GPUs as CUDA is documented to, and it works the reference suite's kernel out on
 * the CPU. The build defines DRIVER_VERSION, STATUS, CONTEXT_STATUS, MAPS_UVM, WSL and DEVICES,
 * which is as in the stub's nvml.c. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

const char version[] = DRIVER_VERSION;

/* When nvidia-uvm is mapped. The traces show the first; the others are drivers that differ. */
enum { WITH_CONTEXT, WITH_INIT, WITH_INIT_ANYWHERE, NEVER };

typedef struct {
    char uuid[96], node[32];
    int capability, is_instance, is_first;
} Gpu;
static Gpu visible[16];
static int visible_count;

static int opens(const char *path) { return close(open(path, O_RDWR)) == 0; }

/* The driver reserves a range of addresses, and then maps a node into it. */
static int map(const char *path, int is_fixed) {
    int node = open(path, O_RDWR);
    void *place = is_fixed ? mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) : NULL;
    place = mmap(place, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED * is_fixed, node, 0);
    close(node);
    return place != MAP_FAILED;
}

/* The GPUs whose nodes can be opened. A GPU in MIG mode is replaced by its instances. */
static int reachable(Gpu *all) {
    char name[96];
    Gpu it = {0};
    int count = 0, number, length, is_open = 0;
    for (const char *line = DEVICES;
         sscanf(line, "%95s %d %*u %d.%*d %95[^\n]%n", it.uuid, &number, &it.capability, name,
                &length) == 4;
         line += length) {
        int follows_instance = it.is_instance;
        it.is_instance = *it.uuid == 'M';
        it.is_first = !it.is_instance || !follows_instance;
        if (!it.is_instance) {
            snprintf(it.node, sizeof it.node, "/dev/nvidia%d", number);
            is_open = strcmp(name, "lost") && (WSL || opens(it.node));
        }
        if (is_open) all[it.is_instance && it.is_first ? count - 1 : count++] = it;
    }
    return count;
}

/* The fastest comes first, unless the bus's order is asked for. */
static void sort(Gpu *all, int count) {
    const char *order = getenv("CUDA_DEVICE_ORDER");
    if (order && !strcmp(order, "PCI_BUS_ID")) return;
    for (int end = 1; end < count; end++)
        for (int i = end; i > 0 && all[i].capability > all[i - 1].capability; i--) {
            Gpu faster = all[i];
            all[i] = all[i - 1];
            all[i - 1] = faster;
        }
}

static Gpu *named(Gpu *all, int count, const char *entry) {
    int is_uuid = *entry == 'G' || *entry == 'M', index = atoi(entry);
    for (Gpu *it = all; it < all + count; it++)
        if (is_uuid ? !strncmp(it->uuid, entry, strlen(entry)) : it->is_first && index-- == 0)
            return it;
    return NULL;
}

static void enumerate(void) {
    Gpu all[16], *next;
    int count = reachable(all);
    sort(all, count);
    const char *asked = getenv("CUDA_VISIBLE_DEVICES");
    visible_count = asked ? 0 : count;
    memcpy(visible, all, sizeof all);
    for (char *entry = asked ? strtok(strdupa(asked), ",") : NULL;
         entry && (next = named(all, count, entry)); entry = strtok(NULL, ","))
        visible[visible_count++] = *next;
    /* A process that can have a MIG instance gets one, and nothing else. */
    for (int i = 0; i < visible_count; i++)
        if (visible[i].is_instance) visible[0] = visible[i], visible_count = 1;
}

/* A client that reaches the daemon needs the daemon's shared memory too. */
static int is_half_connected_to_mps(void) {
    struct sockaddr_un control = {AF_UNIX};
    const char *pipes = getenv("CUDA_MPS_PIPE_DIRECTORY");
    snprintf(control.sun_path, sizeof control.sun_path, "%s/control",
             pipes ? pipes : "/tmp/nvidia-mps");
    int client = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    int is_reached = connect(client, (struct sockaddr *)&control, sizeof control) == 0;
    close(client);
    return is_reached && !opens("/dev/shm/cuda.shm");
}

int cuInit(unsigned flags) {
    char comm[64];
    (void)flags;
    if (STATUS < 0) raise(SIGKILL);
    if (STATUS) return STATUS;
    if (!opens(WSL ? "/dev/dxg" : "/dev/nvidiactl")) return 100;
#ifdef MAKES_UVM
    close(open("/dev/nvidia-uvm", O_CREAT | O_RDWR, 0666));
#endif
    if (!WSL && !opens("/dev/nvidia-uvm")) return 999;
    if (is_half_connected_to_mps()) return 805;
    enumerate();
    if (!visible_count) return 100;
    for (int i = 0; i < visible_count && !WSL; i++)
        if (!map(visible[i].node, 0)) return 304;
    if (MAPS_UVM == WITH_INIT || MAPS_UVM == WITH_INIT_ANYWHERE)
        map("/dev/nvidia-uvm", MAPS_UVM == WITH_INIT);
    snprintf(comm, sizeof comm, "/proc/self/task/%d/comm", getpid());
    return opens(comm) && close(memfd_create("cuda", 0)) == 0 ? 0 : 304;
}

int cuDeviceGetCount(int *count) { return *count = visible_count, 0; }
int cuDeviceGet(int *device, int index) { return *device = index, index < visible_count ? 0 : 101; }

int cuDeviceGetUuid_v2(unsigned char bytes[16], int device) {
    const char *text = visible[device].uuid + strlen("GPU-");
    for (int i = 0; i < 16; i++, text += 2)
        if (sscanf(text += *text == '-', "%2hhx", &bytes[i]) != 1) return 1;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    if (device < 0 || device >= visible_count) return 101;
    /* Only the GPU whose node is nvidia3 is ever busy. */
    if (CONTEXT_STATUS && !strcmp(visible[device].node, "/dev/nvidia3")) return CONTEXT_STATUS;
    *context = &visible[device];
    if (WSL) return 0;
    return map(visible[device].node, 1) && (MAPS_UVM == NEVER || map("/dev/nvidia-uvm", 1)) ? 0 : 304;
}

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
