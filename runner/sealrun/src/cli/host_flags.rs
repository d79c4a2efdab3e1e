//! The flags that send a command to another machine, and the arguments that it has there.

use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory};

use super::arguments::Cli;
use crate::commands::other_host::{Destination, ForwardedCommand};
use model::OtherHost;

/// These say something about this machine, or are given to the host in another form.
const NOT_FORWARDED: [&str; 8] =
    ["on", "via", "shards", "out", "env", "base", "command", "verbose"];

#[derive(clap::Args)]
pub struct HostFlags {
    /// Do this on another machine, named as for `ssh`
    #[arg(long, value_name = "HOST", value_parser = parse_host)]
    on: Option<String>,
    /// Start sealrun there through this launcher, such as 'srun --gres=gpu:1'
    #[arg(long, value_name = "LAUNCHER", requires = "on", value_parser = parse_launcher)]
    via: Option<String>,
    /// The client's `--on`, as the sealrun on the host is told it
    #[arg(long, hide = true, conflicts_with = "on")]
    client_on: Option<String>,
    #[arg(long, hide = true, requires = "client_on")]
    client_via: Option<String>,
}

fn parse_host(text: &str) -> Result<String, &'static str> {
    let host = text.trim();
    if host.is_empty()
        || host.starts_with('-')
        || host.contains(|it: char| it.is_whitespace() || it.is_control())
    {
        return Err(
            "give one name, such as `lab` or `ada@lab.example.org`; options belong in ~/.ssh/config",
        );
    }
    Ok(host.to_owned())
}

fn parse_launcher(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("give a command, such as `srun`"),
        launcher => Ok(launcher.to_owned()),
    }
}

impl HostFlags {
    /// None where the command is to be carried out on this machine.
    pub fn destination(&self, shards: Option<u16>) -> Option<Destination> {
        let (host, via) = (self.on.clone()?, self.via.clone());
        Some(Destination { host, via, shards, command: forwarded(&Cli::command().get_matches()) })
    }

    /// Present where this sealrun is the one on the host.
    pub fn asked_by_client(&self) -> Option<OtherHost> {
        let node = String::from_utf8_lossy(&files::host_id()).into_owned();
        Some(OtherHost { name: self.client_on.clone()?, via: self.client_via.clone(), node })
    }
}

/// The verb and the flags as they were typed, so that a new flag needs nothing here.
fn forwarded(matches: &ArgMatches) -> ForwardedCommand {
    let cli = Cli::command();
    let (verb, given) = matches.subcommand().expect("clap requires a command");
    let mut flags = vec![OsString::from("--verbose"); matches.get_count("verbose").into()];
    for argument in cli.find_subcommand(verb).into_iter().flat_map(clap::Command::get_arguments) {
        let (id, long) = (argument.get_id().as_str(), argument.get_long().unwrap_or_default());
        if NOT_FORWARDED.contains(&id) || given.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        for value in given.get_raw(id).into_iter().flatten() {
            let mut flag = OsString::from(format!("--{long}"));
            if argument.get_action().takes_values() {
                flag.extend(["=".as_ref(), value]);
            }
            flags.push(flag);
        }
    }
    ForwardedCommand { verb: verb.to_owned(), flags }
}
