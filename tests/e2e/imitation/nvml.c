/* An NVML that passes for a real one: the stub's, without its mark and with real ones' faults.
 * A GPU named `lost` has fallen off the bus, and one with 0 bytes shares the host's memory. */

#include <fcntl.h>
#include <unistd.h>

#define MARK "an imitation"
#define ROOM 4096
#define nvmlInit_v2 working_init
#define nvmlInitWithFlags working_init_with_flags
#define nvmlDeviceGetMinorNumber working_minor
#define nvmlDeviceGetHandleByIndex_v2 working_handle
#define nvmlDeviceGetMemoryInfo working_memory
#define nvmlDeviceGetMemoryInfo_v2 working_memory_v2
#include "../../../images/stub-gpu/nvml.c"
#undef nvmlInit_v2
#undef nvmlInitWithFlags
#undef nvmlDeviceGetMinorNumber
#undef nvmlDeviceGetHandleByIndex_v2
#undef nvmlDeviceGetMemoryInfo
#undef nvmlDeviceGetMemoryInfo_v2

enum { NO_PERMISSION = 4, GPU_IS_LOST = 15 };

int nvmlInit_v2(void) { return STATUS ? STATUS : working_init(); }
int nvmlInitWithFlags(unsigned flags) { return STATUS ? STATUS : working_init_with_flags(flags); }
int nvmlDeviceGetMinorNumber(Device *it, unsigned *minor) {
    return WSL ? NOT_SUPPORTED : working_minor(it, minor);
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device **handle) {
    int status = working_handle(index, handle);
    return status == SUCCESS && !strcmp((*handle)->name, "lost") ? GPU_IS_LOST : status;
}

static int memory_status(const Device *it) {
    if (it->instances && close(open("/dev/nvidia-caps/nvidia-cap2", O_RDONLY))) return NO_PERMISSION;
    return it->memory ? SUCCESS : NOT_SUPPORTED;
}
int nvmlDeviceGetMemoryInfo(Device *it, Memory *memory) {
    return memory_status(it) ? memory_status(it) : working_memory(it, memory);
}
int nvmlDeviceGetMemoryInfo_v2(Device *it, MemoryV2 *memory) {
    return memory_status(it) ? memory_status(it) : working_memory_v2(it, memory);
}
