//! Builds the suite's environment from an allowlist.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::overrides::Overrides;
use super::{allocation, gpu_settings, is_among};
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

/// The variables that are passed with no setting, and whose paths the sandbox must show.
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

/// The entries of `env.secrets` that match none of the caller's variables.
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
    let is_dropped = |name: &str| any_wildcard(&settings.env_drop, name);
    let inherited = |name: &str| {
        if is_dropped(name) { None } else { caller.get(OsStr::new(name)).cloned() }
    };
    // `LC_ALL` outranks `LANG` and the categories, so it is what the caller's locale really is.
    let whole_locale = inherited("LC_ALL").filter(|value| !value.is_empty());
    let basics = [
        ("PATH", inherited("PATH").or(Some(DEFAULT_PATH.into()))),
        ("LANG", whole_locale.clone().or(inherited("LANG"))),
        ("TZ", inherited("TZ")),
        ("TERM", inherited("TERM")),
        // Many suites and runners are strict only under CI. A service's own variables stay out,
        // because tools take them as a promise of that service's files and servers.
        ("CI", inherited("CI")),
    ];
    let mut env: Variables =
        basics.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect();

    // The variables that name the host's own files would be wrong on an image.
    let on_host = image.is_none();
    let mut activated = BTreeSet::new();
    if let Some(image) = image {
        env.insert("PATH".into(), DEFAULT_PATH.into());
        env.extend(image);
    } else {
        activated.extend(tools.ecosystems.iter().flat_map(|it| it.activated_variables(caller)));
    }
    env.insert("HOME".into(), home.into());
    env.extend(["USER", "LOGNAME"].map(|name| (name.into(), user.into())));

    let is_usual = |name: &str| {
        let category = name.strip_prefix("LC_").unwrap_or_default();
        whole_locale.is_none() && LOCALE_CATEGORIES.contains(&category)
            || name == "LANGUAGE"
            || on_host && LOCALE_PATHS.contains(&name)
            || settings.is_online() && TRUST.contains(&name)
            || settings.network && PROXIES.contains(&name.to_lowercase().as_str())
            || activated.contains(name)
            || settings.gpu.mode != GpuMode::None && gpu_settings::is_passed(name, on_host)
    };
    let mut found = BTreeSet::new();
    let mut withheld = Vec::new();
    for (name, value) in caller {
        let Some(name) = name.to_str().filter(|name| !is_dropped(name)) else { continue };
        let is_listed = name != "HOME"
            && (any_wildcard(&settings.env_pass, name) || any_wildcard(&settings.secrets, name));
        let is_named = settings.env_pass.iter().any(|pass| pass == name)
            || flags.iter().any(|flag| flag.name == name);
        let injects = overrides.injects(name, value);
        let is_override = overrides.always_counts(name, value) || is_listed && injects;
        // A lenient policy passes an override that is asked for by name, though not by a pattern.
        if is_override && (policy.refuses_overrides || !is_named) {
            found.insert(name.to_owned());
        } else if is_listed {
            env.insert(name.into(), value.clone());
        } else if let Some(reason) = allocation::reason_to_withhold(name, settings.network) {
            withheld.push((name.to_owned(), reason));
        } else if is_among(&allocation::PASSED, name) || is_usual(name) && !injects {
            env.insert(name.into(), value.clone());
        }
    }
    env.extend(settings.env_set.iter().map(|(name, value)| (name.into(), value.into())));
    for EnvFlag { name, value } in flags {
        let Some(value) = value.as_ref().or(caller.get(OsStr::new(name))) else { continue };
        if policy.refuses_overrides && overrides.injects(name, value) {
            found.insert(name.clone());
        }
        env.insert(name.into(), value.clone());
    }
    withheld.retain(|(name, _)| !env.contains_key(OsStr::new(name)));
    SuiteVariables { env, overrides: found, withheld }
}
