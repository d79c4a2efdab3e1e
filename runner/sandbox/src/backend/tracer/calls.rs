//! The system calls at which the tracer stops a process, and what each says that it looks for.

use std::fs::{self, File};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use files::{path, tree};
use model::TestId;
use model::lookups::{Sought, TEST_MARK, VARIABLE_MARK};

/// What a call does with its path, or has in the place of one.
#[derive(Clone, Copy)]
enum Action {
    Find,
    /// Its flags follow the path.
    Open,
    MakeFolder,
    List,
    Connect,
}

/// Each call's number and action, and whether a folder's descriptor comes before its path.
const CALLS: &[(libc::c_long, Action, bool)] = &[
    (libc::SYS_openat, Action::Open, true),
    (libc::SYS_openat2, Action::Find, true),
    (libc::SYS_newfstatat, Action::Find, true),
    (libc::SYS_statx, Action::Find, true),
    (libc::SYS_faccessat, Action::Find, true),
    (libc::SYS_faccessat2, Action::Find, true),
    (libc::SYS_readlinkat, Action::Find, true),
    (libc::SYS_linkat, Action::Find, true),
    (libc::SYS_execveat, Action::Find, true),
    (libc::SYS_execve, Action::Find, false),
    (libc::SYS_chdir, Action::Find, false),
    (libc::SYS_statfs, Action::Find, false),
    (libc::SYS_mkdirat, Action::MakeFolder, true),
    (libc::SYS_getdents64, Action::List, false),
    (libc::SYS_connect, Action::Connect, false),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, Action::Open, false),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_stat, Action::Find, false),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lstat, Action::Find, false),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_access, Action::Find, false),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_readlink, Action::Find, false),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_link, Action::Find, false),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mkdir, Action::MakeFolder, false),
];

/// The `AUDIT_ARCH_*` value for which those numbers hold. A 32-bit program is not traced.
const ARCHITECTURE: u32 = if cfg!(target_arch = "x86_64") { 0xC000_003E } else { 0xC000_00B7 };
const NAME_SERVER_PORT: u16 = 53;

/// From now on, this process and its children stop for their tracer at each of the [`CALLS`].
pub fn stop_at_lookups() -> io::Result<()> {
    const LOAD: u16 = 0x20;
    const IF_EQUAL: u16 = 0x15;
    const RETURN: u16 = 0x06;
    // These are offsets in `seccomp_data`.
    const NUMBER: u32 = 0;
    const ARCH: u32 = 4;
    let step = |code, jt, jf, k| libc::sock_filter { code, jt, jf, k };
    let allow = step(RETURN, 0, 0, libc::SECCOMP_RET_ALLOW);
    let mut filter = vec![step(LOAD, 0, 0, ARCH), step(IF_EQUAL, 1, 0, ARCHITECTURE), allow];
    filter.push(step(LOAD, 0, 0, NUMBER));
    for (number, ..) in CALLS {
        filter.push(step(IF_EQUAL, 0, 1, (*number).try_into().map_err(io::Error::other)?));
        filter.push(step(RETURN, 0, 0, libc::SECCOMP_RET_TRACE));
    }
    filter.push(allow);
    let len = filter.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: filter.as_mut_ptr() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: `program` points at `filter`, with its true length, and both outlive the call.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// A call that a stopped process is about to make.
pub struct SystemCall {
    pub process: i32,
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

pub enum Seen {
    /// The runner has come to this test or file, or is outside of any.
    Test(Option<TestId>),
    Lookup(Sought),
}

impl SystemCall {
    /// This runs inside the sandbox, so it finds files as the suite does.
    pub fn decode(&self) -> Vec<Seen> {
        let Some(&(_, action, has_folder)) = CALLS.iter().find(|call| call.0 == self.number) else {
            return Vec::new();
        };
        let sought = match action {
            Action::List => Vec::from_iter(self.descriptor().map(|it| Sought::Listing(it.into()))),
            Action::Connect => Vec::from_iter(self.address()),
            Action::Find | Action::Open | Action::MakeFolder => {
                let at = usize::from(has_folder);
                let name = self.text_at(self.arguments[at]);
                let marked = |mark: &str| str::from_utf8(name.strip_prefix(mark.as_bytes())?).ok();
                if let Some(test) = marked(TEST_MARK) {
                    let test = if test.is_empty() { None } else { Some(TestId::new(test)) };
                    return vec![Seen::Test(test)];
                }
                match (marked(VARIABLE_MARK), self.absolute(&name, has_folder)) {
                    (Some(variable), _) => vec![Sought::Variable(variable.into())],
                    (None, Some(file)) => of_path(file, action, int(self.arguments[at + 1])),
                    (None, None) => Vec::new(),
                }
            }
        };
        sought.into_iter().map(Seen::Lookup).collect()
    }

    /// Fewer bytes come back where the process's memory ends, and none if it cannot be read.
    fn memory(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let file = File::open(format!("/proc/{}/mem", self.process));
        let read = file.and_then(|file| file.read_at(&mut bytes, address));
        bytes.truncate(read.unwrap_or(0));
        bytes
    }

    fn text_at(&self, address: u64) -> Vec<u8> {
        let mut bytes = self.memory(address, 4096);
        bytes.truncate(memchr::memchr(0, &bytes).unwrap_or(0));
        bytes
    }

    /// The path of the descriptor that is the first argument.
    fn descriptor(&self) -> Option<PathBuf> {
        fs::read_link(format!("/proc/{}/fd/{}", self.process, int(self.arguments[0]))).ok()
    }

    /// None for an empty `name`, with which a call means its descriptor.
    fn absolute(&self, name: &[u8], has_folder: bool) -> Option<PathBuf> {
        let start = match name.first()? {
            b'/' => PathBuf::new(),
            _ if has_folder && int(self.arguments[0]) != libc::AT_FDCWD => self.descriptor()?,
            _ => fs::read_link(format!("/proc/{}/cwd", self.process)).ok()?,
        };
        Some(start.join(path::from_bytes(name)))
    }

    fn address(&self) -> Option<Sought> {
        let length = usize::try_from(int(self.arguments[2])).ok()?.min(128);
        let bytes = self.memory(self.arguments[1], length);
        let (family, rest) = bytes.split_first_chunk()?;
        let host = match i32::from(u16::from_ne_bytes(*family)) {
            libc::AF_UNIX => {
                let name = rest.split(|byte| *byte == 0).next()?;
                return Some(Sought::Missing(self.absolute(name, false)?.into()));
            }
            libc::AF_INET => IpAddr::from(Ipv4Addr::from(*rest.get(2..)?.first_chunk::<4>()?)),
            libc::AF_INET6 => Ipv6Addr::from(*rest.get(6..)?.first_chunk::<16>()?).to_canonical(),
            _ => return None,
        };
        let port = u16::from_be_bytes(*rest.first_chunk()?);
        let is_local = host.is_loopback() || host.is_unspecified();
        Some(if is_local && port != NAME_SERVER_PORT {
            Sought::Port(port)
        } else {
            Sought::Network
        })
    }
}

/// An `int` argument, which is the low half of its register.
fn int(argument: u64) -> i32 {
    u32::try_from(argument & 0xffff_ffff).map_or(0, u32::cast_signed)
}

fn of_path(file: PathBuf, action: Action, flags: i32) -> Vec<Sought> {
    let mut sought = Vec::new();
    match action {
        _ if file.starts_with("/proc") => return sought,
        Action::MakeFolder => return vec![Sought::NewFolder(file.into())],
        Action::Open if flags & libc::O_ACCMODE != libc::O_RDONLY => {
            sought.push(Sought::Written(file.clone().into()));
            // What the file held before is of no use to such a call.
            if flags & (libc::O_TRUNC | libc::O_EXCL) != 0 {
                return sought;
            }
        }
        _ => {}
    }
    if file.metadata().is_err_and(|error| tree::is_absence(&error)) {
        sought.push(Sought::Missing(file.into()));
    }
    sought
}
