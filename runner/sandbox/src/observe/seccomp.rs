//! `seccomp`: each executable `mmap` of a file waits until sealrun has opened that file.
//!
//! Where devices are watched, so does each shared `mmap` at a fixed address, which is how CUDA maps
//! its nodes. Programs map data files wherever the kernel likes, and those calls do not wait.
//!
//! Only `mmap` is trapped. A signal can fail a trapped call, and nothing survives that in
//! `execve` or `exit_group`.

use std::collections::HashSet;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::SystemTime;
use std::{fs, io};

use super::mapped_files::{MappedFiles, open_link};
use super::sample::Sampler;
use super::{Disturbance, MappingSource, Recorder, maps};
use crate::backend::Sandbox;
use common::{Error, Result};
use files::FileStamp;
use model::plan::Instruction;

/// Each `AUDIT_ARCH_*` value that can run here, with the number of its `mmap` or `mmap2`.
const MMAP: &[(u32, u32)] = cfg_select! {
    target_arch = "x86_64" => { &[(0xC000_003E, 9), (0x4000_0003, 192)] }
    target_arch = "aarch64" => { &[(0xC000_00B7, 222), (0x4000_0028, 192)] }
    _ => { &[] }
};

const SHARED_AND_FIXED: u32 = (libc::MAP_SHARED | libc::MAP_FIXED).cast_unsigned();

fn program(watches_devices: bool) -> Vec<Instruction> {
    const LOAD: u16 = 0x20;
    const AND: u16 = 0x54;
    const IF_EQUAL: u16 = 0x15;
    const IF_ANY_BIT: u16 = 0x45;
    const RETURN: u16 = 0x06;
    // Offsets in `seccomp_data`. An argument's low half comes first on these architectures.
    const NUMBER: u32 = 0;
    const ARCH: u32 = 4;
    const PROTECTION: u32 = 32;
    const FLAGS: u32 = 40;
    // With an empty mask, no call's flags match.
    let mask = if watches_devices { SHARED_AND_FIXED } else { 0 };
    let for_arch = |&(arch, mmap): &(u32, u32)| {
        // A call that is not to wait jumps past the end of this block.
        [
            (LOAD, 0, 0, ARCH),
            (IF_EQUAL, 0, 9, arch),
            (LOAD, 0, 0, NUMBER),
            (IF_EQUAL, 0, 7, mmap),
            (LOAD, 0, 0, FLAGS),
            (IF_ANY_BIT, 5, 0, libc::MAP_ANONYMOUS.cast_unsigned()),
            (AND, 0, 0, mask),
            (IF_EQUAL, 2, 0, SHARED_AND_FIXED),
            (LOAD, 0, 0, PROTECTION),
            (IF_ANY_BIT, 0, 1, libc::PROT_EXEC.cast_unsigned()),
            (RETURN, 0, 0, libc::SECCOMP_RET_USER_NOTIF),
        ]
    };
    MMAP.iter().flat_map(for_arch).chain([(RETURN, 0, 0, libc::SECCOMP_RET_ALLOW)]).collect()
}

#[derive(Default)]
struct ListenerState {
    interrupted: AtomicU64,
    denied: AtomicU64,
    has_begun: AtomicBool,
    finished: AtomicBool,
}

pub struct Seccomp {
    state: Arc<ListenerState>,
    /// A statically linked program never calls `mmap` for code, so only sampling can see it.
    sampler: Sampler,
}

impl Seccomp {
    pub fn open(sandbox: &Sandbox, recorder: Arc<Recorder>) -> Result<Self> {
        if MMAP.is_empty() {
            return Err(Error::host("it is not built for this architecture"));
        }
        let listener = sandbox.install_filter(program(!recorder.devices.is_empty()))?;
        let state = Arc::new(ListenerState::default());
        let sampler = Sampler::new(Arc::clone(&recorder), false);
        let for_thread = Arc::clone(&state);
        // Older kernels never wake a receiver whose filter has gone, so nobody joins this thread.
        std::thread::spawn(move || listen(&listener, &recorder, &for_thread));
        Ok(Self { state, sampler })
    }
}

impl MappingSource for Seccomp {
    fn begin(&mut self) -> Result<()> {
        self.state.has_begun.store(true, Ordering::SeqCst);
        Ok(())
    }

    fn suite_started(&mut self, launcher: i32) {
        self.sampler.suite_started(launcher);
    }

    fn finish(&mut self) -> Disturbance {
        self.sampler.finish();
        self.state.finished.store(true, Ordering::SeqCst);
        let interrupted = self.state.interrupted.load(Ordering::SeqCst);
        Disturbance { interrupted, denied: self.state.denied.load(Ordering::SeqCst), lost: 0 }
    }
}

fn listen(listener: &OwnedFd, recorder: &Recorder, state: &ListenerState) {
    let Recorder { files, devices, .. } = recorder;
    let mut programs = HashSet::new();
    while !state.finished.load(Ordering::SeqCst) {
        // Blocking here, without polling first, yields one ENOENT for each call that a signal
        // withdrew.
        let call = match receive(listener) {
            Ok(call) => call,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                state.interrupted.fetch_add(1, Ordering::SeqCst);
                continue;
            }
            Err(_) => {
                state.denied.fetch_add(1, Ordering::SeqCst);
                return;
            }
        };
        let process = PathBuf::from(format!("/proc/{}", call.pid));
        let [_, _, protection, flags, descriptor, _] = call.data.args;
        let link = process.join(format!("fd/{}", descriptor & 0xffff_ffff));
        let has = |argument: u64, bits: u32| argument & u64::from(bits) == u64::from(bits);
        if has(flags, SHARED_AND_FIXED) {
            match fs::read_link(&link) {
                Ok(name) => devices.record(&name),
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => devices.note_gap(),
                Err(_) => {}
            }
        }
        if has(protection, libc::PROT_EXEC.cast_unsigned())
            && state.has_begun.load(Ordering::SeqCst)
        {
            record_program(&process, files, &mut programs);
            record_library(&link, files, state);
        }
        // A caller that is gone was killed. One that is still there had its call interrupted.
        if resume(listener, call.id).is_err() && fs::read_link(process.join("exe")).is_ok() {
            state.interrupted.fetch_add(1, Ordering::SeqCst);
        }
    }
}

/// `link` is the descriptor that is about to be mapped, in `/proc`.
fn record_library(link: &Path, files: &MappedFiles, state: &ListenerState) {
    match (fs::read_link(link), open_link(link)) {
        (Ok(name), Some(file)) => files.record(&name, file),
        (Ok(name), None) if link.is_file() => files.record_unread(&name),
        // A process that has turned `PR_SET_DUMPABLE` off hides its descriptors.
        (Err(cause), _) if cause.kind() == io::ErrorKind::PermissionDenied => {
            state.denied.fetch_add(1, Ordering::SeqCst);
        }
        _ => {}
    }
}

/// The kernel maps a program and its loader itself, so they are read from `maps`, once for each
/// program.
fn record_program(process: &Path, files: &MappedFiles, known: &mut HashSet<(PathBuf, FileStamp)>) {
    let exe = process.join("exe");
    if let (Ok(name), Ok(metadata)) = (fs::read_link(&exe), fs::metadata(&exe))
        && known.insert((name, FileStamp::of(&metadata)))
    {
        for mapping in maps::read(process) {
            files.record_mapping(process, &mapping, SystemTime::now());
        }
    }
}

fn receive(listener: &OwnedFd) -> io::Result<libc::seccomp_notif> {
    let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
    let mut call = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
    // SAFETY: the request's number encodes the size of `seccomp_notif`, which is all that it
    // writes.
    let result =
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) };
    if result == 0 { Ok(call) } else { Err(io::Error::last_os_error()) }
}

fn resume(listener: &OwnedFd, id: u64) -> io::Result<()> {
    let flags = u32::try_from(libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE).map_err(io::Error::other)?;
    let answer = libc::seccomp_notif_resp { id, val: 0, error: 0, flags };
    let request = libc::SECCOMP_IOCTL_NOTIF_SEND;
    // An answer that is never given would leave the caller waiting for ever.
    // SAFETY: the request reads one `seccomp_notif_resp`, and writes nothing.
    while unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw const answer) } != 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(())
}
