/* An NVML that passes for a real one: the stub's, without its mark. */

#define MARK "an imitation"
#define ROOM 4096
#define nvmlInit_v2 working_init
#define nvmlInitWithFlags working_init_with_flags
#define nvmlDeviceGetMinorNumber working_minor
#include "../../../images/stub-gpu/nvml.c"
#undef nvmlInit_v2
#undef nvmlInitWithFlags
#undef nvmlDeviceGetMinorNumber

int nvmlInit_v2(void) { return STATUS ? STATUS : working_init(); }
int nvmlInitWithFlags(unsigned flags) { return STATUS ? STATUS : working_init_with_flags(flags); }
int nvmlDeviceGetMinorNumber(Device *it, unsigned *minor) {
    return WSL ? NOT_SUPPORTED : working_minor(it, minor);
}
