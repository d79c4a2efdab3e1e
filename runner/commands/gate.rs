//! `sealrun gate`: whether this very commit has been verified as its profile says.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::evidence;
use crate::checkout::{Audit, Thoroughness};
use crate::evidence::RunFolder;
use crate::evidence::gate::Wanted;
use crate::model::config;
use crate::report;
use crate::session::Context;
use crate::util::digest;
use crate::util::error::{Error, Result, status};
use crate::util::files::path;

pub fn run(profile: &str, max_age: Option<Duration>, sources: &[PathBuf]) -> Result<u8> {
    let context = Context::here()?;
    let wanted = wanted(&context, profile, max_age)?;
    let runs = if sources.is_empty() { evidence::runs(&context) } else { Vec::new() };
    let named = evidence::several(sources).into_iter();
    let what = format!("commit {} under profile {}", digest::short(&wanted.commit), wanted.profile);
    let mut objections = String::new();
    for source in named.chain(runs.iter().map(RunFolder::evidence)) {
        let objection = match evidence::open(&source) {
            Ok(evidence) => match wanted.objection(&evidence.record) {
                Some(objection) => format!("{}: {objection}", source.display()),
                None => {
                    report::say(&format!("{what} is verified by {}", source.display()));
                    report::conclusion(&evidence.record);
                    return Ok(status::DONE);
                }
            },
            Err(error) => error.message,
        };
        objections.extend(objection.lines().map(|line| format!("\n  {line}")));
    }
    Err(Error::refused(format!("nothing verifies {what}{objections}")).cure(format!(
        "`sealrun verify --profile {}`, with no command or `--env`, makes such evidence",
        crate::util::text::shell_word(&wanted.profile)
    )))
}

fn wanted(context: &Context, profile: &str, max_age: Option<Duration>) -> Result<Wanted> {
    let mut settings = config::load(context.config.as_deref(), profile)?;
    let tests_file = settings.read_tests(context.config.as_deref(), &context.project)?;
    let audit =
        context.checkout.repository.as_ref().map(|git| Audit::of(git, Thoroughness::Content));
    let audit = audit.transpose()?.unwrap_or_default();
    let commit = audit.commit.clone().ok_or_else(|| {
        Error::refused("there is no commit here to find evidence for").cure("run it in a clone")
    })?;
    // A release is built from the work tree, and the profile was read from it.
    let rules = context.config.iter().chain(&tests_file).map(|file| path::resolve(file).real);
    let mut uncommitted =
        rules.filter(|file| !audit.committed.contains(file)).chain(audit.edited.clone());
    if let Some(file) = uncommitted.next() {
        return Err(Error::refused(format!("{} is not as the commit has it", context.name(&file)))
            .cure("commit and verify it, or undo the edit"));
    }
    if settings.command.is_none() {
        return Err(Error::refused(
            "the profile has no `command`, so nothing says what must have run",
        )
        .cure("set `command` in sealrun.toml, commit, and verify"));
    }
    Ok(Wanted {
        commit,
        profile: profile.to_owned(),
        terms: settings.terms(context.name(&context.project), Vec::new()),
        isolation: settings.isolation,
        max_age,
        now: SystemTime::now(),
    })
}
