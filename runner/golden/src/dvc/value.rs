//! What a file of DVC's holds, with the types that DVC's Python gives it.

use std::rc::Rc;

use indexmap::IndexMap;

/// A copy shares its content with the original, so an alias costs no memory.
#[derive(Clone, Debug, PartialEq)]
pub enum DvcValue {
    Null,
    Boolean(bool),
    /// A hash can look like a number, so the spelling is kept beside what Python would print.
    Number {
        written: Rc<str>,
        printed: Rc<str>,
    },
    Text(Rc<str>),
    List(Rc<[DvcValue]>),
    Table(Rc<DvcTable>),
    /// A value whose meaning sealrun does not know. It is refused only where it is used.
    Unclear,
}

pub type DvcTable = IndexMap<DvcKey, DvcValue>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DvcKey {
    /// None if the key is no plain value.
    pub printed: Option<Rc<str>>,
    /// DVC drops a variable whose name is not text.
    pub is_text: bool,
}

impl DvcKey {
    pub fn text(name: &str) -> Self {
        Self { printed: Some(name.into()), is_text: true }
    }

    pub fn of(node: &DvcValue) -> Self {
        Self { printed: node.printed(), is_text: matches!(node, DvcValue::Text(_)) }
    }
}

impl DvcValue {
    /// The value of `name`, if this is a table that has one other than null.
    pub fn get(&self, name: &str) -> Option<&Self> {
        let Self::Table(table) = self else { return None };
        table.get(&DvcKey::text(name)).filter(|value| **value != Self::Null)
    }

    /// The items of the list `name`, which need not be there.
    pub fn list(&self, name: &str) -> Result<&[Self], String> {
        match self.get(name) {
            None => Ok(&[]),
            Some(Self::List(items)) => Ok(items),
            Some(_) => Err(format!("its `{name}` are not a list")),
        }
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn is_collection(&self) -> bool {
        matches!(self, Self::List(_) | Self::Table(_))
    }

    /// The text that DVC puts in place of a `${...}` with this value.
    pub fn printed(&self) -> Option<Rc<str>> {
        match self {
            Self::Null => Some("None".into()),
            Self::Boolean(value) => Some(value.to_string().into()),
            Self::Number { printed: text, .. } | Self::Text(text) => Some(text.clone()),
            Self::List(_) | Self::Table(_) | Self::Unclear => None,
        }
    }

    pub fn number(written: &str, printed: &str) -> Self {
        Self::Number { written: written.into(), printed: printed.into() }
    }

    /// The parser of TOML limits the depth.
    pub fn from_toml(value: &toml::Value) -> Self {
        match value {
            toml::Value::String(text) => Self::Text(text.as_str().into()),
            toml::Value::Integer(number) => Self::number("", &number.to_string()),
            toml::Value::Float(number) => Self::number("", &python_float(*number)),
            toml::Value::Boolean(value) => Self::Boolean(*value),
            toml::Value::Datetime(_) => Self::Unclear,
            toml::Value::Array(items) => Self::List(items.iter().map(Self::from_toml).collect()),
            toml::Value::Table(table) => {
                let entry =
                    |(key, value): (&String, _)| (DvcKey::text(key), Self::from_toml(value));
                Self::Table(Rc::new(table.iter().map(entry).collect()))
            }
        }
    }
}

/// Rust and Python choose the same digits, and only spell the exponent differently.
pub fn python_float(number: f64) -> String {
    let text = format!("{number:?}").to_lowercase();
    match text.split_once('e') {
        None => text,
        Some((digits, exponent)) => match exponent.strip_prefix('-') {
            Some(exponent) => format!("{digits}e-{exponent:0>2}"),
            None => format!("{digits}e+{exponent:0>2}"),
        },
    }
}
