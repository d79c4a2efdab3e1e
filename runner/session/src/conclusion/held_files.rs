//! What the summary says of the files that a run wrote, and of all that is held.

use std::path::Path;

use common::shell_word;
use evidence::{HeldTotal, HoldingRules, Keeping, KeptFile, Output, RunFolder};
use files::{Found, Walk, disk, path};
use project::holding::DiscardPatterns;
use project::{Context, describe_total};
use verdict::record::Record;

/// From this size on, a run's files are more likely its purpose than litter.
const LARGE: u64 = 10 << 20;
const MUCH: HeldTotal = HeldTotal { files: 10_000, bytes: 1 << 30 };
/// How many entries of `/tmp` are looked at for a large file.
const LOOKED_AT: usize = 2000;

/// Prints the summary, which says how to take a file that the run wrote.
pub fn summary(
    context: &Context,
    rules: &HoldingRules,
    record: &Record,
    notices: &[String],
    evidence: &Path,
) {
    let discarded = DiscardPatterns::new(rules);
    let as_typed = |changed: &str| {
        if discarded.matches(changed.as_ref()) {
            None
        } else {
            Some(context.as_typed(changed.as_ref()))
        }
    };
    report::summary(record, notices, evidence, Some(&as_typed));
}

pub fn notices(context: &Context, run: &RunFolder) -> Vec<String> {
    let mut notices = Vec::new();
    if let Some(output) = run.outputs().last() {
        let held = output.files(Keeping::Held, &context.checkout.root, Path::new("/"));
        let held = held.unwrap_or_default();
        notices.extend(of_outside_files(&held));
        notices.extend(of_large_files(context, output, &held));
        notices.extend(of_temporary_files(output));
    }
    let total = context.runs().held_total();
    if total.files >= MUCH.files || total.bytes >= MUCH.bytes {
        notices.push(format!(
            "sealrun holds {} from this checkout's runs; `sealrun take --list` shows them, \
             `sealrun discard` removes them, and `checkout.discard` in sealrun.toml names what not \
             to keep",
            describe_total(total)
        ));
    }
    notices
}

fn largest<'a>(files: impl Iterator<Item = &'a KeptFile>) -> Option<&'a KeptFile> {
    files.min_by_key(|file| std::cmp::Reverse(file.metadata.len()))
}

fn of_outside_files(held: &[KeptFile]) -> Option<String> {
    let outside = || held.iter().filter(|file| file.name.is_absolute());
    let name = path::text(&largest(outside())?.name);
    let command = format!("`sealrun take {}`", shell_word(&name));
    Some(match outside().count() {
        1 => format!(
            "the run wrote a file outside the checkout, which is held; {command} puts it there"
        ),
        number => format!(
            "the run wrote {number} files outside the checkout, which are held; {command} puts one \
             there, and `sealrun take --list` shows them all"
        ),
    })
}

fn of_large_files(context: &Context, output: &Output, held: &[KeptFile]) -> Vec<String> {
    let bytes = held.iter().fold(0, |sum, file| file.metadata.len().saturating_add(sum));
    if bytes < LARGE {
        return Vec::new();
    }
    let Some(largest) = largest(held.iter()) else { return Vec::new() };
    let typed = context.as_typed(&largest.name);
    let how = match held.len() {
        1 => format!("`sealrun take {}` gets it", shell_word(&typed)),
        _ => format!(
            "`sealrun take {}` gets the largest, and `sealrun take --all` gets all",
            shell_word(&typed)
        ),
    };
    let total = describe_total(HeldTotal { files: held.len(), bytes });
    let folder = output.tree(Keeping::Held);
    let mut notices =
        vec![format!("sealrun holds {total} from this run in {}; {how}", folder.display())];
    if let Some(why) = disk::will_vanish(&folder) {
        notices.push(format!("that folder {why}, so take what you need before then"));
    }
    notices
}

fn of_temporary_files(output: &Output) -> Option<String> {
    let top = output.place(Keeping::Temporary, Path::new("/"));
    let mut files = Walk::new(&top).at_most(LOOKED_AT).list_files().ok()?;
    files.retain(|file| file.metadata.len() >= LARGE);
    let Found { path: place, metadata, .. } =
        files.iter().max_by_key(|file| file.metadata.len())?;
    let name = path::text(Path::new("/").join(place.strip_prefix(&top).ok()?));
    Some(format!(
        "the run left a temporary file of {}, which is kept only until the next run ends; `sealrun \
         take {}` gets it",
        report::size(metadata.len()),
        shell_word(&name)
    ))
}
