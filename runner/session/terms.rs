//! What a run is asked to be: the profile, the flags that depart from it, and its secrets.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{Job, Request};
use crate::model::config::Settings;
use crate::model::plan::Variables;
use crate::model::{Code, Terms};
use crate::record::{Problem, Record};
use crate::toolchains::variables;
use crate::util::error::{Error, Result};
use crate::util::files::path;
use crate::util::pattern::any_wildcard;
use crate::util::redact::{self, Redactor};

/// Variables that CI services set.
const CI: [&str; 7] = [
    "CI",
    "GITHUB_ACTIONS",
    "GITLAB_CI",
    "BUILDKITE",
    "JENKINS_URL",
    "TF_BUILD",
    "TEAMCITY_VERSION",
];

pub fn of(job: &Job) -> Terms {
    let mut terms = job.settings.terms(job.context.name(&job.context.project), departures(job));
    job.redactor.expectations(&mut terms.expect);
    terms
}

fn departures(Job { request, settings, command, cwd, context, .. }: &Job) -> Vec<String> {
    let is_profiles =
        settings.command.as_ref().is_some_and(|own| own.iter().map(Path::new).eq(command))
            && *cwd == context.project;
    let mut found = Vec::from_iter((!is_profiles).then(|| "another command".to_owned()));
    found.extend(request.options.env.iter().map(|flag| format!("--env {}", flag.name)));
    let other =
        request.options.image.as_ref().filter(|image| settings.image.as_ref() != Some(image));
    found.extend(other.map(|image| format!("--image {image}")));
    let weaker = request.options.isolation.filter(|level| *level > settings.isolation);
    found.extend(weaker.map(|level| format!("--isolation {level}")));
    let longer =
        request.options.timeout.filter(|time| settings.timeout.is_some_and(|own| *time > own));
    found.extend(longer.map(|time| format!("--timeout {}", humantime::format_duration(time))));
    found
}

/// Knows each value that a declared secret has, wherever it comes from.
pub fn redactor(request: &Request, settings: &Settings, caller: &Variables) -> Result<Redactor> {
    let callers = caller.iter().map(|(name, value)| (path::text(name), value.as_bytes()));
    let set = settings.env_set.iter().map(|(name, value)| (name.clone(), value.as_bytes()));
    let flags = request.options.env.iter();
    let flags = flags.filter_map(|it| Some((it.name.clone(), it.value.as_ref()?.as_bytes())));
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
    Redactor::new(&values).map_err(|cause| {
        Error::usage(format!("cannot keep a secret out of the evidence: {cause}"))
            .cure("put it in a file, and name that in `host.share`")
    })
}

/// The variable that shows CI, where the profile is not to run there.
pub fn forbidding_ci(settings: &Settings, caller: &Variables) -> Option<Problem> {
    let is_set = |name: &&str| {
        let value = caller.get(std::ffi::OsStr::new(name)).map(path::text).unwrap_or_default();
        !["", "0", "false"].contains(&value.to_lowercase().as_str())
    };
    let sign = CI.into_iter().find(is_set).filter(|_| settings.is_live && !settings.allow_ci)?;
    let message =
        format!("this profile uses real services and secrets, and {sign} says that this is CI");
    let cure = "if that is meant, pass `--allow-ci`, or set `allow_ci = true` in the profile";
    Some(Problem::new(Code::LiveInCi, message).cure(cure))
}

/// `live` refuses what other profiles only mention. `env` is the suite's.
pub fn check(job: &Job, env: &Variables, record: &mut Record) {
    if !job.request.options.allow_ci {
        record.problems.extend(forbidding_ci(job.settings, &job.caller));
    }
    for name in variables::missing_secrets(job.settings, env) {
        let message = format!("the secret {name} is not set");
        if job.settings.is_live {
            let problem = Problem::new(Code::MissingSecret, message);
            record.problems.push(problem.cure(format!("export {name}")));
        } else {
            record.notices.push(message);
        }
    }
}
