//! `sealrun init`: a first `sealrun.toml` and Justfile recipes. It overwrites nothing.

mod findings;

use std::fs::File;
use std::io::Write;
use std::path::Path;

use clap::Parser;

use self::findings::Findings;
use super::{pin, run};
use crate::checkout::Checkout;
use crate::config;
use crate::error::{Context, Result, status};
use crate::files::{self, path, tree};
use crate::record::Mode;
use crate::report::{self, shell_word};

/// Each recipe's name, comment and flags.
const RECIPES: [(&str, &str, &str); 3] = [
    ("verify", "Verify the commit on the CPU", ""),
    ("verify-gpu", "Verify it on a real NVIDIA GPU", " --profile gpu"),
    ("idempotence", "Verify it twice, the second time on what the first run left", " --twice"),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Also run the suite once, and pin its tests with the skips that it has today
    #[arg(long)]
    pin: bool,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let checkout = Checkout::here()?;
    let findings = Findings::of(&checkout)?;
    create(&findings.folder.join(config::FILE_NAME), &findings.configuration())?;
    add_recipes(&findings.folder)?;
    for artifact in &findings.artifacts {
        let word =
            shell_word(&path::text(artifact.strip_prefix(&checkout.cwd).unwrap_or(artifact)));
        report::say(&format!(
            "{word} is ignored by git, and looks trained: `sealrun golden add {word}` keeps it \
             safe, and shows it to `verify`"
        ));
    }
    if arguments.pin {
        #[derive(Parser)]
        struct Bare {
            #[command(flatten)]
            arguments: run::Arguments,
        }
        run::run(Mode::Run, Bare::parse_from(["run"]).arguments)?;
        pin::run(&pin::Arguments::default())?;
    }
    report::say("commit these files, and run `sealrun verify`");
    Ok(status::DONE)
}

fn create(file: &Path, content: &str) -> Result<()> {
    if files::present(file) {
        report::say(&format!("{} is there already, and stays as it is", file.display()));
        return Ok(());
    }
    File::create_new(file)
        .and_then(|mut it| it.write_all(content.as_bytes()))
        .cannot_at("write", file)?;
    report::say(&format!("wrote {}", file.display()));
    Ok(())
}

fn add_recipes(folder: &Path) -> Result<()> {
    let is_justs =
        |file: &Path| path::name(file).trim_start_matches('.').eq_ignore_ascii_case("justfile");
    let existing = tree::children_if_any(folder).into_iter().find(|file| is_justs(file));
    let text = existing.as_ref().map_or(Vec::new(), |file| files::head(file, 1 << 20));
    let text = String::from_utf8_lossy(&text);
    let has = |name| {
        text.lines().any(|line| line.trim_start_matches('@').split([' ', ':']).next() == Some(name))
    };
    let missing = RECIPES.iter().filter(|(name, ..)| !has(*name)).map(|(name, comment, flags)| {
        format!("# {comment}\n{name} *args:\n    sealrun verify{flags} {{{{ args }}}}\n")
    });
    let recipes = missing.collect::<Vec<_>>().join("\n");
    match existing {
        None => create(&folder.join("Justfile"), &recipes)?,
        Some(_) if recipes.is_empty() => {}
        Some(file) => {
            report::say(&format!(
                "{} stays as it is; these recipes would fit in it:",
                file.display()
            ));
            report::raw(&recipes);
        }
    }
    Ok(())
}
