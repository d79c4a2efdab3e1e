//! Finds names that a disk cannot tell apart. A Mac's usual disk ignores case, and how an accent is
//! encoded, so writing one such name would replace the file of the other.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{fs, io};

use icu_normalizer::DecomposingNormalizer;

use crate::{path, temporary_folder_in, tree};

/// Two of `names` that are one name on the disk of `folder`, if there are any. It writes in `folder`
/// only where some names are alike, to try them.
pub fn find_clash<'a>(
    names: impl IntoIterator<Item = &'a Path>,
    folder: &Path,
) -> io::Result<Option<(&'a Path, &'a Path)>> {
    let groups = alike(names);
    if groups.is_empty() {
        return Ok(None);
    }
    let trial = temporary_folder_in(folder)?;
    first_taken(&groups, |name| {
        let place = path::under(trial.path(), name);
        let was_taken = tree::if_present(fs::symlink_metadata(&place))?.is_some();
        fs::create_dir_all(place).map(|()| was_taken)
    })
}

/// The groups of names that some disk takes for one. A folder's group comes before those below it.
fn alike<'a>(names: impl IntoIterator<Item = &'a Path>) -> Vec<Vec<&'a Path>> {
    let mut groups: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for name in names {
        let text = name.to_string_lossy();
        let letters = DecomposingNormalizer::new_nfd().normalize(&text);
        // Going through both cases also joins `ß`, `ẞ` and `ss`.
        groups.entry(letters.to_lowercase().to_uppercase()).or_default().insert(name);
    }
    groups.into_values().filter(|group| group.len() > 1).map(Vec::from_iter).collect()
}

/// `take` makes a name, and says whether it was there already.
fn first_taken<'a>(
    groups: &[Vec<&'a Path>],
    mut take: impl FnMut(&Path) -> io::Result<bool>,
) -> io::Result<Option<(&'a Path, &'a Path)>> {
    for group in groups {
        for (index, name) in group.iter().enumerate() {
            // The first name of a group has nothing to clash with.
            if take(name)? && index > 0 {
                return Ok(Some((group[0], name)));
            }
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(names: &str) -> impl Iterator<Item = &Path> {
        names.split(' ').map(Path::new)
    }

    #[test]
    fn names_are_alike_if_they_differ_only_in_case_or_in_the_encoding_of_an_accent() {
        for names in ["a/Best.pt a/best.pt", "A/x a/x", "\u{c9} e\u{301}", "ß ss", "ẞ ß"] {
            assert_eq!(alike(paths(names)).len(), 1, "{names}");
        }
        for names in ["a a", "a b", "A/x a/y", "\u{e9} e"] {
            assert!(alike(paths(names)).is_empty(), "{names}");
        }
    }

    #[test]
    fn names_that_are_alike_clash_only_on_a_disk_that_takes_them_for_one() {
        let groups = alike(paths("d D d/a D/A other"));
        let on_disk = |fold: fn(&str) -> String| {
            let mut made = BTreeSet::new();
            first_taken(&groups, |name| Ok(!made.insert(fold(&path::text(name))))).expect("no I/O")
        };
        assert_eq!(on_disk(str::to_lowercase), Some((Path::new("D"), Path::new("d"))));
        assert_eq!(on_disk(str::to_owned), None);
    }
}
