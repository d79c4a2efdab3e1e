//! Reads YAML as DVC's ruamel.yaml does, within limits.
//!
//! The loader of yaml-rust2 recurses, copies each alias and knows no merge keys, so only its parser
//! is used.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use regex::Regex;
use yaml_rust2::parser::{Event, Parser, Tag};
use yaml_rust2::scanner::TScalarStyle;

use super::value::{DvcKey, DvcTable, DvcValue, python_float};

/// The levels that an alias brings count too, so code may recurse over a [`DvcValue`].
const MOST_LEVELS: usize = 100;
/// With its aliases written out, a file may be this many times as large, or else `SMALL_FILE`.
const MOST_GROWTH: usize = 100;
const SMALL_FILE: usize = 4 << 20;

/// A value, with the size and the depth that it would have without aliases.
#[derive(Clone)]
struct MeasuredValue {
    node: DvcValue,
    size: usize,
    levels: usize,
    is_merge_key: bool,
}

/// A list or table whose end has not come yet. A table's keys and values alternate.
struct OpenCollection {
    anchor: usize,
    items: Vec<MeasuredValue>,
}

pub fn parse(text: &str) -> Result<DvcValue, String> {
    // The parser would take a NUL for the end of the file.
    let is_forbidden = |letter: char| letter.is_control() && !"\t\n\r\u{85}".contains(letter);
    if let Some(at) = text.find(is_forbidden) {
        return Err(format!("line {} has a control character", text[..at].split('\n').count()));
    }
    let mut preamble = text.lines().take_while(|line| !line.starts_with("---"));
    let is_old_yaml = preamble.any(|line| line.starts_with("%YAML 1.1"));
    let most_size = text.len().saturating_mul(MOST_GROWTH).max(SMALL_FILE);

    let mut parser = Parser::new_from_str(text);
    let mut open: Vec<OpenCollection> = Vec::new();
    let mut anchors: HashMap<usize, MeasuredValue> = HashMap::new();
    let mut document = None;
    let mut size = 0;
    loop {
        let (event, mark) = parser.next_token().map_err(|error| error.to_string())?;
        let here = |cause: &str| format!("{cause}, at line {}", mark.line());
        let too_deep = || here(&format!("it is nested more than {MOST_LEVELS} levels deep"));
        let (item, anchor) = match event {
            Event::StreamEnd => return Ok(document.unwrap_or(DvcValue::Null)),
            Event::DocumentStart if document.is_some() => {
                return Err(here("it has a second YAML document"));
            }
            Event::Nothing | Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => {
                continue;
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                if open.len() == MOST_LEVELS {
                    return Err(too_deep());
                }
                size += 1;
                open.push(OpenCollection { anchor, items: Vec::new() });
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let OpenCollection { anchor, items } =
                    open.pop().ok_or_else(|| here("something ends that never began"))?;
                let collection = collection(items, event == Event::MappingEnd);
                (collection.map_err(|cause| here(&cause))?, anchor)
            }
            Event::Scalar(written, style, anchor, tag) => {
                let is_merge_key = written == "<<" && style == TScalarStyle::Plain;
                let node = scalar(&written, style, tag, is_old_yaml);
                size += written.len() + 1;
                (MeasuredValue { node, size: written.len() + 1, levels: 0, is_merge_key }, anchor)
            }
            Event::Alias(anchor) => {
                let item = anchors.get(&anchor).ok_or_else(|| here("an alias holds itself"))?;
                size += item.size;
                if size > most_size {
                    return Err(here(&format!(
                        "its aliases make it more than {MOST_GROWTH} times as large"
                    )));
                }
                if open.len() + item.levels > MOST_LEVELS {
                    return Err(too_deep());
                }
                (item.clone(), 0)
            }
        };
        // The parser numbers anchors from 1.
        if anchor != 0 {
            anchors.insert(anchor, item.clone());
        }
        match open.last_mut() {
            Some(parent) => parent.items.push(item),
            None => document = Some(item.node),
        }
    }
}

fn collection(items: Vec<MeasuredValue>, is_table: bool) -> Result<MeasuredValue, String> {
    let size = 1 + items.iter().map(|item| item.size).sum::<usize>();
    let levels = 1 + items.iter().map(|item| item.levels).max().unwrap_or(0);
    let node = if is_table {
        DvcValue::Table(Rc::new(table(&items)?))
    } else {
        DvcValue::List(items.into_iter().map(|item| item.node).collect())
    };
    Ok(MeasuredValue { node, size, levels, is_merge_key: false })
}

/// A table's own keys win over those that `<<` brings, and of these the first wins.
fn table(items: &[MeasuredValue]) -> Result<DvcTable, String> {
    let (merges, own): (Vec<_>, Vec<_>) =
        items.as_chunks().0.iter().partition(|[key, _]| key.is_merge_key);
    let merged = match merges[..] {
        [] => &[],
        [[_, MeasuredValue { node: DvcValue::List(tables), .. }]] => &tables[..],
        [[_, other]] => std::slice::from_ref(&other.node),
        _ => return Err("a table has `<<` twice".into()),
    };
    let mut table = DvcTable::with_capacity(own.len());
    for other in merged.iter().rev() {
        let DvcValue::Table(other) = other else { return Err("`<<` is not given a table".into()) };
        table.extend(other.iter().map(|(key, value)| (key.clone(), value.clone())));
    }
    for [key, value] in own {
        let key = DvcKey::of(&key.node);
        // ruamel.yaml looks for a repeated key only in a table that merges nothing.
        if table.insert(key.clone(), value.node.clone()).is_some()
            && merged.is_empty()
            && let Some(name) = key.printed
        {
            return Err(format!("a table has the key `{name}` twice"));
        }
    }
    Ok(table)
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

fn scalar(written: &str, style: TScalarStyle, tag: Option<Tag>, is_old_yaml: bool) -> DvcValue {
    static DIFFERS_IN_OLD_YAML: LazyLock<Regex> = LazyLock::new(|| {
        regex("^(?i-u:y|n|yes|no|on|off|[-+]?(0[0-9_]+|[0-9][0-9_]*:[0-9_:.]+))$")
    });
    match (tag, written) {
        (Some(tag), _) if tag.suffix != "str" => DvcValue::Unclear,
        (Some(_), _) => DvcValue::Text(written.into()),
        _ if style != TScalarStyle::Plain => DvcValue::Text(written.into()),
        _ if is_old_yaml && DIFFERS_IN_OLD_YAML.is_match(written) => DvcValue::Unclear,
        (_, "" | "~" | "null" | "Null" | "NULL") => DvcValue::Null,
        (_, "true" | "True" | "TRUE") => DvcValue::Boolean(true),
        (_, "false" | "False" | "FALSE") => DvcValue::Boolean(false),
        _ => number(written).unwrap_or_else(|| DvcValue::Text(written.into())),
    }
}

/// None if `written` is no number.
fn number(written: &str) -> Option<DvcValue> {
    static INTEGER: LazyLock<Regex> =
        LazyLock::new(|| regex("^[-+]?(0b[01_]+|0o[0-7_]+|0x[0-9a-fA-F_]+|[0-9_]+)$"));
    static FLOAT: LazyLock<Regex> = LazyLock::new(|| {
        let usual = r"[0-9][0-9_]*(\.[0-9_]*)?([eE][-+]?[0-9]+)?";
        let from_point = r"\.[0-9_]+([eE][-+][0-9]+)?";
        regex(&format!(r"^([-+]?({usual}|{from_point}|\.(inf|Inf|INF))|\.(nan|NaN|NAN))$"))
    });
    if !written.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let tidy = written.replace('_', "").to_lowercase();
    let printed = if INTEGER.is_match(written) {
        python_integer(&tidy)
    } else if FLOAT.is_match(written) {
        tidy.replace(".inf", "inf").replace(".nan", "nan").parse().ok().map(python_float)
    } else {
        return None;
    };
    Some(printed.map_or(DvcValue::Unclear, |printed| DvcValue::number(written, &printed)))
}

fn python_integer(written: &str) -> Option<String> {
    let digits = written.trim_start_matches(['+', '-']);
    let (radix, digits) = match digits.split_at_checked(2) {
        Some(("0b", rest)) => (2, rest),
        Some(("0o", rest)) => (8, rest),
        Some(("0x", rest)) => (16, rest),
        _ => (10, digits),
    };
    let number = i128::from_str_radix(digits, radix).ok()?;
    Some(if written.starts_with('-') { -number } else { number }.to_string())
}
