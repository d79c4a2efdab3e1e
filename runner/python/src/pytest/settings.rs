//! pytest's settings in the files that it shares with other tools.

use std::path::Path;

use files::path;

/// The text `now`, with the settings for pytest that it had `before`, if those differ.
pub fn with_earlier(file: &Path, now: &str, before: &str) -> Option<String> {
    let (now, before) = (common::text::without_bom(now), common::text::without_bom(before));
    match path::name(file) {
        "pyproject.toml" => in_toml(now, before),
        "setup.cfg" => in_ini(now, before, "[tool:pytest]"),
        "tox.ini" => in_ini(now, before, "[pytest]"),
        _ => None,
    }
}

fn in_toml(now: &str, before: &str) -> Option<String> {
    let (Ok(mut now), Ok(earlier)) = (now.parse::<toml::Table>(), before.parse::<toml::Table>())
    else {
        return Some(before.to_owned());
    };
    let settings = |file: &toml::Table| file.get("tool")?.get("pytest").cloned();
    if settings(&now) == settings(&earlier) {
        return None;
    }
    let tools = now.entry("tool").or_insert(toml::Table::new().into()).as_table_mut()?;
    tools.remove("pytest");
    tools.extend(settings(&earlier).map(|table| ("pytest".to_owned(), table)));
    Some(now.to_string())
}

fn in_ini(now: &str, before: &str, heading: &str) -> Option<String> {
    let split = |text: &str| {
        let (mut is_inside, mut parts) = (false, (String::new(), String::new()));
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            is_inside = if line.starts_with('[') { line.starts_with(heading) } else { is_inside };
            if is_inside { &mut parts.0 } else { &mut parts.1 }.extend([line, "\n"]);
        }
        parts
    };
    let ((settings, others), (earlier, _)) = (split(now), split(before));
    if settings == earlier { None } else { Some(others + &earlier) }
}
