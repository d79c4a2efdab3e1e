/* The stub's NVML: one idle Tesla T4, with the figures of Colab's.
 * The build defines DRIVER_VERSION and DEVICE_UUID. */

#include <stdatomic.h>
#include <string.h>

#ifndef DEVICE_NAME
#define DEVICE_NAME "Tesla T4"
#endif
#ifndef DEVICE_MINOR
#define DEVICE_MINOR 0
#endif

#define MEMORY_BYTES 16106127360ULL
#define CUDA_VERSION 13000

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

static atomic_int users;
/* Its address is the handle of the only device. */
static char the_device;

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

static int answer_text(int valid, char *buffer, unsigned size, const char *text) {
    REQUIRE(valid && buffer);
    if (strlen(text) >= size) return INSUFFICIENT_SIZE;
    strcpy(buffer, text);
    return SUCCESS;
}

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

int nvmlSystemGetDriverVersion(char *buffer, unsigned size) {
    return answer_text(1, buffer, size, DRIVER_VERSION);
}
int nvmlSystemGetNVMLVersion(char *buffer, unsigned size) {
    return answer_text(1, buffer, size, "13." DRIVER_VERSION);
}
int nvmlSystemGetCudaDriverVersion_v2(int *version) { ANSWER(1, version, CUDA_VERSION); }
int nvmlSystemGetCudaDriverVersion(int *version) { ANSWER(1, version, CUDA_VERSION); }

int nvmlDeviceGetCount_v2(unsigned *count) { ANSWER(1, count, 1); }
int nvmlDeviceGetCount(unsigned *count) { return nvmlDeviceGetCount_v2(count); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) {
    ANSWER(index == 0, handle, &the_device);
}
int nvmlDeviceGetHandleByIndex(unsigned index, void **handle) {
    return nvmlDeviceGetHandleByIndex_v2(index, handle);
}
int nvmlDeviceGetHandleByUUID(const char *uuid, void **handle) {
    REQUIRE(uuid);
    return strcmp(uuid, DEVICE_UUID) ? NOT_FOUND : nvmlDeviceGetHandleByIndex_v2(0, handle);
}

int nvmlDeviceGetName(void *device, char *buffer, unsigned size) {
    return answer_text(device == &the_device, buffer, size, DEVICE_NAME);
}
int nvmlDeviceGetUUID(void *device, char *buffer, unsigned size) {
    return answer_text(device == &the_device, buffer, size, DEVICE_UUID);
}
int nvmlDeviceGetIndex(void *device, unsigned *index) { ANSWER(device == &the_device, index, 0); }
int nvmlDeviceGetMinorNumber(void *device, unsigned *minor) {
    ANSWER(device == &the_device, minor, DEVICE_MINOR);
}
int nvmlDeviceGetMemoryInfo(void *device, Memory *memory) {
    ANSWER(device == &the_device, memory, (Memory){MEMORY_BYTES, MEMORY_BYTES, 0});
}
int nvmlDeviceGetMemoryInfo_v2(void *device, MemoryV2 *memory) {
    ANSWER(device == &the_device, memory,
           (MemoryV2){memory->version, MEMORY_BYTES, 0, MEMORY_BYTES, 0});
}
int nvmlDeviceGetUtilizationRates(void *device, Utilization *rates) {
    ANSWER(device == &the_device, rates, (Utilization){0, 0});
}
int nvmlDeviceGetCudaComputeCapability(void *device, int *major, int *minor) {
    REQUIRE(device == &the_device && major && minor);
    *major = 7;
    *minor = 5;
    return SUCCESS;
}
int nvmlDeviceGetPciInfo_v3(void *device, Pci *pci) {
    ANSWER(device == &the_device, pci,
           (Pci){"0000:00:04.0", 0, 0, 4, 0x1EB810DE, 0, "00000000:00:04.0"});
}
int nvmlDeviceGetMigMode(void *device, unsigned *current, unsigned *pending) {
    REQUIRE(device == &the_device && current && pending);
    return NOT_SUPPORTED;
}
int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, void *processes) {
    (void)processes;
    ANSWER(device == &the_device, count, 0);
}
