//! Builds the suite's environment from an allowlist.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::allocation::Decision;
use super::overrides::Overrides;
use super::{allocation, gpu_settings};
use crate::Tools;
use common::pattern::{any_wildcard, wildcard};
use files::path;
use model::GpuMode;
use model::config::Settings;
use model::plan::Variables;
use model::policy::Policy;

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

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

/// Terminals pass other things through `ssh` under names that start with `LC_`.
const LOCALE_CATEGORIES: [&str; 12] = [
    "CTYPE",
    "NUMERIC",
    "TIME",
    "COLLATE",
    "MONETARY",
    "MESSAGES",
    "PAPER",
    "NAME",
    "ADDRESS",
    "TELEPHONE",
    "MEASUREMENT",
    "IDENTIFICATION",
];
/// The variables that say where the locale's and the time zones' files are.
const LOCALE_PATHS: [&str; 3] = ["LOCPATH", "LOCALE_ARCHIVE", "TZDIR"];
/// The variables that say which certificates to trust.
const TRUST: [&str; 11] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "NIX_SSL_CERT_FILE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
];
/// These count in either letter case.
const PROXIES: [&str; 4] = ["http_proxy", "https_proxy", "all_proxy", "no_proxy"];

/// The variables that are passed by themselves, and whose paths the sandbox must show.
pub fn naming_paths(network: bool) -> impl Iterator<Item = &'static str> {
    let trust: &[&str] = if network { &TRUST } else { &[] };
    LOCALE_PATHS.iter().chain(trust).copied()
}

/// One `--env NAME[=VALUE]`.
#[derive(Clone, Debug)]
pub struct EnvFlag {
    pub name: String,
    pub value: Option<OsString>,
}

pub struct SuiteVariables {
    pub env: Variables,
    /// Override variables that `verify` refuses, or that `run` dropped.
    pub overrides: BTreeSet<String>,
    /// The scheduler's variables that were not passed, each with the reason.
    pub withheld: Vec<(String, &'static str)>,
}

/// The caller's variable which says that this is CI.
pub fn ci_variable(caller: &Variables) -> Option<&'static str> {
    CI.into_iter().find(|name| {
        let value = caller.get(OsStr::new(name)).map(path::text).unwrap_or_default();
        !["", "0", "false"].contains(&value.to_lowercase().as_str())
    })
}

/// The entries of `env.secrets` that no variable of the caller's answers to.
pub fn missing_secrets(settings: &Settings, caller: &Variables) -> Vec<String> {
    let names =
        caller.iter().filter(|(_, value)| !value.is_empty()).filter_map(|(name, _)| name.to_str());
    let is_missing = |secret: &&String| !names.clone().any(|name| wildcard(secret, name));
    settings.secrets.iter().filter(is_missing).cloned().collect()
}

/// `image` has the variables of the image that the suite runs on.
pub fn build(
    caller: &Variables,
    settings: &Settings,
    flags: &[EnvFlag],
    policy: Policy,
    tools: &Tools,
    (user, home): (&str, &Path),
    image: Option<Variables>,
) -> SuiteVariables {
    let overrides = Overrides::new(tools);
    let callers = |name: &str| {
        caller.get(OsStr::new(name)).filter(|_| !any_wildcard(&settings.env_drop, name)).cloned()
    };
    let mut env = Variables::new();
    env.insert("PATH".into(), callers("PATH").unwrap_or_else(|| DEFAULT_PATH.into()));
    env.insert("HOME".into(), home.into());
    env.extend(["USER", "LOGNAME"].map(|name| (name.into(), user.into())));
    // `LC_ALL` outranks `LANG`, so it is what the caller's locale really is.
    let locale = callers("LC_ALL").filter(|value| !value.is_empty()).or_else(|| callers("LANG"));
    env.extend(locale.map(|value| ("LANG".into(), value)));
    env.extend(["TZ", "TERM"].into_iter().filter_map(|name| Some((name.into(), callers(name)?))));

    // What belongs to the host's own files would be wrong on an image.
    let on_host = image.is_none();
    let mut activated = BTreeSet::new();
    if on_host {
        activated.extend(tools.ecosystems.iter().flat_map(|it| it.activated_variables(caller)));
    }
    let has_all = callers("LC_ALL").is_some_and(|value| !value.is_empty());
    let is_usual = |name: &str| {
        !has_all && name.strip_prefix("LC_").is_some_and(|rest| LOCALE_CATEGORIES.contains(&rest))
            || name == "LANGUAGE"
            || naming_paths(settings.is_online()).any(|known| known == name)
                && (on_host || !LOCALE_PATHS.contains(&name))
            || settings.network && PROXIES.contains(&name.to_lowercase().as_str())
            || activated.contains(name)
            || settings.gpu.mode != GpuMode::None && gpu_settings::is_passed(name, on_host)
    };

    if let Some(mut image) = image {
        image.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
        image.retain(|name, _| ["HOME", "USER", "LOGNAME"].iter().all(|own| name != own));
        env.extend(image);
    }

    let (mut found, mut withheld) = (BTreeSet::new(), Vec::new());
    for (name, value) in caller {
        let Some(text) = name.to_str().filter(|name| !any_wildcard(&settings.env_drop, name))
        else {
            continue;
        };
        let lists = [&settings.env_pass, &settings.secrets];
        let is_passed = lists.iter().any(|list| any_wildcard(list, text)) && text != "HOME";
        let is_named = settings.env_pass.iter().any(|pass| pass == text)
            || flags.iter().any(|flag| flag.name == text);
        let is_override =
            overrides.is_alarming(text, value) || is_passed && overrides.injects(text, value);
        // A lenient policy hands an override on when it is asked for by name, though not by a pattern.
        if is_override && (policy.refuses_overrides || !is_named) {
            found.insert(text.to_owned());
        } else if is_passed {
            env.insert(name.clone(), value.clone());
        } else {
            match allocation::decide(text, settings.network) {
                None if is_usual(text) && !overrides.injects(text, value) => {
                    env.insert(name.clone(), value.clone());
                }
                Some(Decision::Pass) => drop(env.insert(name.clone(), value.clone())),
                Some(Decision::Withhold(reason)) => withheld.push((text.to_owned(), reason)),
                None => {}
            }
        }
    }
    env.extend(settings.env_set.iter().map(|(name, value)| (name.into(), value.into())));
    for flag in flags {
        let Some(value) =
            flag.value.clone().or_else(|| caller.get(OsStr::new(&flag.name)).cloned())
        else {
            continue;
        };
        if policy.refuses_overrides && overrides.injects(&flag.name, &value) {
            found.insert(flag.name.clone());
        }
        env.insert((&flag.name).into(), value);
    }
    withheld.retain(|(name, _)| !env.contains_key(OsStr::new(name)));
    SuiteVariables { env, overrides: found, withheld }
}
