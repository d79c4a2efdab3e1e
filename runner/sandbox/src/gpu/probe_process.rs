//! The probe's own process, which is the only one of sealrun's that calls CUDA.
//!
//! It calls `cuInit`, and prints a line. If it is then told to go on, it makes a context and prints
//! another. After each line it waits, so that the observer can see what it has mapped by then.

use std::ffi::{OsStr, OsString, c_int, c_uint, c_void};
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use libloading::Library;
use serde::{Deserialize, Serialize};

use super::nvml;
use files::path;

/// The first argument of a sealrun that is to be the probe. The next is `LOCATE`, or else the
/// library to initialise and the device nodes to try.
pub const ARGUMENT: &str = "__cuda-probe";
pub const LOCATE: &str = "--locate";
pub const SONAME: &str = "libcuda.so.1";

/// `CUDA_ERROR_NOT_FOUND`, which stands for a function that the library lacks.
const NOT_FOUND: c_int = 500;

/// Each of CUDA's devices, in its order, by its UUID in hexadecimal if CUDA tells that.
pub type CudaDevices = Vec<Option<String>>;

#[derive(Serialize, Deserialize)]
pub struct Initialised {
    /// CUDA's status and its devices, or why the library did not load.
    pub cuda: Result<(c_int, CudaDevices), String>,
    /// The nodes that cannot be opened, each with its `errno`.
    pub closed: Vec<(String, i32)>,
}

pub fn main(mut arguments: impl Iterator<Item = OsString>) -> ExitCode {
    let first = arguments.next().unwrap_or_default();
    let done = if first == LOCATE { locate() } else { probe(&first, arguments) };
    done.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Prints a line, and returns when it is told to go on.
fn answer(line: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::json!(line))?;
    match io::stdin().read_line(&mut String::new())? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(()),
    }
}

fn locate() -> io::Result<()> {
    let found = Cuda::load(SONAME.as_ref()).ok().and_then(|_| nvml::loaded_library("libcuda.so"));
    answer(&found.map(PathBuf::into_os_string))
}

fn probe(library: &OsStr, nodes: impl Iterator<Item = OsString>) -> io::Result<()> {
    let started = Cuda::load(library).and_then(|cuda| Ok((cuda, cuda.initialise()?)));
    let (cuda, (status, devices)) = match started {
        Ok(started) => started,
        Err(cause) => return answer(&Initialised { cuda: Err(cause.to_string()), closed: vec![] }),
    };
    let uuids = devices.iter().map(|device| cuda.uuid(*device)).collect();
    let closed = if devices.is_empty() { nodes.filter_map(refusal).collect() } else { Vec::new() };
    answer(&Initialised { cuda: Ok((status, uuids)), closed })?;

    // One GPU may be full while the suite chooses another.
    let mut status = NOT_FOUND;
    for device in devices {
        status = cuda.make_context(device);
        if status == 0 {
            break;
        }
    }
    answer(&status)
}

/// The node's name and `errno`, if it cannot be opened.
fn refusal(node: OsString) -> Option<(String, i32)> {
    // The nodes that open a MIG instance are only ever read.
    let is_written = !path::name(node.as_ref()).starts_with("nvidia-cap");
    let refusal = File::options().read(true).write(is_written).open(&node).err()?;
    Some((path::text(node), refusal.raw_os_error()?))
}

#[derive(Clone, Copy)]
struct Cuda(&'static Library);

#[allow(unsafe_code)]
impl Cuda {
    /// The library is never unloaded, because it may have threads running.
    fn load(library: &OsStr) -> Result<Self, libloading::Error> {
        // SAFETY: loading runs the driver's initialisers, as it will in the suite, and this process
        // does nothing else.
        Ok(Self(Box::leak(Box::new(unsafe { Library::new(library)? }))))
    }

    /// Returns CUDA's status, and the handle of each device.
    fn initialise(self) -> Result<(c_int, Vec<c_int>), libloading::Error> {
        type Init = unsafe extern "C" fn(c_uint) -> c_int;
        type GetCount = unsafe extern "C" fn(*mut c_int) -> c_int;
        type Get = unsafe extern "C" fn(*mut c_int, c_int) -> c_int;
        let (mut count, mut devices) = (0, Vec::new());
        // SAFETY: the types are those of cuda.h, and `count` and `device` outlive the calls.
        unsafe {
            let status = match self.0.get::<Init>(b"cuInit")?(0) {
                0 => self.0.get::<GetCount>(b"cuDeviceGetCount")?(&raw mut count),
                failure => failure,
            };
            for index in 0..count {
                let mut device = 0;
                match self.0.get::<Get>(b"cuDeviceGet")?(&raw mut device, index) {
                    0 => devices.push(device),
                    failure => return Ok((failure, Vec::new())),
                }
            }
            Ok((status, devices))
        }
    }

    fn uuid(self, device: c_int) -> Option<String> {
        type GetUuid = unsafe extern "C" fn(*mut [u8; 16], c_int) -> c_int;
        let mut bytes = [0; 16];
        // SAFETY: both versions have this type in cuda.h, and `bytes` outlives the call.
        let status = unsafe {
            // Drivers before CUDA 11.4 have only the older one, which names a MIG instance's GPU.
            let newer = self.0.get::<GetUuid>(b"cuDeviceGetUuid_v2");
            newer.or_else(|_| self.0.get(b"cuDeviceGetUuid")).ok()?(&raw mut bytes, device)
        };
        if status == 0 { Some(hex::encode(bytes)) } else { None }
    }

    /// Makes the context that frameworks use. It lasts as long as this process.
    fn make_context(self, device: c_int) -> c_int {
        type Retain = unsafe extern "C" fn(*mut *mut c_void, c_int) -> c_int;
        let mut context = std::ptr::null_mut();
        // SAFETY: the type is that of cuda.h, and `context` outlives the call.
        unsafe {
            let retain = self.0.get::<Retain>(b"cuDevicePrimaryCtxRetain");
            retain.map_or(NOT_FOUND, |retain| retain(&raw mut context, device))
        }
    }
}
