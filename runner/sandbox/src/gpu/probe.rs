//! Judges what the probe process says, which calls CUDA as a suite would.
//!
//! It runs inside the sandbox before the suite, since NVML can work where CUDA does not, and nothing
//! that it maps counts for the suite. Outside the sandbox, it tells which libcuda the caller uses,
//! and has the driver create its device nodes.

use std::ffi::{OsStr, OsString, c_int};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

pub use super::probe_process::{ARGUMENT, main};
use super::probe_process::{CudaDevices, Initialised, LOCATE, SONAME};
use super::{GRANT_ACCESS, MATCH_VERSIONS};
use common::{Error, Result};
use files::own_process;

/// The arguments that probe the libcuda which the suite will load.
pub(crate) fn arguments(nodes: &[PathBuf]) -> Vec<OsString> {
    [ARGUMENT.into(), SONAME.into()].into_iter().chain(nodes.iter().map(OsString::from)).collect()
}

fn outside(argument: &OsStr) -> Result<String> {
    own_process::first_line(&[ARGUMENT.as_ref(), argument])
}

/// The real path of the libcuda that the caller's own programs load, if they can load one.
pub(crate) fn libcuda_outside() -> Option<PathBuf> {
    parse::<Option<OsString>>(outside(LOCATE.as_ref())).ok()?.map(PathBuf::from)
}

/// Calls `cuInit` of this libcuda outside the sandbox, and returns whether it found a device.
pub(crate) fn works_outside(library: &Path) -> bool {
    judge_init(outside(library.as_os_str())).is_ok()
}

fn fails(cause: &str) -> Error {
    Error::host(format!("CUDA does not start in the sandbox: {cause}"))
}

fn parse<T: DeserializeOwned>(printed: Result<String>) -> Result<T> {
    let garbled = |cause| Error::host(format!("its answer is garbled: {cause}"));
    printed
        .and_then(|line| serde_json::from_str(&line).map_err(garbled))
        .map_err(|error| fails(&format!("the probe failed: {error}")).cure(LOOK_OUTSIDE))
}

/// Judges the probe's first line. Returns the devices that CUDA has.
pub(crate) fn judge_init(printed: Result<String>) -> Result<CudaDevices> {
    let Initialised { cuda, closed } = parse(printed)?;
    let status = match cuda {
        Ok((0, devices)) if !devices.is_empty() => return Ok(devices),
        Ok((0, _)) => NO_DEVICE,
        Ok((status, _)) => status,
        Err(cause) => {
            return Err(fails(&format!("the driver's library does not load ({cause})"))
                .cure("reinstall the NVIDIA driver's compute libraries"));
        }
    };
    let (cause, cure) = explain(status, &closed);
    Err(fails(&format!("{cause} (cuInit gave {status})")).cure(cure))
}

/// Judges the probe's second line, which says whether it made a context.
pub(crate) fn judge_context(printed: Result<String>) -> Result<()> {
    let status: c_int = parse(printed)?;
    let (cause, cure) = match status {
        0 => return Ok(()),
        2 => ("its memory is full", FREE_THE_GPU),
        46 => ("it is busy, or its compute mode keeps other processes out", FREE_THE_GPU),
        _ => explain_status(status),
    };
    Err(Error::host(format!(
        "CUDA cannot make a context on the GPU: {cause} (cuDevicePrimaryCtxRetain gave {status})"
    ))
    .cure(cure))
}

const FREE_THE_GPU: &str = "wait for the processes that `nvidia-smi` lists, or choose another GPU \
                            with CUDA_VISIBLE_DEVICES";
const NO_DEVICE: c_int = 100;
const LOOK_OUTSIDE: &str = "see whether `python3 -c \"import ctypes; \
                            print(ctypes.CDLL('libcuda.so.1').cuInit(0))\"` prints 0 without \
                            sealrun";
const LOAD_UVM: &str =
    "run `sudo nvidia-modprobe -u -c=0`; after a suspend, `sudo rmmod nvidia_uvm` first";

/// Why `cuInit` gave `status`, where the nodes in `closed` could not be opened.
fn explain(status: c_int, closed: &[(String, i32)]) -> (String, &'static str) {
    let is_about_the_library = matches!(status, 34 | 35 | 803 | 804);
    if is_about_the_library || closed.is_empty() {
        let (cause, cure) = explain_status(status);
        return (cause.to_owned(), cure);
    }
    let (node, errno) = &closed[0];
    if matches!(*errno, libc::EACCES | libc::EPERM) {
        (format!("this user has no permission to open {node}"), GRANT_ACCESS)
    } else if node.ends_with("-uvm") {
        (format!("{node} does not answer, so the module nvidia-uvm is not loaded"), LOAD_UVM)
    } else {
        (format!("no driver answers at {node}"), "run `sudo modprobe nvidia`")
    }
}

/// The numbers are those of `CUresult`.
fn explain_status(status: c_int) -> (&'static str, &'static str) {
    match status {
        35 | 803 | 804 => ("libcuda and the kernel module differ in version", MATCH_VERSIONS),
        34 => (
            "its libcuda is a CUDA toolkit's stub",
            "install the NVIDIA driver, and keep `stubs` folders off LD_LIBRARY_PATH",
        ),
        NO_DEVICE => ("the driver has no device for it", LOOK_OUTSIDE),
        802 => ("the GPUs' fabric is not up", "run `sudo systemctl start nvidia-fabricmanager`"),
        805..=810 => (
            "it cannot work with the MPS server",
            "add `CUDA_MPS_*` to `env.drop` in sealrun.toml, to use the GPU without MPS",
        ),
        999 => ("the driver fails, most often for the module nvidia-uvm", LOAD_UVM),
        _ => ("the driver refuses", LOOK_OUTSIDE),
    }
}
