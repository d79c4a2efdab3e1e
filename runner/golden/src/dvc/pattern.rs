//! Turns a line of a `.dvcignore` into a regular expression.
//!
//! DVC's patterns are nearly git's, so a crate for git's would give another hash for some folders.
//! In DVC, `!sub` takes back all that lies in `sub`, and `sub/**` names `sub` itself. `?` stands for a
//! character and not for a byte, and braces mean nothing.

/// What the pattern matches is a path from the root of the DVC project.
pub struct IgnorePattern {
    pub regex: String,
    pub is_negated: bool,
    pub is_for_folders: bool,
}

impl IgnorePattern {
    /// None for a line that DVC passes over.
    pub fn parse(line: &str) -> Result<Option<Self>, String> {
        if line.is_empty() || line.starts_with('#') || line == "/" {
            return Ok(None);
        }
        let glob = line.strip_prefix('!').unwrap_or(line);
        if glob.is_empty() {
            return Err("it has no pattern after `!`".into());
        }
        let is_for_folders = glob.ends_with('/');
        let mut parts = Vec::from_iter(glob.strip_prefix('/').unwrap_or(glob).split('/'));
        if !has_inner_slash(glob) {
            parts.insert(0, "**");
        }
        if is_for_folders {
            parts.pop();
            parts.push("**");
        }
        parts.dedup_by(|one, other| *one == "**" && *other == "**");
        let regex = match parts[..] {
            ["**"] | ["**", "*"] if !is_for_folders => Some("^.".to_owned()),
            // With pathspec 1, DVC finds no match for `*/` and `**/`.
            ["**"] | ["**", "*", "**"] => Some("^/".to_owned()),
            _ => path_regex(&parts)?,
        };
        Ok(regex.map(|regex| Self { regex, is_negated: line.starts_with('!'), is_for_folders }))
    }
}

/// Such a pattern is matched from its file's folder, and any other at every depth.
fn has_inner_slash(glob: &str) -> bool {
    glob.strip_suffix('/').unwrap_or(glob).contains('/')
}

/// The line that says at the root what `line` says in `folder`. As in DVC, the name of the folder
/// becomes a part of the pattern as it is.
pub fn from_root(line: &str, folder: &str) -> String {
    if folder.is_empty() {
        return line.to_owned();
    }
    let (mark, glob) = line.strip_prefix('!').map_or(("", line), |glob| ("!/", glob));
    let (between, glob) = match glob.strip_prefix("**/") {
        Some(rest) => ("/**/", rest),
        None if has_inner_slash(glob) => ("/", glob.strip_prefix('/').unwrap_or(glob)),
        None => ("/**/", glob),
    };
    format!("{mark}{folder}{between}{}", glob.strip_prefix('\\').unwrap_or(glob))
}

/// None if a `[` is never closed.
fn path_regex(parts: &[&str]) -> Result<Option<String>, String> {
    let mut regex = String::from("^");
    let mut separator = "";
    for (position, part) in parts.iter().enumerate() {
        let is_last = position + 1 == parts.len();
        match *part {
            "**" if position == 0 => regex += "(?:.+/)?",
            "**" if is_last => regex += "/",
            "**" => regex += "(?:/.+)?",
            _ => {
                let Some(name) = name_regex(part)? else { return Ok(None) };
                // Python's `$` also matches before a last line feed.
                regex.extend([separator, &name, if is_last { r"(?:/|\n?$)" } else { "" }]);
                separator = "/";
            }
        }
    }
    Ok(Some(regex))
}

fn literal(letter: char) -> String {
    format!(r"\x{{{:x}}}", u32::from(letter))
}

fn name_regex(glob: &str) -> Result<Option<String>, String> {
    if glob == "*" {
        return Ok(Some("[^/]+".into()));
    }
    let letters = Vec::from_iter(glob.chars());
    let mut regex = String::new();
    let mut rest = &letters[..];
    while let [first, after @ ..] = rest {
        rest = after;
        match first {
            '*' => regex += "[^/]*",
            '?' => regex += "[^/]",
            '\\' => {
                let escaped = rest.split_off_first().ok_or("a backslash in it escapes nothing")?;
                regex += &literal(*escaped);
            }
            '[' => {
                let is_negated = matches!(rest, ['!' | '^', ..]);
                let members = &rest[is_negated.into()..];
                // A `]` that comes first is a member.
                let Some(last) = members.iter().skip(1).position(|letter| *letter == ']') else {
                    return Ok(None);
                };
                regex += &class_regex(&members[..=last], is_negated)?;
                rest = &members[last + 2..];
            }
            other => regex += &literal(*other),
        }
    }
    Ok(Some(regex))
}

fn class_regex(mut members: &[char], is_negated: bool) -> Result<String, String> {
    let mut regex = String::from(if is_negated { "[^" } else { "[" });
    loop {
        members = match members {
            [] => return Ok(regex + "]"),
            [from, '-', to, ..] if from > to => {
                return Err(format!("its range {from}-{to} runs backwards"));
            }
            [from, '-', to, rest @ ..] => {
                regex += &format!("{}-{}", literal(*from), literal(*to));
                rest
            }
            [one, rest @ ..] => {
                regex += &literal(*one);
                rest
            }
        };
    }
}
