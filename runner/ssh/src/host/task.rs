//! Runs an ordinary sealrun, with its streams and signals connected to the job's files.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ChildStdin, Command, Stdio};
use std::thread::JoinHandle;

use rustix::fs::OFlags;
use rustix::process::{Pid, Signal};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes, Winsize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

use super::job::{ENDED, JobFolder, JobNote, TICK, VARIABLES, start_heartbeat};
use super::supervisor::as_shell_status;
use crate::messages::ClientStreams;
use crate::notes;
use crate::wire::RawText;
use common::{Error, Result};
use files::state::Locations;
use files::{OrCannot, path};

/// Returns the exit status.
pub fn run(job: &JobFolder, id: &str, number: &OsStr) -> Result<u8> {
    let note = job.note_of(id)?;
    let _lock = job.share_lock()?;
    // A scheduler signals every process of a job. This one must live to note how sealrun ended.
    let mut own_signals =
        Signals::new([SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2]).cannot("handle signals")?;
    let mut command = command(&note)?;
    let mut arguments = arguments(&note, number)?.iter().map(|argument| note.relocated(argument).0);
    let folder = job.new_task().cannot_at("write in", &job.0)?;
    start_heartbeat(&folder)?;
    command.args(arguments.next());
    if note.description.leaves_evidence {
        command.arg("--out").arg(folder.join("evidence"));
    }
    let streams = note.description.streams;
    let relay = connect_output(&mut command, &folder, streams).cannot_at("write in", &folder)?;
    command.stdin(if streams.are_shared { Stdio::null() } else { Stdio::piped() });
    let mut sealrun = command.args(arguments).spawn().cannot("start sealrun")?;
    // The command still has the terminal open, and the relay reads until nobody has.
    drop(command);
    if let Some(stdin) = sealrun.stdin.take() {
        let job = job.clone();
        // When sealrun has closed its input, there is nobody to tell.
        std::thread::spawn(move || feed(&job, stdin));
    }

    let mut passed_on = 0;
    let status = loop {
        let from_client = job.signals().into_iter().skip(passed_on).map(i32::from);
        let from_client = from_client.inspect(|_| passed_on += 1);
        for signal in own_signals.pending().chain(from_client).filter_map(Signal::from_named_raw) {
            // It may have ended this moment.
            let _ = rustix::process::kill_process(Pid::from_child(&sealrun), signal);
        }
        match sealrun.try_wait().cannot("wait for sealrun")? {
            Some(status) => break status,
            None => std::thread::sleep(TICK),
        }
    };
    if let Some(relay) = relay {
        let _ = relay.join();
    }
    let was_killed = status.signal() == Some(SIGKILL);
    notes::write(
        &folder.join(ENDED),
        &if was_killed { None } else { Some(as_shell_status(status)) },
    )?;
    Ok(as_shell_status(status))
}

fn arguments<'a>(note: &'a JobNote, number: &OsStr) -> Result<&'a Vec<RawText>> {
    let index = number.to_str().and_then(|number| number.parse::<usize>().ok());
    let found = index.and_then(|index| note.description.commands.get(index));
    found.ok_or_else(|| Error::usage("the job has no command with this number"))
}

/// sealrun in the right folder and with the client's variables, and so far with no argument.
fn command(note: &JobNote) -> Result<Command> {
    let text = std::env::var(VARIABLES).unwrap_or_default();
    let variables: Vec<(RawText, RawText)> = serde_json::from_str(&text).map_err(|_| {
        Error::host("the launcher did not pass its environment on to sealrun")
            .cure("have it do so, as with `--export=ALL` for Slurm or `-V` for PBS")
    })?;
    let runs = Locations::find()?.runs;
    if runs != note.runs.path() {
        return Err(Error::host(format!(
            "behind the launcher, sealrun would keep its runs in {}, and they must be in {}",
            runs.display(),
            note.runs.path().display()
        ))
        .cure("let the launcher change neither HOME, SEALRUN_HOME nor XDG_STATE_HOME"));
    }
    let cwd = path::join(note.checkout.path(), note.description.cwd.path());
    fs::create_dir_all(&cwd).cannot_at("create", &cwd)?;
    let mut command = Command::new(std::env::current_exe().cannot("find sealrun's own program")?);
    command.current_dir(cwd).env_remove(VARIABLES);
    command.envs(variables.into_iter().map(|(name, value)| (name.0, note.relocated(&value).0)));
    Ok(command)
}

/// Where the client has a terminal, sealrun gets one too. Returns the thread that copies from it.
fn connect_output(
    command: &mut Command,
    folder: &Path,
    streams: ClientStreams,
) -> io::Result<Option<JoinHandle<()>>> {
    let log = |name| File::options().append(true).create(true).open(folder.join(name));
    let (mut stdout, mut relay) = (log("stdout")?, None);
    if let Some(size) = streams.terminal {
        let (mut reader, writer) = open_terminal(size)?;
        let mut log = std::mem::replace(&mut stdout, writer);
        relay = Some(std::thread::spawn(move || {
            // A terminal ends with an error. If it is the log that fails, sealrun must not be held up.
            let _ = io::copy(&mut reader, &mut log);
            let _ = io::copy(&mut reader, &mut io::sink());
        }));
    }
    let stderr = if streams.are_joined { stdout.try_clone()? } else { log("stderr")? };
    command.stdout(stdout).stderr(stderr);
    Ok(relay)
}

fn open_terminal((rows, columns): (u16, u16)) -> io::Result<(File, File)> {
    let reader = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    rustix::io::fcntl_setfd(&reader, rustix::io::FdFlags::CLOEXEC)?;
    pty::grantpt(&reader)?;
    pty::unlockpt(&reader)?;
    let name = path::from_bytes(pty::ptsname(&reader, Vec::new())?.as_bytes());
    let no_control = OFlags::NOCTTY.bits().cast_signed();
    let writer = File::options().read(true).write(true).custom_flags(no_control).open(name)?;
    // The client's terminal turns newlines into CR LF, so this one must not do it too.
    let mut settings = termios::tcgetattr(&writer)?;
    settings.output_modes.remove(OutputModes::OPOST);
    termios::tcsetattr(&writer, OptionalActions::Now, &settings)?;
    let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    termios::tcsetwinsize(&writer, size)?;
    Ok((reader.into(), writer))
}

/// Asks for one piece of input at a time, so that an endless input does not fill the disk.
fn feed(job: &JobFolder, mut stdin: ChildStdin) -> Result<()> {
    job.write("input-wanted", &0)?;
    for number in 0_u64.. {
        let file = job.file(&format!("input-{number}"));
        let piece = loop {
            match fs::read(&file) {
                Ok(piece) => break piece,
                Err(_) => std::thread::sleep(TICK),
            }
        };
        fs::remove_file(&file).cannot_at("remove", &file)?;
        if piece.is_empty() {
            break;
        }
        job.write("input-wanted", &(number + 1))?;
        stdin.write_all(&piece).cannot("pass the input on")?;
    }
    Ok(())
}
