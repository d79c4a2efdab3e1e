//! The two kinds of pattern in the configuration.

use std::path::Path;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

/// Path patterns that read like lines of a `.gitignore`: one without a slash matches at any
/// depth, one with a slash is anchored, and a match on a folder covers what is in it.
#[derive(Debug, Default)]
pub struct PathPatterns {
    set: GlobSet,
    /// The fixed folders that each pattern starts with, which are none for one that floats, and how
    /// many parts a path that it matches can have.
    roots: Vec<(String, usize)>,
    /// What is left of each pattern that starts with `../`, after how many folders it goes up.
    above: Vec<(usize, PathPatterns)>,
}

impl PathPatterns {
    pub fn new(patterns: &[String]) -> Result<Self, String> {
        let mut set = GlobSetBuilder::new();
        let mut roots = Vec::new();
        for pattern in patterns {
            let trimmed = pattern.trim_end_matches('/');
            if trimmed.is_empty()
                || trimmed.starts_with('!')
                || trimmed.split('/').any(|part| part == "..")
            {
                return Err(format!("`{pattern}` is empty, negated or leads upwards"));
            }
            let glob = if trimmed.contains('/') {
                trimmed.trim_start_matches("./").trim_start_matches('/').to_owned()
            } else {
                format!("**/{trimmed}")
            };
            let fixed =
                glob.split('/').take_while(|part| !part.contains(['*', '?', '[', '{', '\\']));
            let depth = if glob.contains("**") { usize::MAX } else { glob.split('/').count() };
            roots.push((fixed.collect::<Vec<_>>().join("/"), depth));
            let glob = GlobBuilder::new(&glob).literal_separator(true).build();
            set.add(glob.map_err(|error| format!("`{pattern}`: {}", error.kind()))?);
        }
        Ok(Self { set: set.build().map_err(|error| error.to_string())?, roots, above: Vec::new() })
    }

    /// Like [`Self::new`], but a pattern may start with `../`. Only such a pattern matches outside
    /// the base folder, and only [`Self::covers`] and [`Self::may_cover_in`] heed it.
    pub fn leading_upwards(patterns: &[String]) -> Result<Self, String> {
        let (upward, others): (Vec<_>, Vec<_>) =
            patterns.iter().cloned().partition(|pattern| pattern.starts_with("../"));
        let mut all = Self::new(&others)?;
        for pattern in upward {
            let rest = pattern.trim_start_matches("../");
            let levels = (pattern.len() - rest.len()) / "../".len();
            let anchored = Self::new(&[format!("/{rest}")]);
            all.above.push((levels, anchored.map_err(|cause| format!("in `{pattern}`, {cause}"))?));
        }
        Ok(all)
    }

    /// Whether the absolute `path`, or a folder above it, matches a pattern as read from `base`.
    pub fn covers(&self, base: &Path, path: &Path) -> bool {
        self.as_read_from(base)
            .any(|(top, part)| path.strip_prefix(top).is_ok_and(|below| part.matches(below)))
    }

    /// Whether they could cover anything below the absolute `folder`.
    pub fn may_cover_in(&self, base: &Path, folder: &Path) -> bool {
        self.as_read_from(base)
            .any(|(top, part)| folder.strip_prefix(top).is_ok_and(|below| part.reaches_into(below)))
    }

    fn as_read_from<'a>(&'a self, base: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Self)> {
        let above = self.above.iter();
        let above = above.filter_map(|(levels, part)| Some((base.ancestors().nth(*levels)?, part)));
        above.chain([(base, self)])
    }

    /// Whether the relative `path`, or a folder above it, matches.
    pub fn matches(&self, path: &Path) -> bool {
        path.ancestors().any(|part| !part.as_os_str().is_empty() && self.set.is_match(part))
    }

    /// Like [`Self::matches`] for `base.join(path)`, but a match on `base` itself does not count.
    pub fn matches_below(&self, base: &Path, path: &Path) -> bool {
        path.ancestors()
            .any(|part| !part.as_os_str().is_empty() && self.set.is_match(base.join(part)))
    }

    /// Whether anything below the relative `folder` could match.
    pub fn reaches_into(&self, folder: &Path) -> bool {
        let mut deeper = self.roots.iter().filter(|(_, depth)| folder.iter().count() < *depth);
        deeper.any(|(root, _)| folder.starts_with(root) || Path::new(root).starts_with(folder))
    }
}

/// Matches test ids and variable names. Only `*` is special, since ids are full of brackets.
pub fn wildcard(pattern: &str, text: &str) -> bool {
    let Some((first, others)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, last) = others.rsplit_once('*').unwrap_or(("", others));
    let inner = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let Some(inner) = inner else { return false };
    middle.split('*').try_fold(inner, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
}

pub fn any_wildcard(patterns: &[String], text: &str) -> bool {
    patterns.iter().any(|pattern| wildcard(pattern, text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_in_a_test_id_are_plain_text() {
        assert!(wildcard("t.py::test[a-b]", "t.py::test[a-b]"));
        assert!(!wildcard("t.py::test[a-b]", "t.py::testa"));
        assert!(wildcard("*::test[*]", "dir/t.py::test[1]"));
        assert!(!wildcard("ab*ba", "aba"));
        assert!(!wildcard("a*b*c*d", "acbd"));
    }

    #[test]
    fn an_anchored_pattern_is_not_looked_for_below_its_depth() {
        let reaches = |pattern: &str, folder: &str| {
            PathPatterns::new(&[pattern.into()]).expect("valid").reaches_into(Path::new(folder))
        };
        assert!(!reaches("/*.so", "data") && !reaches("pkg/*.so", "pkg/data"));
        assert!(reaches("*/lib/*.so", "build/lib") && reaches("pkg/**/*.mo", "pkg/a/b/c"));
        assert!(reaches("*.so", "data/deep"));
    }

    #[test]
    fn only_a_pattern_that_leads_upwards_covers_a_path_outside_its_base() {
        for (pattern, path, is_covered) in [
            ("../lib/*.so", "/top/lib/a.so", true),
            ("../lib", "/top/lib/deep/a.so", true),
            ("../../other/a.so", "/other/a.so", true),
            ("../*.so", "/top/lib/a.so", false),
            ("../lib/*.so", "/top/app/lib/a.so", false),
            ("../../../top", "/top/lib/a.so", false),
            ("*.so", "/top/lib/a.so", false),
            ("*.so", "/top/app/lib/a.so", true),
        ] {
            let patterns = PathPatterns::leading_upwards(&[pattern.into()]).expect("valid");
            let covers = patterns.covers(Path::new("/top/app"), Path::new(path));
            assert_eq!(covers, is_covered, "{pattern} {path}");
        }
        for pattern in ["..", "../", "../..", "../a/../b", "a/../b"] {
            assert!(PathPatterns::leading_upwards(&[pattern.into()]).is_err(), "{pattern}");
        }
    }

    #[test]
    fn a_slash_anchors_a_path_pattern() {
        let patterns = PathPatterns::new(&["*.egg-info".into(), "pkg/*.so".into()]).expect("valid");
        assert!(patterns.matches(Path::new("src/a.egg-info/PKG-INFO")));
        assert!(patterns.matches(Path::new("pkg/a.so")));
        assert!(!patterns.matches(Path::new("pkg/sub/a.so")));
        assert!(!patterns.matches(Path::new("build/pkg/a.so")));
    }
}
