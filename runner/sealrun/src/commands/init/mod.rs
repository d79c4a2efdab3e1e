//! `sealrun init`: a first `sealrun.toml` and Justfile recipes. It overwrites nothing.

mod downloads;
mod extras;
mod findings;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use self::extras::Extras;
use self::findings::Findings;
use super::{pin, run};
use checkout::Checkout;
use common::{Error, Result, shell_word, status};
use files::{OrCannot, path, tree};
use model::{Mode, config};
use project::configuration;
use session::Options;

/// Each recipe's name, comment and flags.
const RECIPES: [(&str, &str, &str); 3] = [
    ("verify", "Verify the commit on the CPU", ""),
    ("verify-gpu", "Verify it on a real NVIDIA GPU", " --profile gpu"),
    ("idempotence", "Verify it twice, the second time on what the first run left", " --twice"),
];

pub fn run(pin: bool, stage: bool, command: &[String]) -> Result<u8> {
    let checkout = Checkout::here()?;
    if stage && checkout.repository.is_none() {
        return Err(Error::usage("`--stage` needs a git checkout").cure("run `git init` first"));
    }
    let findings = Findings::of(&checkout)?;
    let configuration = findings.folder.join(config::FILE_NAME);
    if !command.is_empty()
        && files::present(&configuration)
        && configuration::load(Some(&configuration), "cpu")?.command.as_deref() != Some(command)
    {
        let message = format!("{} is there already, without that command", configuration.display());
        return Err(Error::usage(message).cure("set `command` in it, and leave it out here"));
    }
    create(&configuration, &findings.configuration(command))?;
    let mut ours = vec![configuration];
    ours.extend(add_recipes(&findings.folder)?);
    ours.extend(findings.manifests.iter().cloned());
    for environment in &findings.extras.environments {
        // As uv and Python 3.13 do for theirs.
        create(&environment.join(".gitignore"), "# An environment is not for git.\n*\n")?;
    }
    let pinned = pin.then(run_and_pin).transpose();
    // What it has to say comes after the suite's output, and matters most if that failed.
    ours.extend(pinned.iter().flatten().cloned());
    advise(&findings.extras, &ours, &checkout);
    pinned?;
    match checkout.repository.filter(|_| stage) {
        Some(repository) => {
            repository.stage(&ours)?;
            report::say("look at `git diff --staged`, commit, and run `sealrun verify`");
        }
        None => report::say("commit these files, and run `sealrun verify`"),
    }
    Ok(status::DONE)
}

/// Returns the list of tests.
fn run_and_pin() -> Result<PathBuf> {
    let options = Options { profile: "cpu".into(), ..Options::default() };
    run::run(run::request(Mode::Run, options, None)?, run::Repetition::Once, None)?;
    pin::write(None, false)
}

fn advise(extras: &Extras, ours: &[PathBuf], checkout: &Checkout) {
    let word =
        |file: &PathBuf| shell_word(&path::text(file.strip_prefix(&checkout.cwd).unwrap_or(file)));
    let some = |files: Vec<&PathBuf>| {
        let words: Vec<_> = files.iter().copied().take(5).map(word).collect();
        let more = files.len() - words.len();
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        (!words.is_empty()).then(|| words.join(", ") + &more)
    };
    for word in extras.artifacts.iter().map(word) {
        report::say(&format!(
            "{word} is ignored by git, and looks trained: `sealrun golden add {word}` keeps it \
             safe, and shows it to `verify`"
        ));
    }
    if let Some(files) = some(extras.doubtful.iter().collect()) {
        report::say(&format!(
            "`verify` will hide {files}, which git ignores; list what the tests need in \
             `checkout.keep`"
        ));
    }
    if let Some(files) = some(extras.untracked.iter().filter(|file| !ours.contains(file)).collect())
    {
        report::say(&format!("`verify` refuses untracked files: commit, ignore or remove {files}"));
    }
}

fn create(file: &Path, content: &str) -> Result<()> {
    if files::present(file) {
        report::say(&format!("{} is there already, and stays as it is", file.display()));
        return Ok(());
    }
    File::create_new(file)
        .and_then(|mut opened| opened.write_all(content.as_bytes()))
        .cannot_at("write", file)?;
    report::say(&format!("wrote {}", file.display()));
    Ok(())
}

/// Returns the Justfile, if it holds nothing but our recipes.
fn add_recipes(folder: &Path) -> Result<Option<PathBuf>> {
    let is_justs =
        |file: &Path| path::name(file).trim_start_matches('.').eq_ignore_ascii_case("justfile");
    let existing = tree::children_if_any(folder).into_iter().find(|file| is_justs(file));
    let text = existing.as_ref().map_or(Vec::new(), |file| files::head(file, 1 << 20));
    let text = String::from_utf8_lossy(&text);
    let has = |name: &str| {
        text.lines().any(|line| line.trim_start_matches('@').split([' ', ':']).next() == Some(name))
    };
    let recipes = |wanted: &dyn Fn(&str) -> bool| {
        let all = RECIPES.iter().filter(|(name, ..)| wanted(name)).map(|(name, comment, flags)| {
            format!("# {comment}\n{name} *args:\n    sealrun verify{flags} {{{{ args }}}}\n")
        });
        all.collect::<Vec<_>>().join("\n")
    };
    let (all, missing) = (recipes(&|_| true), recipes(&|name| !has(name)));
    let Some(file) = existing else {
        let file = folder.join("Justfile");
        return create(&file, &all).map(|()| Some(file));
    };
    if !missing.is_empty() {
        report::say(&format!("{} stays as it is; these recipes would fit in it:", file.display()));
        report::raw(&missing);
    }
    Ok((text == all).then_some(file))
}
