/* The stub's devices, which its NVML reads and its nvidia-smi shares. */

#include <stddef.h>

#define CUDA_VERSION 13000
/* Every device idles at these. */
#define CELSIUS 35
#define MILLIWATTS 9000
#define MILLIWATTS_LIMIT 70000

typedef struct Device {
    char name[96], uuid[96];
    unsigned long long memory;
    int major, minor;
    /* A GPU's minor number, or the id of a MIG device's GPU instance. */
    unsigned number;
    /* Its place among the GPUs, or among its parent's MIG devices. */
    unsigned index;
    unsigned instances;
    struct Device *parent;
} Device;

/* A GPU if `parent` is NULL, and else one of its MIG devices. NULL past the last. */
Device *stub_device(const Device *parent, unsigned index);

/* Colab's T4 is in slot 4. */
static inline unsigned stub_slot(const Device *gpu) { return 4 + gpu->index; }
