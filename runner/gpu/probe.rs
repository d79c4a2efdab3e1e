//! Calls `cuInit` in a process of its own.
//!
//! It is called inside the sandbox before the suite, since NVML can work where CUDA does not. That
//! process is gone before library capture begins. Outside the sandbox, it tells which libcuda the
//! caller uses, and has the driver create its device nodes.

use std::ffi::{OsStr, OsString, c_int, c_uint};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde::{Deserialize, Serialize};

use super::{GRANT_ACCESS, MATCH_VERSIONS, nvml};
use crate::util::error::{Error, Result};
use crate::util::files::path;
use crate::util::own_process;

/// The first argument of a sealrun that is to be the probe. The next is `LOCATE`, or else the
/// library to initialise and the device nodes to try.
pub const ARGUMENT: &str = "__cuda-probe";
const LOCATE: &str = "--locate";
const SONAME: &str = "libcuda.so.1";

#[derive(Serialize, Deserialize)]
struct Answer {
    /// CUDA's status and its count of devices, or why the library did not load.
    cuda: std::result::Result<(c_int, c_int), String>,
    /// The nodes that cannot be opened, each with its `errno`.
    closed: Vec<(String, i32)>,
}

pub fn main(mut arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let json = match arguments.next().unwrap_or_default() {
        first if first == LOCATE => {
            let found = load(SONAME.as_ref()).ok().and_then(|_| nvml::loaded_library("libcuda.so"));
            serde_json::json!(found.map(PathBuf::into_os_string))
        }
        library => serde_json::json!(answer(&library, arguments)),
    };
    writeln!(std::io::stdout(), "{json}").map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn answer(library: &OsStr, nodes: impl Iterator<Item = OsString>) -> Answer {
    let cuda = initialise(library).map_err(|error| error.to_string());
    let try_node = |node: OsString| {
        // The nodes that open a MIG instance are only ever read.
        let is_written = !path::name(node.as_ref()).starts_with("nvidia-cap");
        let refusal = File::options().read(true).write(is_written).open(&node).err()?;
        Some((path::text(node), refusal.raw_os_error()?))
    };
    let has_failed = !matches!(cuda, Ok((0, 1..)));
    Answer { cuda, closed: nodes.filter(|_| has_failed).filter_map(try_node).collect() }
}

/// The library is never unloaded, because it may have threads running.
#[allow(unsafe_code)]
fn load(library: &OsStr) -> std::result::Result<&'static libloading::Library, libloading::Error> {
    // SAFETY: loading runs the driver's initialisers, as it will in the suite, and this process
    // does nothing else.
    Ok(Box::leak(Box::new(unsafe { libloading::Library::new(library)? })))
}

#[allow(unsafe_code)]
fn initialise(library: &OsStr) -> std::result::Result<(c_int, c_int), libloading::Error> {
    let (library, mut count) = (load(library)?, 0);
    // SAFETY: the types are those of cuda.h, and `count` outlives the call.
    let status = unsafe {
        let init = library.get::<unsafe extern "C" fn(c_uint) -> c_int>(b"cuInit")?;
        let get_count =
            library.get::<unsafe extern "C" fn(*mut c_int) -> c_int>(b"cuDeviceGetCount")?;
        match init(0) {
            0 => get_count(&raw mut count),
            failure => failure,
        }
    };
    Ok((status, count))
}

/// The arguments that probe the libcuda which the suite will load.
pub fn arguments<'a>(nodes: impl Iterator<Item = &'a PathBuf>) -> Vec<OsString> {
    [ARGUMENT, SONAME].map(OsString::from).into_iter().chain(nodes.map(OsString::from)).collect()
}

fn outside(argument: &OsStr) -> Result<String> {
    own_process::first_line(own_process::command().arg(ARGUMENT).arg(argument), None)
}

/// The real path of the libcuda that the caller's own programs load, if they can load one.
pub fn callers_libcuda() -> Option<PathBuf> {
    let line = outside(LOCATE.as_ref()).ok()?;
    serde_json::from_str::<Option<OsString>>(&line).ok()?.map(PathBuf::from)
}

/// Calls `cuInit` of this libcuda outside the sandbox, and returns whether it found a device.
pub fn works_outside(library: &Path) -> bool {
    judge(outside(library.as_os_str())).is_ok()
}

/// Judges what the probe printed. Returns how many devices CUDA has.
pub fn judge(printed: Result<String>) -> Result<u32> {
    let fails = |cause: &str| Error::host(format!("CUDA does not start in the sandbox: {cause}"));
    let garbled = |cause| Error::host(format!("its answer is garbled: {cause}"));
    let Answer { cuda, closed } = printed
        .and_then(|line| serde_json::from_str(&line).map_err(garbled))
        .map_err(|error| fails(&format!("the probe failed: {error}")).cure(LOOK_OUTSIDE))?;
    let status = match cuda {
        Ok((0, count @ 1..)) => return Ok(count.cast_unsigned()),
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

const NO_DEVICE: c_int = 100;
const LOOK_OUTSIDE: &str = "see whether `python3 -c \"import ctypes; \
                            print(ctypes.CDLL('libcuda.so.1').cuInit(0))\"` prints 0 without \
                            sealrun";
const LOAD_UVM: &str =
    "run `sudo nvidia-modprobe -u -c=0`; after a suspend, `sudo rmmod nvidia_uvm` first";

/// The numbers are those of `CUresult`.
fn explain(status: c_int, closed: &[(String, i32)]) -> (String, &'static str) {
    // CUDA does without these two.
    let is_needed = |node: &str| !node.ends_with("-modeset") && !node.ends_with("-tools");
    let mut closed = closed.iter().filter(|(node, _)| is_needed(node));
    let fixed = |cause: &str, cure| (cause.to_owned(), cure);
    match (status, closed.next()) {
        (35 | 803 | 804, _) => {
            fixed("libcuda and the kernel module differ in version", MATCH_VERSIONS)
        }
        (34, _) => fixed(
            "its libcuda is a CUDA toolkit's stub",
            "install the NVIDIA driver, and keep `stubs` folders off LD_LIBRARY_PATH",
        ),
        (_, Some((node, libc::EACCES | libc::EPERM))) => {
            (format!("this user has no permission to open {node}"), GRANT_ACCESS)
        }
        (_, Some((node, _))) if node.ends_with("-uvm") => {
            (format!("{node} does not answer, so the module nvidia-uvm is not loaded"), LOAD_UVM)
        }
        (_, Some((node, _))) => {
            (format!("no driver answers at {node}"), "run `sudo modprobe nvidia`")
        }
        (NO_DEVICE, None) => fixed("the driver has no device for it", LOOK_OUTSIDE),
        (802, None) => {
            fixed("the GPUs' fabric is not up", "run `sudo systemctl start nvidia-fabricmanager`")
        }
        (805..=810, None) => fixed(
            "it cannot work with the MPS server",
            "add `CUDA_MPS_*` to `env.drop` in sealrun.toml, to use the GPU without MPS",
        ),
        (999, None) => fixed("the driver fails, most often for the module nvidia-uvm", LOAD_UVM),
        (_, None) => fixed("the driver refuses", LOOK_OUTSIDE),
    }
}
