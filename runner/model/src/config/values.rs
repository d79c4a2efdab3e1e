//! The values of `sealrun.toml`. Each is checked while it is read, so an error has its line.

use std::time::Duration;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::TestId;
use crate::expect::duplicates;
use common::pattern::PathPatterns;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(with = "Vec<String>")]
pub struct CommandWords(pub Vec<String>);

impl TryFrom<toml::Value> for CommandWords {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value.try_into::<Vec<String>>() {
            Ok(words) if words.first().is_some_and(|first| !first.is_empty()) => Ok(Self(words)),
            _ => Err(r#"a command is a list of words, such as ["make", "test"]"#),
        }
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(with = "String")]
pub struct Timeout(pub Duration);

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
#[derive(Debug, Deserialize, JsonSchema, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
pub struct Name(pub String);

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
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Word(pub String);

impl TryFrom<String> for Word {
    type Error = &'static str;

    fn try_from(path: String) -> Result<Self, Self::Error> {
        if path.is_empty() || path.contains('\0') {
            return Err("this is not a path");
        }
        Ok(Self(path))
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>")]
pub struct Patterns(pub Vec<String>);

impl TryFrom<Vec<String>> for Patterns {
    type Error = String;

    fn try_from(patterns: Vec<String>) -> Result<Self, String> {
        PathPatterns::new(&patterns).map(|_| Self(patterns))
    }
}

/// Patterns that may start with `../`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>")]
pub struct UpwardPatterns(pub Vec<String>);

impl TryFrom<Vec<String>> for UpwardPatterns {
    type Error = String;

    fn try_from(patterns: Vec<String>) -> Result<Self, String> {
        PathPatterns::leading_upwards(&patterns).map(|_| Self(patterns))
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, try_from = "toml::Value")]
#[schemars(!try_from)]
pub enum Tests {
    /// The path of a list that `sealrun pin` writes.
    File(String),
    Listed(Vec<TestId>),
}

impl TryFrom<toml::Value> for Tests {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        if let toml::Value::String(path) = value {
            return Ok(Self::File(Word::try_from(path)?.0));
        }
        let Ok(ids) = value.try_into::<Vec<TestId>>() else {
            return Err("`tests` is a list of ids, or the path of a pinned list".into());
        };
        match duplicates(&ids).first() {
            Some(id) => Err(format!("{id} is listed twice")),
            None => Ok(Self::Listed(ids)),
        }
    }
}

/// A number of bytes.
#[derive(Clone, Copy, Debug, serde::Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value", into = "String")]
#[schemars(with = "String")]
pub struct Size(pub u64);

impl TryFrom<toml::Value> for Size {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value.as_str().unwrap_or("").parse() {
            Ok(ByteSize(bytes)) if (16 << 20..1 << 60).contains(&bytes) => Ok(Self(bytes)),
            _ => Err(r#"memory is a size of 16 MiB or more with its unit, such as "8GiB""#),
        }
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        format!("{}B", size.0)
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Cpus(pub f64);

impl TryFrom<f64> for Cpus {
    type Error = &'static str;

    fn try_from(cpus: f64) -> Result<Self, Self::Error> {
        if !(0.01..=10_000.0).contains(&cpus) {
            return Err("`cpus` is from 0.01 to 10000");
        }
        Ok(Self(cpus))
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, try_from = "toml::Value")]
#[schemars(!try_from)]
pub enum ReportPaths {
    One(Word),
    Several(Vec<Word>),
}

impl ReportPaths {
    pub fn paths(&self) -> Vec<String> {
        match self {
            Self::One(path) => vec![path.0.clone()],
            Self::Several(paths) => paths.iter().map(|path| path.0.clone()).collect(),
        }
    }
}

impl TryFrom<toml::Value> for ReportPaths {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value {
            toml::Value::String(path) => path.try_into().map(Self::One),
            list => list.try_into().map(Self::Several).or(Err("`junit` is a path, or a list")),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, try_from = "toml::Value")]
#[schemars(!try_from)]
pub enum Lock {
    /// Whether the project's own `.venv` is held against its committed lock file.
    Usual(bool),
    File(String),
}

impl Default for Lock {
    fn default() -> Self {
        Self::Usual(true)
    }
}

impl TryFrom<toml::Value> for Lock {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        match value {
            toml::Value::Boolean(is_checked) => Ok(Self::Usual(is_checked)),
            toml::Value::String(path) => Ok(Self::File(Word::try_from(path)?.0)),
            _ => Err("`lock` is the path of a lock or requirements file, or false"),
        }
    }
}
