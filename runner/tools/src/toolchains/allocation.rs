//! The variables with which a scheduler or a site tells a job what it may use.
//!
//! They reach the suite with no setting. Without them it would start a thread for every core of a
//! shared node, or take all of a shared GPU's memory.

use super::is_among;

/// `CUDA_VISIBLE_DEVICES` is not among these, because GPU discovery renumbers it.
pub(super) const PASSED: [&str; 32] = [
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OMP_PLACES",
    "OMP_PROC_BIND",
    "GOMP_CPU_AFFINITY",
    "KMP_AFFINITY",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMEXPR_MAX_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "JULIA_NUM_THREADS",
    "GOMAXPROCS",
    "LOKY_MAX_CPU_COUNT",
    "PYTHON_CPU_COUNT",
    "SLURM_CPUS_PER_TASK",
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_FORCE_GPU_ALLOW_GROWTH",
    "TF_GPU_ALLOCATOR",
    "XLA_PYTHON_CLIENT_*",
    "XLA_CLIENT_MEM_FRACTION",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_ALLOC_CONF",
    "CUDA_DEVICE_ORDER",
    "CUDA_MPS_*",
    "NCCL_*",
];

/// NCCL loads the library that each of these names. Its configuration file can name one too.
const LOAD_CODE: [&str; 3] = ["NCCL_*PLUGIN*", "NCCL_*_LIB*", "NCCL_CONF_FILE"];

/// These name an interface, address or transport of the host. With only a loopback interface, NCCL
/// would fail to find it.
const NEED_THE_NETWORK: [&str; 5] =
    ["NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "NCCL_COMM_ID", "NCCL_NET", "NCCL_OOB_NET_*"];

/// The variables whose value is a path that a suite on a GPU must be able to reach.
pub const PATHS: [&str; 3] = ["NCCL_TOPO_FILE", "NCCL_GRAPH_FILE", "CUDA_MPS_PIPE_DIRECTORY"];

/// Why the variable `name` is not passed though it is among these, as the end of a sentence.
pub(super) fn reason_to_withhold(name: &str, network: bool) -> Option<&'static str> {
    if is_among(&LOAD_CODE, name) {
        Some("it loads code")
    } else if !network && is_among(&NEED_THE_NETWORK, name) {
        Some("the network is off")
    } else {
        None
    }
}
