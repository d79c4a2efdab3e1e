//! Finds the values of the secrets that a profile declares, so that they can be redacted.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::secret_files;
use crate::request::Options;
use common::pattern::any_wildcard;
use common::{Error, Result};
use files::path;
use model::config::Settings;
use model::plan::Variables;
use model::policy::Policy;
use project::Context;
use verdict::redact::{self, Redactor};

/// Knows each value that a declared secret has, wherever it comes from. `received` are those that
/// another machine has found in its files.
pub fn redactor(
    options: &Options,
    settings: &Settings,
    policy: Policy,
    caller: &Variables,
    context: &Context,
    received: &[OsString],
) -> Result<Redactor> {
    let callers = caller.iter().map(|(name, value)| (path::text(name), value.as_bytes()));
    let set = settings.env_set.iter().map(|(name, value)| (name.clone(), value.as_bytes()));
    let flags = options.env.iter();
    let flags = flags.filter_map(|flag| Some((flag.name.clone(), flag.value.as_ref()?.as_bytes())));
    let mut values = Vec::new();
    for (name, value) in callers.chain(set).chain(flags) {
        match value.trim_ascii().len() {
            _ if !any_wildcard(&settings.secrets, &name) => {}
            0 => {}
            1..redact::SHORTEST => {
                return Err(Error::usage(format!(
                    "the secret {name} is too short to be told from ordinary text"
                ))
                .cure("if it is no secret, move it from `env.secrets` to `env.pass`"));
            }
            _ => values.push(value),
        }
    }
    let from_files = secret_files::values(context, settings, policy)?;
    values.extend(from_files.iter().map(String::as_bytes));
    values.extend(received.iter().map(|secret| secret.as_bytes()));
    Redactor::new(&values).map_err(|cause| {
        Error::usage(format!("cannot keep a secret out of the evidence: {cause}"))
            .cure("put it in a file, and name that in `host.share`")
    })
}
