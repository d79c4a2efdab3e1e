//! Carries values to a sealrun on another machine in its environment, and not on its command line.

use std::ffi::OsString;

use super::{Invocation, Options, secret_files};
use common::Result;
use files::path;
use model::plan::Variables;

/// With a number after it, this has the value of the `--env` with that number.
const OF_FLAG: &str = "SEALRUN_SENT_ENV_";
/// With a number after it, this has a secret that lies in one of the client's files. Only the redaction
/// gets it, since the suite may have it as a part of some other value.
const SECRET: &str = "SEALRUN_SENT_SECRET_";

/// On the client, the variables to send.
pub fn of(invocation: &Invocation) -> Result<Vec<(OsString, OsString)>> {
    let Invocation { request, context, settings, policy, caller, .. } = invocation;
    let mut sent = Vec::new();
    for (number, flag) in request.options.env.iter().enumerate() {
        let value = flag.value.as_ref().or_else(|| caller.get(&OsString::from(&flag.name)));
        sent.extend(value.map(|value| (format!("{OF_FLAG}{number}").into(), value.clone())));
    }
    let secrets = secret_files::values(context, settings, *policy)?.into_iter();
    for (number, secret) in secrets.filter(|secret| !secret.contains('\0')).enumerate() {
        sent.push((format!("{SECRET}{number}").into(), secret.into()));
    }
    Ok(sent)
}

/// On the host, takes those variables out of `caller`, gives each `--env` its value, and returns the secrets.
pub fn receive(options: &mut Options, caller: &mut Variables) -> Vec<OsString> {
    if options.host.is_none() {
        return Vec::new();
    }
    for (number, flag) in options.env.iter_mut().enumerate() {
        flag.value = caller.remove(&OsString::from(format!("{OF_FLAG}{number}")));
    }
    let secrets = caller.extract_if(.., |name, _| path::text(name).starts_with(SECRET));
    secrets.map(|(_, secret)| secret).collect()
}
