//! Runs the command under ptrace, and notes what it looks for.
//!
//! A seccomp filter stops the suite only at the calls that name a path or an address. ptrace keeps
//! debuggers and LeakSanitizer from working in the suite, so only `explain` uses this.

mod calls;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};

use rustix::process::{DumpableBehavior, Pid, WaitOptions, set_dumpable_behavior};

use self::calls::{Seen, SystemCall};
use super::intermediate;
use common::{Result, status};
use files::OrCannot;
use model::TestId;
use model::lookups::Lookup;

pub struct Tracer {
    command: i32,
    /// For each process or thread, the runner's process that it descends from.
    runners: HashMap<i32, i32>,
    /// The test that each of those has come to.
    tests: HashMap<i32, Option<TestId>>,
    noted: HashSet<Lookup>,
}

impl Tracer {
    /// Starts `command`. None, with nothing started, if this host does not allow ptrace.
    pub fn start(command: &mut Command) -> Result<Option<Self>> {
        let (mut order, mut give_order) = io::pipe().cannot("make a pipe")?;
        // Only a process that is not shielded can be traced. No process of the suite is there yet.
        set_dumpable_behavior(DumpableBehavior::Dumpable).cannot("prepare the tracer")?;
        let Some(child) = intermediate::fork()? else {
            drop(give_order);
            if order.read_exact(&mut [0]).is_err() || calls::stop_at_lookups().is_err() {
                std::process::exit(status::HOST.into());
            }
            let is_missing = command.exec().kind() == ErrorKind::NotFound;
            let status = if is_missing { status::NOT_FOUND } else { status::CANNOT_EXECUTE };
            std::process::exit(status.into());
        };
        set_dumpable_behavior(DumpableBehavior::NotDumpable).cannot("shield the tracer")?;
        let options = libc::PTRACE_O_TRACESECCOMP
            | libc::PTRACE_O_TRACEFORK
            | libc::PTRACE_O_TRACEVFORK
            | libc::PTRACE_O_TRACECLONE;
        let command = Pid::as_raw(Some(child));
        if !order_with_number(libc::PTRACE_SEIZE, command, options) {
            drop(give_order);
            let _ = rustix::process::waitpid(Some(child), WaitOptions::empty());
            return Ok(None);
        }
        give_order.write_all(&[0]).cannot("start the traced command")?;
        let (runners, tests, noted) = (HashMap::new(), HashMap::new(), HashSet::new());
        Ok(Some(Self { command, runners, tests, noted }))
    }

    /// Follows the command to its end, and then writes what was looked for to `file`.
    pub fn follow(mut self, file: &Path) -> io::Result<ExitStatus> {
        let ended = loop {
            let mut status = 0;
            // SAFETY: `status` is a live integer, and is all that the call writes.
            let process = unsafe { libc::waitpid(-1, &raw mut status, libc::__WALL) };
            if process < 0 {
                return Err(io::Error::last_os_error());
            } else if libc::WIFSTOPPED(status) {
                self.handle_stop(process, status);
            } else if process == self.command {
                break ExitStatus::from_raw(status);
            }
        };
        let mut file = BufWriter::new(File::create(file)?);
        for lookup in &self.noted {
            serde_json::to_writer(&mut file, lookup)?;
            file.write_all(b"\n")?;
        }
        file.flush().map(|()| ended)
    }

    /// An order fails only if the process has been killed meanwhile, which needs no answer.
    fn handle_stop(&mut self, process: i32, status: i32) {
        let (event, signal) = (status >> 16, libc::WSTOPSIG(status));
        match event {
            libc::PTRACE_EVENT_SECCOMP => self.note_call(process),
            libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE => {
                if let (Some(child), Some(&runner)) =
                    (new_child(process), self.runners.get(&process))
                {
                    self.runners.insert(child, runner);
                }
            }
            // The process has been stopped by a signal, and must stay so until it gets SIGCONT.
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => {
                order_with_number(libc::PTRACE_LISTEN, process, 0);
                return;
            }
            _ => {}
        }
        order_with_number(libc::PTRACE_CONT, process, if event == 0 { signal } else { 0 });
    }

    fn note_call(&mut self, process: i32) {
        for seen in stopped_call(process).map_or(Vec::new(), |call| call.decode()) {
            match seen {
                Seen::Test(test) => {
                    self.runners.insert(process, process);
                    self.tests.insert(process, test);
                }
                Seen::Lookup(sought) => {
                    let runner = self.runners.get(&process);
                    let test = runner.and_then(|runner| self.tests.get(runner)?.clone());
                    self.noted.insert(Lookup { test, sought });
                }
            }
        }
    }
}

/// Gives one of the orders whose argument is a number, and returns whether it was taken.
fn order_with_number(order: libc::c_uint, process: i32, number: i32) -> bool {
    // SAFETY: the callers' orders take the last argument as options or a signal, and touch no memory.
    unsafe { libc::ptrace(order, process, 0usize, libc::c_long::from(number)) == 0 }
}

fn new_child(parent: i32) -> Option<i32> {
    let mut child: libc::c_ulong = 0;
    // SAFETY: the order writes one unsigned long, and `child` is one.
    let result = unsafe { libc::ptrace(libc::PTRACE_GETEVENTMSG, parent, 0usize, &raw mut child) };
    if result == 0 { child.try_into().ok() } else { None }
}

fn stopped_call(process: i32) -> Option<SystemCall> {
    let mut info = MaybeUninit::<libc::ptrace_syscall_info>::zeroed();
    let size = size_of_val(&info);
    // SAFETY: the kernel writes at most `size` bytes. The struct and each variant of its union hold
    // only integers, for which any bytes are valid.
    let (result, call) = unsafe {
        let result = libc::ptrace(libc::PTRACE_GET_SYSCALL_INFO, process, size, info.as_mut_ptr());
        (result, info.assume_init().u.seccomp)
    };
    if result <= 0 {
        return None;
    }
    Some(SystemCall { process, number: call.nr.try_into().ok()?, arguments: call.args })
}
