//! Starts a job so that it outlives the connection, and waits for its launchers.

use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal};

use super::job::{ENDED, JobFolder, JobNote, TICK, VARIABLES, start_heartbeat};
use super::{SUPERVISE, TASK};
use crate::wire::RawText;
use common::{Result, shell_word, status};
use files::{OrCannot, path, tree};

pub fn start(job: &JobFolder, note: &JobNote, variables: &[(RawText, RawText)]) -> Result<()> {
    let program = std::env::current_exe().cannot("find sealrun's own program")?;
    let prepare = || {
        tree::make_empty(&job.0)?;
        fs::create_dir(job.file("tasks"))?;
        let [program, folder] = [&program, &job.0].map(|it| shell_word(&path::text(it)));
        let id = shell_word(&note.id);
        // A script suits every launcher, also those such as `sbatch` that take nothing else.
        for number in 0..note.description.commands.len() {
            let script = job.file(&format!("start-{number}"));
            fs::write(
                &script,
                format!("#!/bin/sh\nexec {program} {TASK} {folder} {id} {number}\n"),
            )?;
            files::set_mode(&script, 0o700)?;
        }
        File::options().append(true).create(true).open(job.file("launcher.log"))
    };
    let log = prepare().cannot_at("write in", &job.0)?;
    // The supervisor inherits the lock, so there is no moment at which the job looks dead.
    let lock = job.share_lock()?;
    job.write("job.json", note)?;
    let mut supervisor = Command::new(&program);
    supervisor.arg(SUPERVISE).arg(&job.0).arg(&note.id).current_dir(&job.0);
    supervisor.env(VARIABLES, serde_json::json!(variables).to_string());
    supervisor.stdin(lock).stdout(log.try_clone().cannot("copy a descriptor")?).stderr(log);
    let mut started = supervisor.spawn().cannot("start the job")?;
    std::thread::spawn(move || started.wait());
    Ok(())
}

pub fn supervise(job: &JobFolder, id: &str) -> Result<()> {
    rustix::process::setsid().cannot("leave the connection's session")?;
    let description = job.note_of(id)?.description;
    start_heartbeat(&job.0)?;
    let launch = |number| {
        let mut shell = Command::new("/bin/sh");
        // The launcher is the user's own shell text. The script's path is only ever an argument.
        shell.arg("-c").arg(format!("{} \"$1\"", description.via.as_deref().unwrap_or("exec")));
        shell.arg("sh").arg(job.file(&format!("start-{number}")));
        shell.stdin(Stdio::null()).process_group(0).spawn().cannot("start the launcher")
    };
    let mut running = (0..description.commands.len()).map(launch).collect::<Result<Vec<_>>>()?;
    let mut statuses = Vec::new();
    let mut cancelled = Vec::new();
    while !running.is_empty() {
        std::thread::sleep(TICK);
        // A task reads the signals itself, because a launcher may answer one by killing it. Once no
        // task is running, the launchers that are left are still in a queue.
        let is_running = |task: &std::path::PathBuf| !task.join(ENDED).exists();
        if !job.signals().is_empty() && !job.tasks().iter().any(is_running) {
            for launcher in running.iter().map(Pid::from_child) {
                if !cancelled.contains(&launcher) {
                    cancelled.push(launcher);
                    // It may have ended this moment.
                    let _ = rustix::process::kill_process_group(launcher, Signal::TERM);
                }
            }
        }
        running.retain_mut(|launcher: &mut Child| match launcher.try_wait() {
            Ok(None) => true,
            ended => {
                statuses.push(ended.ok().flatten().map_or(status::HOST, as_shell_status));
                false
            }
        });
    }
    job.write(ENDED, &statuses)
}

pub fn as_shell_status(status: ExitStatus) -> u8 {
    match (status.code(), status.signal()) {
        (Some(code), _) => u8::try_from(code).unwrap_or(u8::MAX),
        (None, signal) => status::of_signal(signal.unwrap_or_default()),
    }
}
