//! What a test property must be.

use std::fmt;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use common::pattern::wildcard;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, try_from = "serde_json::Value")]
#[schemars(!try_from)]
pub enum Property {
    Flag(bool),
    Number(serde_json::Number),
    Text(String),
    Rule(Rule),
}

/// Each part that is given must hold.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<f64>,
    /// Under `--base`, how much higher than at the base it may be if it has a `max`, and how much
    /// lower if it has a `min`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worse_by: Option<f64>,
    /// The whole value, with `*` for any text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    /// A regular expression for the whole value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub regex: Option<String>,
}

fn anchored(expression: &str) -> Result<Regex, regex::Error> {
    // It must be valid by itself, or one such as `a)|(b` would escape the anchors.
    Regex::new(expression)?;
    Regex::new(&format!("^(?:{expression})$"))
}

impl TryFrom<serde_json::Value> for Property {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        use serde_json::Value;
        const FORMS: &str = "a property is a text, a finite number, true or false, or a table of \
                             `min`, `max`, `worse_by`, `pattern` or `regex`";
        let rule: Rule = match value {
            Value::Bool(flag) => return Ok(Self::Flag(flag)),
            Value::Number(number) => return Ok(Self::Number(number)),
            Value::String(text) => return Ok(Self::Text(text)),
            // TOML's `nan` and `inf` arrive as null.
            Value::Object(table) if !table.is_empty() && !table.values().any(Value::is_null) => {
                serde_json::from_value(table.into()).map_err(|error| error.to_string())?
            }
            _ => return Err(FORMS.into()),
        };
        if rule.min.zip(rule.max).is_some_and(|(min, max)| min > max) {
            return Err("`min` is above `max`, so no value could pass".into());
        }
        if rule.worse_by.is_some() && rule.min.is_none() && rule.max.is_none() {
            return Err("`worse_by` needs `min` or `max`, which says which way is worse".into());
        }
        if rule.worse_by.is_some_and(|most| most < 0.0) {
            return Err("`worse_by` is a distance, and cannot be negative".into());
        }
        if let Some(regex) = &rule.regex {
            anchored(regex).map_err(|error| error.to_string())?;
        }
        Ok(Self::Rule(rule))
    }
}

impl Property {
    /// The rule, if it has a `worse_by`.
    pub fn limit_on_drift(&self) -> Option<(&Rule, f64)> {
        let Self::Rule(rule) = self else { return None };
        Some((rule, rule.worse_by?))
    }

    /// Whether every value that this accepts is sure to be accepted by `other` too.
    pub fn is_within(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Rule(new), Self::Rule(old)) => {
                let (pattern, regex) = (new.pattern.as_ref(), new.regex.as_ref());
                old.min.is_none_or(|old| new.min.is_some_and(|new| new >= old))
                    && old.max.is_none_or(|old| new.max.is_some_and(|new| new <= old))
                    && old.worse_by.is_none_or(|old| new.worse_by.is_some_and(|new| new <= old))
                    && old.pattern.iter().all(|old| pattern.is_some_and(|new| wildcard(old, new)))
                    && old.regex.iter().all(|old| regex == Some(old))
            }
            (Self::Rule(_), _) => false,
            (Self::Text(text), _) => other.accepts(text),
            (Self::Flag(_) | Self::Number(_), _) => other.accepts(&self.to_string()),
        }
    }

    pub fn accepts(&self, value: &str) -> bool {
        let number = value.trim().parse::<f64>().ok();
        let finite = number.filter(|number| number.is_finite());
        match self {
            _ if number.is_some_and(f64::is_nan) => false,
            Self::Flag(flag) => value.eq_ignore_ascii_case(&flag.to_string()),
            // Large integers that differ can be the same float.
            Self::Number(wanted) => match (wanted.as_i64(), value.trim().parse::<i64>()) {
                (Some(wanted), Ok(found)) => wanted == found,
                _ => finite.is_some() && finite == wanted.as_f64(),
            },
            Self::Text(text) => text == value,
            Self::Rule(Rule { min, max, worse_by: _, pattern, regex }) => {
                min.is_none_or(|min| finite.is_some_and(|number| number >= min))
                    && max.is_none_or(|max| finite.is_some_and(|number| number <= max))
                    && pattern.as_ref().is_none_or(|pattern| wildcard(pattern, value))
                    && regex.iter().all(|regex| anchored(regex).is_ok_and(|it| it.is_match(value)))
            }
        }
    }
}

/// Completes "it must be".
impl fmt::Display for Property {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(flag) => write!(f, "{flag}"),
            Self::Number(number) => write!(f, "{number}"),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Rule(Rule { min, max, worse_by, pattern, regex }) => {
                let parts = [
                    min.map(|min| format!("at least {min}")),
                    max.map(|max| format!("at most {max}")),
                    worse_by.map(|most| format!("at most {most} worse than at the base")),
                    pattern.as_ref().map(|pattern| format!("like `{pattern}`")),
                    regex.as_ref().map(|regex| format!("a match for `{regex}`")),
                ];
                f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(" and "))
            }
        }
    }
}
