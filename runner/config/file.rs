//! The keys of `sealrun.toml`. Each value is checked while it is read, so an error has its line.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use super::Settings;
use crate::pattern::PathPatterns;
use crate::record::Level;

/// The keys of the file's top level, or of one profile.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Keys {
    command: Option<Command>,
    junit: Option<Word>,
    timeout: Option<Timeout>,
    network: Option<bool>,
    isolation: Option<Level>,
    env: Env,
    checkout: Checkout,
    host: Host,
    python: Python,
    stub: Stub,
    expect: Expect,
    pub extends: Option<String>,
    pub profile: BTreeMap<String, Keys>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Env {
    pass: Option<Vec<Name>>,
    set: BTreeMap<Name, String>,
    drop: Option<Vec<Name>>,
    secrets: Option<Vec<Name>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Checkout {
    keep: Option<Patterns>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Host {
    share: Option<Vec<Word>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Python {
    allow_startup: Option<Vec<String>>,
    cuda_wheels: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Stub {
    devices: Option<super::stub::Devices>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Expect {
    skips: Option<Vec<String>>,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Command(Vec<String>);

impl TryFrom<toml::Value> for Command {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value.try_into::<Vec<String>>() {
            Ok(words) if words.first().is_some_and(|program| !program.is_empty()) => {
                Ok(Self(words))
            }
            _ => Err(r#"a command is a list of words, such as ["python", "-m", "pytest"]"#),
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Timeout(Duration);

impl TryFrom<toml::Value> for Timeout {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        parse_timeout(value.as_str().unwrap_or("")).map(Self)
    }
}

pub fn parse_timeout(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if !duration.is_zero() => Ok(duration),
        _ => Err(r#"a timeout is a time above zero with its unit, such as "90s" or "30m""#.into()),
    }
}

/// A variable's name, or a pattern of names.
#[derive(Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
struct Name(String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(format!("{name:?} is not a variable's name; values belong in `env.set`"));
        }
        Ok(Self(name))
    }
}

/// A path.
#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Word(String);

impl TryFrom<String> for Word {
    type Error = &'static str;

    fn try_from(path: String) -> Result<Self, Self::Error> {
        if path.is_empty() || path.contains('\0') {
            Err("this is not a path")
        } else {
            Ok(Self(path))
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "Vec<String>")]
struct Patterns(Vec<String>);

impl TryFrom<Vec<String>> for Patterns {
    type Error = String;

    fn try_from(patterns: Vec<String>) -> Result<Self, String> {
        PathPatterns::new(&patterns).map(|_| Self(patterns))
    }
}

pub fn parse(text: &str) -> Result<Keys, String> {
    let keys: Keys =
        toml::from_str(text).map_err(|error| error.to_string().trim_end().to_owned())?;
    if keys.extends.is_some() {
        return Err("`extends` belongs in a [profile.NAME] table".into());
    }
    match keys.profile.iter().find(|(_, profile)| !profile.profile.is_empty()) {
        Some((name, _)) => Err(format!("profile `{name}` holds a profile; use `extends` instead")),
        None => Ok(keys),
    }
}

impl Keys {
    /// A value or list replaces the earlier one; `env.set` adds to it.
    pub fn apply(&self, settings: &mut Settings) {
        fn replace<T>(slot: &mut T, value: Option<T>) {
            if let Some(value) = value {
                *slot = value;
            }
        }
        let names = |list: &Vec<Name>| list.iter().map(|name| name.0.clone()).collect();
        let words = |list: &Vec<Word>| list.iter().map(|word| word.0.clone()).collect();
        replace(
            &mut settings.command,
            self.command.as_ref().map(|command| Some(command.0.clone())),
        );
        replace(&mut settings.junit, self.junit.as_ref().map(|path| Some(path.0.clone())));
        replace(&mut settings.timeout, self.timeout.as_ref().map(|timeout| Some(timeout.0)));
        replace(&mut settings.network, self.network);
        replace(&mut settings.env_pass, self.env.pass.as_ref().map(names));
        replace(&mut settings.env_drop, self.env.drop.as_ref().map(names));
        replace(&mut settings.keep, self.checkout.keep.as_ref().map(|keep| keep.0.clone()));
        replace(&mut settings.share, self.host.share.as_ref().map(words));
        replace(&mut settings.allow_startup, self.python.allow_startup.clone());
        replace(&mut settings.isolation, self.isolation);
        replace(&mut settings.secrets, self.env.secrets.as_ref().map(names));
        replace(&mut settings.cuda_wheels, self.python.cuda_wheels);
        replace(&mut settings.stub_devices, self.stub.devices.as_ref().map(|it| it.0.clone()));
        replace(&mut settings.skips, self.expect.skips.clone());
        settings
            .env_set
            .extend(self.env.set.iter().map(|(name, value)| (name.0.clone(), value.clone())));
    }
}
