//! The host's side: the three processes that sealrun becomes there.

mod copy;
mod following;
mod job;
mod results;
mod server;
mod supervisor;
mod task;
mod updating;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use self::job::JobFolder;
use common::{Result, status};

pub(crate) const SERVE: &str = "__ssh-serve";
const SUPERVISE: &str = "__ssh-supervise";
const TASK: &str = "__ssh-task";

/// Runs one of those processes, if the arguments name one.
pub fn main(arguments: &[OsString]) -> Option<ExitCode> {
    let job = |folder: &OsString| JobFolder(Path::new(folder).to_owned());
    let result: Result<u8> = match arguments {
        [role] if role == SERVE => Ok(server::serve()),
        [role, folder, id] if role == SUPERVISE => {
            supervisor::supervise(&job(folder), &id.to_string_lossy()).map(|()| status::DONE)
        }
        [role, folder, id, number] if role == TASK => {
            task::run(&job(folder), &id.to_string_lossy(), number)
        }
        _ => return None,
    };
    Some(ExitCode::from(result.unwrap_or_else(|error| {
        report::error(&error);
        error.kind.status()
    })))
}
