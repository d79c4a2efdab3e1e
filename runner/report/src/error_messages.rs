//! What programs print when they miss something that a sandbox withholds, in lower case.

pub const NETWORK: [&str; 12] = [
    "network is unreachable",
    "enetunreach",
    "temporary failure in name resolution",
    "eai_again",
    "could not resolve host",
    "couldn't resolve host",
    "name or service not known",
    "failed to resolve",
    "dns error",
    "network connectivity is disabled",
    "network was disabled",
    "couldn't connect to 'https://huggingface.co'",
];
pub const HOST_SERVICE: [&str; 2] = ["connection refused", "econnrefused"];
pub const OVERLAY: [&str; 5] = [
    "invalid cross-device link",
    "exdev",
    "cross-device link not permitted",
    "value too large for defined data type",
    "eoverflow",
];
pub const MOUNT_POINT: [&str; 2] = ["device or resource busy", "ebusy"];
pub const BUBBLEWRAP: [&str; 3] = [
    "bwrap: can't mount proc",
    "bwrap: creating new namespace failed",
    "bwrap: setting up uid map",
];
pub const GPU: [&str; 7] = [
    "no cuda",
    "cuda is not available",
    "cuda not available",
    "no nvidia driver",
    "libcuda.so",
    "libnvidia-ml",
    "nvmlerror",
];
pub const GPU_VIDEO: [&str; 4] = ["nvenc", "nvdec", "cuvid", "openencodesessionex"];
pub const MISSING: [&str; 12] = [
    "no such file",
    "not found",
    "notfound",
    "enoent",
    "does not exist",
    "cannot find",
    "can't open",
    "cannot open",
    "could not open",
    "missing",
    "exists",
    "unable to",
];
pub const UNSET: [&str; 9] = [
    "keyerror",
    "not set",
    "unset",
    "missing",
    "environ",
    "required",
    "undefined",
    "unbound",
    "no ",
];
