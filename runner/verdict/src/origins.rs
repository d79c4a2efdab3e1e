//! Judges the files that a suite used by where they came from.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Problem;
use common::digest::short;
use common::{count, shell_word};
use model::origins::{FlawedFile, Origins};
use model::{Code, Flaw, Origin, Run};

pub fn problems(run: &Run) -> Vec<Problem> {
    let mut problems = Vec::from_iter(modified_packages(run));
    let unhashed = &run.loaded.unhashed;
    if !unhashed.is_empty() {
        let message = format!(
            "{} in a site folder could not be hashed as it was loaded, and may have been patched",
            count(unhashed.len(), "library")
        );
        let cure =
            "use `--capture seccomp`, which reads each library before the suite can replace it";
        problems.push(Problem::new(Code::CaptureDisturbed, message).paths(unhashed).cure(cure));
    }

    problems.extend(run.origins.iter().flat_map(judge));
    problems
}

fn modified_packages(run: &Run) -> Option<Problem> {
    let modified: Vec<_> = run.loaded.modified.iter().filter(|file| !file.allowed).collect();
    let first = modified.first()?;
    let owners: BTreeSet<_> = modified.iter().map(|file| file.distribution.as_str()).collect();
    let message = format!(
        "the suite loaded {} that changed since the install of {}",
        count(modified.len(), "file"),
        Vec::from_iter(owners).join(", ")
    );
    let entry = Value::from(format!("{}@{}", first.name, short(&first.sha256)));
    let cure = format!("reinstall it; `python.allow_modified = [{entry}]` accepts this very patch");
    let paths = modified.iter().map(|file| &file.path);
    Some(Problem::new(Code::ModifiedPackage, message).paths(paths).cure(cure))
}

fn judge(Origins { counts, flawed, unobserved, accepted: _ }: &Origins) -> Vec<Problem> {
    let mut problems = Vec::new();
    for flaw in Flaw::ALL {
        let files = Vec::from_iter(flawed.iter().filter(|file| file.flaw == *flaw));
        if !files.is_empty() {
            let mut problem = problem(*flaw, &files).paths(files.iter().map(|file| &file.path));
            if let Some(cause) = unobserved {
                problem.message +=
                    &format!("; a file counts as used if it may have been, since {cause}");
            }
            problems.push(problem);
        }
    }
    let has_unknown = counts.iter().any(|(origin, number)| *number > 0 && !is_known(*origin));
    if has_unknown && problems.is_empty() {
        problems.push(Problem::new(Code::UnknownOrigin, "the suite used files of unknown origin"));
    }
    problems
}

fn is_known(origin: Origin) -> bool {
    match origin {
        // A file that fails what one of these holds it to is among the flawed or the modified ones.
        Origin::Commit
        | Origin::Golden
        | Origin::Package
        | Origin::ContentAddressed
        | Origin::Kept
        | Origin::Shared
        | Origin::Run => true,
        // These are held to nothing more.
        Origin::System | Origin::Setup => true,
        Origin::Unknown => false,
    }
}

/// There is at least one of the `files`.
fn problem(flaw: Flaw, files: &[&FlawedFile]) -> Problem {
    let number = |noun| count(files.len(), noun);
    let source = files[0].source.as_deref().unwrap_or("its source");
    let or_allow = match files.iter().find_map(|file| file.entry.as_deref()) {
        Some(entry) => {
            format!("; `python.allow_modified = [{}]` accepts this very file", Value::from(entry))
        }
        None => String::new(),
    };
    let (code, message, cure) = match flaw {
        Flaw::Pointer => (
            Code::UnknownOrigin,
            format!("the suite opened {} in place of the content, which was never fetched", number("pointer")),
            "run `git lfs pull`, or `git annex get`; if the pointer itself is meant, name it in \
             `checkout.keep`".to_owned(),
        ),
        Flaw::HashInName => (
            Code::UnknownOrigin,
            format!("the suite read {} whose content does not have the hash that it was downloaded with", number("cached file")),
            "delete it, and download it again; keep a model that you changed outside the cache".to_owned(),
        ),
        Flaw::Bytecode => (
            Code::ModifiedPackage,
            format!("the suite loaded {} that its source does not compile to", number("bytecode file")),
            "delete it; the interpreter then compiles the source again".to_owned(),
        ),
        Flaw::StaleCopy => (
            Code::StaleBuild,
            format!("the suite used {} of an installed copy of the project, and {source} has changed \
                     since that was installed", number("file")),
            format!("remove any `build` folder and install the project again without the installer's \
                     cache, or install it as editable, or have `setup.command` install it{or_allow}"),
        ),
        Flaw::StaleProduct => (
            Code::StaleBuild,
            format!("the suite used {} older than a source, such as {source}", number("build product")),
            format!("delete it and build again from scratch, or have `setup.command` build it from \
                     the commit; if that source plays no part in it, run `touch {}`",
                     Vec::from_iter(files.iter().take(10).map(|file| shell_word(&file.path))).join(" ")),
        ),
        Flaw::Snapshot => (
            Code::UnknownOrigin,
            format!("the suite wrote {} itself, so a test was compared with its own answer", number("snapshot file")),
            "write it with `sealrun run` and `sealrun take`, read it, and commit it; a file that is \
             no snapshot can be named in `checkout.keep`".to_owned(),
        ),
        Flaw::Unaccounted => (
            Code::UnknownOrigin,
            format!("the suite used {} that neither the commit nor an installed package has", number("file")),
            format!("commit it, or have a package or `setup.command` provide it; `checkout.keep` accepts \
                     a file in the checkout, and `host.share` one outside it{or_allow}"),
        ),
    };
    Problem::new(code, message).cure(cure)
}
