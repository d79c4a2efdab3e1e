/* The stub's NVML: idle GPUs, as `description` lists them.
 * The build defines DRIVER_VERSION, MARK, DEVICES and ROOM. */

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "devices.h"

enum {
    SUCCESS = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
};

typedef struct { unsigned long long total, free, used; } Memory;
typedef struct { unsigned version; unsigned long long total, reserved, free, used; } MemoryV2;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
} Pci;

const char sealrun_stub[] = MARK;

/* sealrun writes this into the compiled file. Each line is `UUID NUMBER BYTES MAJOR.MINOR NAME`,
 * and a MIG device's line follows its GPU's. */
char sealrun_stub_description[ROOM] = DEVICES;

static Device devices[128];
static unsigned device_count, gpu_count;
static atomic_int users;

__attribute__((constructor)) static void read_description(void) {
    const char *line = sealrun_stub_description;
    Device *gpu = NULL;
    while (device_count < sizeof devices / sizeof *devices) {
        Device *it = &devices[device_count];
        int length = 0;
        if (sscanf(line, "%95s %u %llu %d.%d %95[^\n]%n", it->uuid, &it->number, &it->memory,
                   &it->major, &it->minor, it->name, &length) != 6)
            return;
        if (gpu && !strncmp(it->uuid, "MIG-", 4)) {
            it->parent = gpu;
            it->index = gpu->instances++;
        } else {
            gpu = it;
            it->index = gpu_count++;
        }
        device_count++;
        line += length;
    }
}

Device *stub_device(const Device *parent, unsigned index) {
    for (unsigned i = 0; i < device_count; i++)
        if (devices[i].parent == parent && devices[i].index == index) return &devices[i];
    return NULL;
}

/* A handle is the address of an entry of `devices`. */
static int known(const Device *device) {
    for (unsigned i = 0; i < device_count; i++)
        if (device == &devices[i]) return 1;
    return 0;
}
static int is_gpu(const Device *device) { return known(device) && !device->parent; }
static int is_mig(const Device *device) { return known(device) && device->parent; }

#define REQUIRE(condition)                         \
    do {                                           \
        if (users <= 0) return UNINITIALIZED;      \
        if (!(condition)) return INVALID_ARGUMENT; \
    } while (0)

/* The body of a call that stores one value. */
#define ANSWER(condition, place, ...) \
    REQUIRE((condition) && (place));  \
    *(place) = (__VA_ARGS__);         \
    return SUCCESS

/* The body of a call that stores a string. */
#define ANSWER_TEXT(condition, text)                    \
    REQUIRE((condition) && buffer);                     \
    if (strlen(text) >= size) return INSUFFICIENT_SIZE; \
    strcpy(buffer, text);                               \
    return SUCCESS

int nvmlInit_v2(void) { users++; return SUCCESS; }
int nvmlInit(void) { return nvmlInit_v2(); }
int nvmlInitWithFlags(unsigned flags) { (void)flags; return nvmlInit_v2(); }
int nvmlShutdown(void) { REQUIRE(1); users--; return SUCCESS; }

const char *nvmlErrorString(int error) {
    switch (error) {
    case SUCCESS: return "Success";
    case UNINITIALIZED: return "Uninitialized";
    case INVALID_ARGUMENT: return "Invalid Argument";
    case NOT_SUPPORTED: return "Not Supported";
    case NOT_FOUND: return "Not Found";
    case INSUFFICIENT_SIZE: return "Insufficient Size";
    default: return "Unknown Error";
    }
}

int nvmlSystemGetDriverVersion(char *buffer, unsigned size) { ANSWER_TEXT(1, DRIVER_VERSION); }
int nvmlSystemGetNVMLVersion(char *buffer, unsigned size) { ANSWER_TEXT(1, "13." DRIVER_VERSION); }
int nvmlSystemGetCudaDriverVersion_v2(int *version) { ANSWER(1, version, CUDA_VERSION); }
int nvmlSystemGetCudaDriverVersion(int *version) { ANSWER(1, version, CUDA_VERSION); }

int nvmlDeviceGetCount_v2(unsigned *count) { ANSWER(1, count, gpu_count); }
int nvmlDeviceGetCount(unsigned *count) { return nvmlDeviceGetCount_v2(count); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **handle) {
    ANSWER(index < gpu_count, handle, stub_device(NULL, index));
}
int nvmlDeviceGetHandleByIndex(unsigned index, Device **handle) {
    return nvmlDeviceGetHandleByIndex_v2(index, handle);
}
int nvmlDeviceGetHandleByUUID(const char *uuid, Device **handle) {
    REQUIRE(uuid);
    for (unsigned i = 0; i < device_count; i++)
        if (!strcmp(uuid, devices[i].uuid)) { ANSWER(1, handle, &devices[i]); }
    return NOT_FOUND;
}

int nvmlDeviceGetName(Device *it, char *buffer, unsigned size) { ANSWER_TEXT(known(it), it->name); }
int nvmlDeviceGetUUID(Device *it, char *buffer, unsigned size) { ANSWER_TEXT(known(it), it->uuid); }
int nvmlDeviceGetIndex(Device *it, unsigned *index) { ANSWER(known(it), index, it->index); }
int nvmlDeviceGetMinorNumber(Device *it, unsigned *minor) { ANSWER(is_gpu(it), minor, it->number); }
int nvmlDeviceGetMemoryInfo(Device *it, Memory *memory) {
    ANSWER(known(it), memory, (Memory){it->memory, it->memory, 0});
}
int nvmlDeviceGetMemoryInfo_v2(Device *it, MemoryV2 *memory) {
    ANSWER(known(it), memory, (MemoryV2){memory->version, it->memory, 0, it->memory, 0});
}
int nvmlDeviceGetUtilizationRates(Device *it, Utilization *rates) {
    ANSWER(is_gpu(it), rates, (Utilization){0, 0});
}
int nvmlDeviceGetTemperature(Device *it, int sensor, unsigned *celsius) {
    ANSWER(is_gpu(it) && sensor == 0, celsius, CELSIUS);
}
int nvmlDeviceGetPowerUsage(Device *it, unsigned *power) { ANSWER(is_gpu(it), power, MILLIWATTS); }
int nvmlDeviceGetPowerManagementLimit(Device *it, unsigned *power) {
    ANSWER(is_gpu(it), power, MILLIWATTS_LIMIT);
}
int nvmlDeviceGetEnforcedPowerLimit(Device *it, unsigned *power) {
    return nvmlDeviceGetPowerManagementLimit(it, power);
}
int nvmlDeviceGetCudaComputeCapability(Device *it, int *major, int *minor) {
    REQUIRE(is_gpu(it) && major && minor);
    *major = it->major;
    *minor = it->minor;
    return SUCCESS;
}
int nvmlDeviceGetPciInfo_v3(Device *it, Pci *pci) {
    REQUIRE(is_gpu(it) && pci);
    *pci = (Pci){.device = stub_slot(it), .device_id = 0x1EB810DE};
    snprintf(pci->legacy_bus_id, sizeof pci->legacy_bus_id, "0000:00:%02X.0", pci->device & 0xff);
    snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:00:%02X.0", pci->device);
    return SUCCESS;
}
int nvmlDeviceGetComputeRunningProcesses_v3(Device *it, unsigned *count, void *processes) {
    (void)processes;
    ANSWER(known(it), count, 0);
}
int nvmlDeviceGetGraphicsRunningProcesses_v3(Device *it, unsigned *count, void *processes) {
    return nvmlDeviceGetComputeRunningProcesses_v3(it, count, processes);
}

int nvmlDeviceGetMigMode(Device *it, unsigned *current, unsigned *pending) {
    REQUIRE(is_gpu(it) && current && pending);
    /* MIG came with compute capability 8. */
    if (it->major < 8 && !it->instances) return NOT_SUPPORTED;
    *current = *pending = it->instances > 0;
    return SUCCESS;
}
int nvmlDeviceGetMaxMigDeviceCount(Device *it, unsigned *count) {
    ANSWER(is_gpu(it), count, it->instances ? 7 : 0);
}
int nvmlDeviceGetMigDeviceHandleByIndex(Device *it, unsigned index, Device **handle) {
    REQUIRE(is_gpu(it) && handle);
    return (*handle = stub_device(it, index)) ? SUCCESS : NOT_FOUND;
}
int nvmlDeviceIsMigDeviceHandle(Device *it, unsigned *is) { ANSWER(known(it), is, is_mig(it)); }
int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(Device *it, Device **gpu) {
    ANSWER(is_mig(it), gpu, it->parent);
}
int nvmlDeviceGetGpuInstanceId(Device *it, unsigned *id) { ANSWER(is_mig(it), id, it->number); }
int nvmlDeviceGetComputeInstanceId(Device *it, unsigned *id) { ANSWER(is_mig(it), id, 0); }
