//! Starts sealrun's server on the host, and first puts a matching sealrun there if need be.

use std::fs;
use std::path::{Path, PathBuf};

use super::connection::{ConnectionFault, HostConnection, RemoteShell};
use crate::host::SERVE;
use crate::messages::{GREETING, PROTOCOL};
use common::{Error, Result};
use files::{OrCannot, hashes};

/// Names a sealrun for the host, where this machine's own will not run there.
const HOST_BINARY: &str = "SEALRUN_HOST_BINARY";

/// Each script is one `{ }`, so that the shell has read all of it before it starts.
fn first_script(name: &str) -> String {
    format!(
        r#"{{
set -f
say() {{ printf '\n{GREETING}%s\n' "$(echo $*)"; }}
matches() {{ set -- $("$1" {SERVE} </dev/null 2>/dev/null); [ "${{3-}}" = {PROTOCOL} ]; }}
folder=${{SEALRUN_HOME:-${{XDG_DATA_HOME:-$HOME/.local/share}}/sealrun}}/programs
program=$folder/{name}
if [ "$(uname -s)" != Linux ]; then say system "$(uname -s)"
elif ! command -v git >/dev/null; then say no-git
elif matches "$program"; then echo; exec "$program" {SERVE}
else say absent "$(uname -m)"
fi
}}
"#
    )
}

/// A program gets its name only once it has arrived whole and has been seen to run. If it has not arrived,
/// the shell ends, so that it does not take the rest for commands.
fn upload_script(size: usize) -> String {
    format!(
        r#"{{
new=$program.$$
if why=$( (umask 077; mkdir -p "$folder" && : >"$new") 2>&1); then
  say ready
  why=$(head -c {size} 2>&1 >"$new")
  if ! [ "$(wc -c <"$new")" -eq {size} ]; then rm -f "$new"; say unwritable "$why"; exit
  elif why=$(chmod 700 "$new" 2>&1 && "$new" --version 2>&1) && mv -f "$new" "$program"
  then exec "$program" {SERVE}
  else rm -f "$new"; say unfit "${{why:-it gives no reason}}"
  fi
else say unwritable "$why"
fi
}}
"#
    )
}

/// The link saves later connections from trying an upload again.
fn borrow_script() -> String {
    format!(
        r#"{{
own=$(PATH=$PATH:$HOME/.local/bin:$HOME/.cargo/bin; command -v sealrun)
if [ -z "$own" ]; then say no-sealrun
elif matches "$own"; then
  (umask 077; mkdir -p "$folder" && ln -sf "$own" "$program") 2>/dev/null
  exec "$own" {SERVE}
else say protocol other
fi
}}
"#
    )
}

/// The machine for which `program` is built, as `uname -m` calls it. None if it is not one of Linux.
fn machine_of(program: &Path) -> Option<&'static str> {
    let header = files::head(program, 20);
    match header.strip_prefix(b"\x7fELF\x02\x01")?.get(12..)? {
        [62, 0] => Some("x86_64"),
        [183, 0] => Some("aarch64"),
        _ => None,
    }
}

pub fn connect(host: &str) -> Result<HostConnection, ConnectionFault> {
    let named = std::env::var_os(HOST_BINARY).filter(|file| !file.is_empty()).map(PathBuf::from);
    let own = || std::env::current_exe().cannot("find sealrun's own program");
    let program = named.clone().map_or_else(own, Ok)?;
    if named.is_some() && machine_of(&program).is_none() {
        let message =
            format!("{HOST_BINARY} is {}, which is no program for Linux", program.display());
        return Err(Error::usage(message)
            .cure("name the file that `unzip -j WHEEL '*/scripts/sealrun'` gives")
            .into());
    }
    let mut shell = RemoteShell::open(host)?;
    shell.send(first_script(&hashes::of(&program).cannot_at("read", &program)?).as_bytes())?;
    let mut answer = shell.answer()?;
    let mut obstacle = String::new();
    if let Some(machine) = answer.strip_prefix("absent ").map(str::to_owned) {
        obstacle = format!("the sealrun here is not built for Linux on {machine}");
        if machine_of(&program) == Some(&machine) {
            answer = upload(&mut shell, host, &program)?;
        }
        if let Some(cause) = answer.strip_prefix("unfit ") {
            obstacle = format!("the sealrun here does not start there ({cause})");
        }
        if answer.starts_with("absent ") || answer.starts_with("unfit ") {
            shell.send(borrow_script().as_bytes())?;
            answer = shell.answer()?;
        }
    }
    let cannot = |cause: &str| Error::host(format!("cannot set sealrun up on {host}: {cause}"));
    let how_to_match = format!(
        "install this release's wheel there, or set {HOST_BINARY} here to the program in it, which \
         `unzip -j WHEEL '*/scripts/sealrun'` gives"
    );
    Err(ConnectionFault::Failed(match answer.split_once(' ').unwrap_or((&answer, "")) {
        ("protocol", number) if number == PROTOCOL.to_string() => {
            return Ok(shell.into_connection());
        }
        ("protocol", _) => cannot("the sealrun there is of another release").cure(how_to_match),
        ("no-sealrun", _) => cannot(&format!("{obstacle}, and it has none")).cure(how_to_match),
        ("no-git", _) => cannot("it has no git on its PATH").cure("install git there"),
        ("system", name) => cannot(&format!("it runs {name}")).cure("name a host that runs Linux"),
        (_, cause) => cannot(&format!("its home folder cannot take the program ({cause})"))
            .cure("free some space there, or set SEALRUN_HOME there to a folder that has it"),
    }))
}

/// Returns the host's next answer.
fn upload(shell: &mut RemoteShell, host: &str, program: &Path) -> Result<String, ConnectionFault> {
    let bytes = fs::read(program).cannot_at("read", program)?;
    shell.send(upload_script(bytes.len()).as_bytes())?;
    let answer = shell.answer()?;
    if answer != "ready" {
        return Ok(answer);
    }
    report::say(&format!(
        "sealrun: installing itself on {host} ({})",
        report::size(bytes.len() as u64)
    ));
    // A host whose disk is full stops reading, and says so.
    let sent = shell.send(&bytes);
    shell.answer().map_err(|fault| sent.err().unwrap_or(fault))
}
