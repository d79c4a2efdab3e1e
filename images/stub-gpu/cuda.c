/* The stub's libcuda. It cannot compute, so it says that there is no device: the CUDA runtime and
 * the frameworks above it then fall back cleanly. The build defines MARK. */

enum { SUCCESS = 0, INVALID_VALUE = 1, NOT_INITIALIZED = 3, NO_DEVICE = 100 };

int cuDriverGetVersion(int *version) {
    if (!version) return INVALID_VALUE;
    *version = 13000;
    return SUCCESS;
}

int cuInit(unsigned flags) {
    (void)flags;
    return NO_DEVICE;
}

int cuDeviceGetCount(int *count) {
    if (count) *count = 0;
    return NOT_INITIALIZED;
}

int cuGetErrorName(int error, const char **name) {
    if (!name) return INVALID_VALUE;
    *name = error == NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_NOT_INITIALIZED";
    return SUCCESS;
}

int cuGetErrorString(int error, const char **text) {
    (void)error;
    if (!text) return INVALID_VALUE;
    *text = MARK " has no CUDA device";
    return SUCCESS;
}
