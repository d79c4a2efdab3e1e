//! A terminal of the sandbox's own that stands in for the caller's.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::Mode;
use rustix::pty::OpenptFlags;
use rustix::stdio::{stdin, stdout};
use rustix::termios::{self, LocalModes, OptionalActions, OutputModes, Termios};

pub struct Terminal {
    master: OwnedFd,
    real: BorrowedFd<'static>,
    /// Present while keys are passed on: the settings to restore, and what stops the passing.
    keyboard: Option<(Termios, PipeWriter)>,
}

impl Terminal {
    /// Opens a terminal in the sandbox, so that its name exists there. Returns the suite's end too.
    pub fn open(root: BorrowedFd, real: BorrowedFd<'static>) -> io::Result<(Self, OwnedFd)> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = rustix::fs::openat(root, "dev/ptmx", flags.into(), Mode::empty())?;
        rustix::pty::unlockpt(&master)?;
        // gVisor opens the other end only by its name.
        let peer = rustix::pty::ioctl_tiocgptpeer(&master, flags).or_else(|_| {
            let name = rustix::pty::ptsname(&master, Vec::new())?;
            rustix::fs::openat(root, &name.as_bytes()[1..], flags.into(), Mode::empty())
        })?;
        let mut terminal = Self { master, real, keyboard: None };
        let mut settings = termios::tcgetattr(real)?;
        // With output piped into a pager, or in the background, the keyboard is someone else's.
        if real.as_raw_fd() == stdout().as_raw_fd() && stdin().is_terminal() && in_foreground() {
            let (stopped, stop) = io::pipe()?;
            terminal.keyboard = Some((termios::tcgetattr(stdin())?, stop));
            let master = File::from(terminal.reader()?);
            termios::tcsetattr(&peer, OptionalActions::Now, &settings)?;
            terminal.take_over();
            std::thread::spawn(move || pass_keys(master, &stopped));
        } else {
            // The real terminal goes on turning newlines into CR LF; ours must not do it too.
            settings.output_modes.remove(OutputModes::OPOST);
            termios::tcsetattr(&peer, OptionalActions::Now, &settings)?;
            terminal.resize();
        }
        Ok((terminal, peer))
    }

    pub fn reader(&self) -> io::Result<OwnedFd> {
        self.master.try_clone()
    }

    pub fn is_interactive(&self) -> bool {
        self.keyboard.is_some()
    }

    pub fn resize(&self) {
        let _ = termios::tcgetwinsize(self.real)
            .and_then(|size| termios::tcsetwinsize(&self.master, size));
    }

    /// Leaves echo and line editing to the inner terminal. Ctrl-C and Ctrl-Z still signal sealrun.
    pub fn take_over(&self) {
        if let Some((saved, _)) = &self.keyboard {
            let mut raw = saved.clone();
            raw.make_raw();
            raw.local_modes.insert(LocalModes::ISIG);
            set_if_in_foreground(&raw);
        }
        self.resize();
    }

    pub fn restore(&self) {
        if let Some((saved, _)) = &self.keyboard {
            set_if_in_foreground(saved);
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.restore();
    }
}

fn in_foreground() -> bool {
    match termios::tcgetpgrp(stdin()) {
        Ok(group) => group == rustix::process::getpgrp(),
        // A terminal that does not control us has no job control to respect.
        Err(error) => error == rustix::io::Errno::NOTTY,
    }
}

fn set_if_in_foreground(settings: &Termios) {
    if in_foreground() {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, settings);
    }
}

fn pass_keys(mut master: File, stopped: &PipeReader) {
    let mut buffer = [0; 1024];
    loop {
        let mut waiting =
            [PollFd::from_borrowed_fd(stdin(), PollFlags::IN), PollFd::new(stopped, PollFlags::IN)];
        let polled = rustix::io::retry_on_intr(|| rustix::event::poll(&mut waiting, None));
        if polled.is_err() || !waiting[1].revents().is_empty() {
            return;
        }
        match rustix::io::retry_on_intr(|| rustix::io::read(stdin(), &mut buffer)) {
            Ok(count @ 1..) if master.write_all(&buffer[..count]).is_ok() => {}
            _ => return,
        }
    }
}
