//! Recognises the files in which snapshot tools keep what a test expects.

use std::path::Path;

use files::path;

const FOLDERS: [&str; 4] =
    ["__snapshots__", "__image_snapshots__", "__file_snapshots__", ".inline-snapshot"];
const ENDINGS: [&str; 4] = [".snap", ".ambr", ".snapshot", ".golden"];
const INFIXES: [&str; 2] = [".approved.", ".verified."];
/// A tool writes these beside a snapshot that does not match, for a person to look at.
const PROPOSALS: [&str; 5] =
    [".received.", ".snap.new", "-new.", ".pending-snap", "__diff_output__"];
/// Trainings use some of these names too, so they count only among the tests.
const COMMON_FOLDERS: [&str; 7] =
    ["snapshots", "snapshot", "golden", "goldens", "expected", "baseline", "cassettes"];
/// A test that names one of these has its snapshots in its own text.
const INLINE: [&str; 5] =
    ["inline_snapshot", "InlineSnapshot", "expecttest", "expect_test", "insta::"];

#[derive(Debug, PartialEq, Eq)]
pub enum Likeness {
    Snapshot,
    /// It is one, unless git ignores it. Nobody would commit an ignored file, so that is an output.
    UnlessIgnored,
    Other,
}

/// `name` is a path from the checkout's root. `is_among_tests` says whether it belongs to the tests.
pub fn likeness(name: &Path, is_among_tests: bool) -> Likeness {
    let (text, file) = (path::text(name), path::name(name));
    let lies_in =
        |is_wanted: &dyn Fn(&str) -> bool| name.ancestors().skip(1).map(path::name).any(is_wanted);
    if PROPOSALS.iter().any(|mark| text.contains(mark)) {
        Likeness::Other
    } else if lies_in(&|folder| FOLDERS.contains(&folder))
        || path::parent(name).ends_with("snapshots")
            && file.starts_with("snap_")
            && file.ends_with(".py")
        || INFIXES.iter().any(|infix| file.contains(infix))
    {
        Likeness::Snapshot
    } else if ENDINGS.iter().any(|ending| file.ends_with(ending))
        || lies_in(&|folder| {
            folder.ends_with("-snapshots") || is_among_tests && COMMON_FOLDERS.contains(&folder)
        })
    {
        Likeness::UnlessIgnored
    } else {
        Likeness::Other
    }
}

pub fn has_inline_snapshots(source: &Path) -> bool {
    let text = files::head(source, 1 << 20);
    str::from_utf8(&text).is_ok_and(|text| INLINE.iter().any(|mark| text.contains(mark)))
}

#[cfg(test)]
mod tests {
    use super::Likeness::{Other, Snapshot, UnlessIgnored};
    use super::*;

    #[test]
    fn the_files_of_snapshot_tools_are_told_from_other_outputs() {
        for (name, expected) in [
            ("tests/__snapshots__/test_a.ambr", Snapshot),
            ("src/__snapshots__/deep/a.json", Snapshot),
            ("snapshots/snap_test_a.py", Snapshot),
            ("test_a.test_b.approved.txt", Snapshot),
            ("src/snapshots/a__b.snap", UnlessIgnored),
            ("tests/snapshots/test_a/out.txt", UnlessIgnored),
            ("e2e/a.spec.ts-snapshots/page.png", UnlessIgnored),
            ("src/snapshots/a__b.snap.new", Other),
            ("test_a.test_b.received.txt", Other),
            ("runs/snapshots/epoch-1.pt", Other),
            ("tests/snapshots", Other),
            ("tests/out/report.txt", Other),
        ] {
            assert_eq!(likeness(Path::new(name), name.starts_with("tests/")), expected, "{name}");
        }
    }
}
