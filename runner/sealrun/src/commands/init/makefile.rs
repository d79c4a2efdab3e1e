//! Finds the build products for which a Makefile has a rule.

use std::path::{Path, PathBuf};

use common::pattern::wildcard;
use files::path;
use tools::language::SetupSuggestion;

/// With more targets than this, the command would be out of date with the next new file.
const MOST_TARGETS: usize = 5;

/// The file is only read: even `make --dry-run` runs some of what is in it.
pub fn suggest(project: &Path, products: &[&Path]) -> Option<SetupSuggestion> {
    let names = ["GNUmakefile", "makefile", "Makefile"];
    let file = names.iter().map(|name| project.join(name)).find(|file| file.is_file())?;
    let text = String::from_utf8_lossy(&files::head(&file, 1 << 20)).into_owned();
    let patterns = targets(&text);
    let name = |product: &Path| path::name_from(project, product);
    let has_rule = |product: &&&Path| patterns.iter().any(|it| wildcard(it, &name(product)));
    let makes = Vec::from_iter(products.iter().filter(has_rule).map(PathBuf::from));
    if makes.is_empty() || makes.len() > MOST_TARGETS {
        return None;
    }
    let command = ["make".into()].into_iter().chain(makes.iter().map(|it| name(it))).collect();
    Some(SetupSuggestion { command, makes, needs_network: false, is_guess: false })
}

/// The targets of its rules, with `*` for each `%` and each variable.
fn targets(makefile: &str) -> Vec<String> {
    let mut found = Vec::new();
    let lines = common::text::without_bom(makefile).lines();
    for line in lines.filter(|line| !line.starts_with(['\t', '#'])) {
        let Some((before, after)) = line.split_once(':') else { continue };
        if before.contains('=') || after.trim_start_matches(':').starts_with('=') {
            continue;
        }
        for target in before.trim_end_matches('&').split_whitespace() {
            let mut pattern = target.trim_start_matches("./").replace('%', "*");
            while let Some((start, rest)) = pattern.split_once('$') {
                let end = rest.split_once([')', '}']).map_or("", |(_, end)| end);
                pattern = format!("{start}*{end}");
            }
            // A target that is all variables could be anything.
            if pattern.contains(|letter: char| letter.is_alphanumeric()) {
                found.push(pattern);
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    #[test]
    fn targets_are_told_from_variables_and_recipes() {
        let makefile = "\u{feff}a.so ./b.so: a.c\r\nCC := cc\r\nURL = http://a\n\techo a: b\n\
                        # c.so: c.c\n%_pb2.py &: %.proto\npkg/_f$(SUFFIX): f.c\n$(ALL): x\n%: y\n";
        assert_eq!(super::targets(makefile), ["a.so", "b.so", "*_pb2.py", "pkg/_f*"]);
    }
}
