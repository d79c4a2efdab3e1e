//! `sealrun init`: a first `sealrun.toml` and Justfile recipes. It overwrites nothing.

mod downloads;
mod extras;
mod makefile;
mod survey;

use std::cell::Cell;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use self::extras::Extras;
use self::survey::Survey;
use super::{pin, run};
use checkout::Checkout;
use common::{Error, Result, shell_word, status};
use files::{OrCannot, path, tree};
use model::config;
use project::configuration;
use session::Invocation;
use tools::runners::RunnerOptions;

/// Each recipe's name, comment and flags.
const RECIPES: [(&str, &str, &str); 3] = [
    ("verify", "Verify the commit on the CPU", ""),
    ("verify-gpu", "Verify it on a real NVIDIA GPU", " --profile gpu"),
    ("idempotence", "Verify it twice, the second time on what the first run left", " --twice"),
];

pub fn run(pin: bool, stage: bool, command: &[String]) -> Result<u8> {
    if pin {
        sandbox::require_linux()?;
    }
    let checkout = Checkout::here()?;
    if stage && checkout.repository.is_none() {
        return Err(Error::usage("`--stage` needs a git checkout").cure("run `git init` first"));
    }
    let mut survey = Survey::of(&checkout)?;
    let configuration = survey.folder.join(config::FILE_NAME);
    if !command.is_empty()
        && files::present(&configuration)
        && configuration::load(Some(&configuration), "cpu")?.command.as_deref() != Some(command)
    {
        let message = format!("{} is there already, without that command", configuration.display());
        return Err(Error::usage(message).cure("set `command` in it, and leave it out here"));
    }
    let is_new = !files::present(&configuration);
    create(&configuration, &survey.configuration(command))?;
    let mut to_commit = vec![configuration.clone()];
    if is_new && let Some((file, content)) = survey.report_settings(command) {
        std::fs::create_dir_all(path::parent(&file)).cannot_at("write", &file)?;
        create(&file, content)?;
        to_commit.push(file);
    }
    to_commit.extend(add_recipes(&survey.folder)?);
    to_commit.extend(survey.manifests.iter().cloned());
    for environment in &survey.extras.environments {
        // uv and Python 3.13 put the same file into the environments that they make.
        create(&environment.join(".gitignore"), "# An environment is not for git.\n*\n")?;
    }
    let mut run_and_pin = || {
        if !is_new || survey.active_setup().is_none() {
            run::run(pin::request("cpu"), run::Repetition::Once, None)?;
        } else if !run_if_setup_serves(&survey)? {
            report::say("that `setup.command` will not do, so it is left as a comment");
            survey.has_setup_failed = true;
            files::write_atomically(&configuration, survey.configuration(command).as_bytes())
                .cannot_at("write", &configuration)?;
            run::run(pin::request("cpu"), run::Repetition::Once, None)?;
        }
        pin::write(None, false)
    };
    let pinned = if pin { run_and_pin().map(Some) } else { Ok(None) };
    to_commit.extend(pinned.iter().flatten().cloned());
    // The advice comes after the suite's output, and matters most if the suite failed.
    advise(&survey.extras, &to_commit, &checkout);
    if is_new && survey.setup.as_ref().is_some_and(|setup| setup.needs_network) {
        report::say(
            "sealrun.toml has a `setup.command` that would build the project in the sandbox; it is \
             a comment, because it needs the network",
        );
    }
    pinned?;
    if stage && let Some(repository) = &checkout.repository {
        repository.stage(&to_commit)?;
        report::say("look at `git diff --staged`, commit, and run `sealrun verify`");
    } else {
        report::say("commit these files, and run `sealrun verify`");
    }
    Ok(status::DONE)
}

/// Runs the suite on what the proposed set-up builds. Returns false if that command failed, or would
/// not give `verify` the products that it stands for.
fn run_if_setup_serves(survey: &Survey) -> Result<bool> {
    let serves = Cell::new(false);
    let ending = session::carry_out(&Invocation::new(pin::request("cpu"))?, |session| {
        if let Some((setup, built)) = session.build() {
            let is_made = |files: &[PathBuf]| files.iter().any(|file| built.files.contains(file));
            let makes_all = survey.made_by_setup().all(|(_, files)| is_made(files));
            serves.set(makes_all && setup.changed.is_empty());
        }
        run::run_series(session, run::Repetition::Once, RunnerOptions::default()).0
    })?;
    let was_interrupted = ending > status::of_signal(0);
    Ok(serves.get() || was_interrupted)
}

fn advise(extras: &Extras, to_commit: &[PathBuf], checkout: &Checkout) {
    let word =
        |file: &PathBuf| shell_word(&path::text(file.strip_prefix(&checkout.cwd).unwrap_or(file)));
    let first_few = |files: &[PathBuf]| {
        let words = Vec::from_iter(files.iter().take(5).map(word)).join(", ");
        if files.len() > 5 { format!("{words} and {} more", files.len() - 5) } else { words }
    };
    for word in extras.artifacts.iter().map(word) {
        report::say(&format!(
            "{word} is ignored by git, and looks trained: `sealrun golden add {word}` keeps it \
             safe, and shows it to `verify`"
        ));
    }
    if !extras.doubtful.is_empty() {
        let files = first_few(&extras.doubtful);
        report::say(&format!(
            "`verify` will hide {files}, which git ignores; list what the tests need in \
             `checkout.keep`"
        ));
    }
    let mut untracked = extras.untracked.clone();
    untracked.retain(|file| !to_commit.contains(file));
    if !untracked.is_empty() {
        let files = first_few(&untracked);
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

/// Returns the Justfile, if it holds nothing but sealrun's recipes.
fn add_recipes(folder: &Path) -> Result<Option<PathBuf>> {
    let is_justfile =
        |file: &PathBuf| path::name(file).trim_start_matches('.').eq_ignore_ascii_case("justfile");
    let Some(file) = tree::children_if_any(folder).into_iter().find(is_justfile) else {
        let file = folder.join("Justfile");
        create(&file, &recipes_missing_from(""))?;
        return Ok(Some(file));
    };
    let text = String::from_utf8_lossy(&files::head(&file, 1 << 20)).into_owned();
    let missing = recipes_missing_from(&text);
    if !missing.is_empty() {
        report::say(&format!("{} stays as it is; these recipes would fit in it:", file.display()));
        report::raw(&missing);
    }
    Ok(if text == recipes_missing_from("") { Some(file) } else { None })
}

fn recipes_missing_from(justfile: &str) -> String {
    let names =
        justfile.lines().filter_map(|it| it.trim_start_matches('@').split([' ', ':']).next());
    let missing = RECIPES.iter().filter(|(name, ..)| names.clone().all(|known| known != *name));
    let recipes = missing.map(|(name, comment, flags)| {
        format!("# {comment}\n{name} *args:\n    sealrun verify{flags} {{{{ args }}}}\n")
    });
    Vec::from_iter(recipes).join("\n")
}
