//! Makes the command to run out of the configured one and the words after `--`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::request::Request;
use common::pattern::wildcard;
use common::{Error, Result};
use files::{path, state};
use model::config::Settings;
use model::plan::Variables;
use project::{Context, TOOLS};
use sandbox::image;
use tools::toolchains::{self, Search, Surroundings, variables};

pub struct CommandChoice<'a> {
    pub request: &'a Request,
    pub context: &'a Context,
    pub settings: &'a Settings,
    pub caller: &'a Variables,
}

pub struct ChosenCommand {
    pub words: Vec<OsString>,
    pub cwd: PathBuf,
    /// Whether it is the profile's, with nothing added.
    pub is_configured: bool,
}

impl CommandChoice<'_> {
    /// A plan that is only shown needs no command.
    pub fn choose(&self, will_run: bool) -> Result<ChosenCommand> {
        let (project, here) = (&self.context.project, &self.context.checkout.cwd);
        let typed = &self.request.options.command;
        let configured: Vec<_> = self.settings.command.iter().flatten().map(Into::into).collect();
        let (words, cwd) = match (typed.first(), configured.first()) {
            (None, Some(_)) => (configured.clone(), project),
            (None, None) if !will_run => (vec!["COMMAND".into()], here),
            (None, None) => {
                return Err(Error::usage("there is no command to run").cure(format!(
                    "name one, as in `sealrun {} -- {}`, or set `command` in sealrun.toml",
                    self.request.mode,
                    TOOLS.language.wording().name
                )));
            }
            (Some(first), None) if is_option(first) => {
                return Err(Error::usage(format!(
                    "`{}` would be added to the configured command, and there is none",
                    path::text(first)
                ))
                .cure("set `command` in sealrun.toml, or give the whole command after `--`"));
            }
            (Some(first), Some(program))
                if is_option(first) || first != program && self.selects_tests(first) =>
            {
                ([configured.clone(), seen_from(project, here, typed)].concat(), project)
            }
            (Some(_), _) => (typed.clone(), here),
        };
        let is_configured = words == configured && cwd == project;
        Ok(ChosenCommand { words, cwd: cwd.clone(), is_configured })
    }

    /// Whether `word` names tests, and cannot be a program.
    fn selects_tests(&self, word: &OsStr) -> bool {
        let here = &self.context.checkout.cwd;
        if is_program(&here.join(word)) {
            return false;
        }
        let (file, selection) = split(word);
        if selection.as_bytes().starts_with(b"::") {
            return true;
        }
        let exists = exists_in(here, file) || exists_in(&self.context.project, file);
        exists && (word.as_bytes().contains(&b'/') || !self.may_be_on_path(word))
    }

    /// The suite's `PATH` has the project's environment, even where the caller's has not.
    fn may_be_on_path(&self, name: &OsStr) -> bool {
        let Self { request, context, settings, caller } = *self;
        // The image is not open yet. A program's name seldom has a dot, and a test file's has one.
        if request.options.image.is_some() || settings.image.is_some() {
            return !name.as_bytes().contains(&b'.');
        }
        let home = image::home(state::home());
        let around = Surroundings {
            checkout: &context.checkout.root,
            cwd: &context.checkout.cwd,
            home: &home,
            caller,
            command: &[],
            network: false,
            has_gpu: false,
            tools: &TOOLS,
        };
        let (flags, policy) = (&request.options.env, request.policy);
        let mut env =
            variables::build(caller, settings, flags, policy, &TOOLS, ("", &home), None).env;
        toolchains::discover(&around, &mut env);
        Search::new(&around, Search::folders(&around, &env)).which(name).is_some()
    }
}

fn is_option(word: &OsStr) -> bool {
    word.as_bytes().starts_with(b"-")
}

fn exists_in(folder: &Path, file: &Path) -> bool {
    !file.as_os_str().is_empty() && folder.join(file).exists()
}

/// On some file systems every file is executable, so a test file must also start as a program does.
fn is_program(file: &Path) -> bool {
    if !file.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0) {
        return false;
    }
    let test_files = TOOLS.runner_names(|names| names.test_files);
    let start = files::head(file, 4);
    start.starts_with(b"#!")
        || start.starts_with(b"\x7fELF")
        || !test_files.iter().any(|pattern| wildcard(pattern, path::name(file)))
}

/// The file in `word`, and what selects from it, as `::test_x` or `:12` does.
fn split(word: &OsStr) -> (&Path, &OsStr) {
    let bytes = word.as_bytes();
    let starts_selection = |pair: &[u8]| pair[0] == b':' && matches!(pair[1], b':' | b'0'..=b'9');
    let end = bytes.windows(2).position(starts_selection).unwrap_or(bytes.len());
    (Path::new(OsStr::from_bytes(&bytes[..end])), OsStr::from_bytes(&bytes[end..]))
}

/// The `words` that were typed in `here`, for a command that starts in the folder `project` above.
fn seen_from(project: &Path, here: &Path, words: &[OsString]) -> Vec<OsString> {
    let below = here.strip_prefix(project).unwrap_or(here);
    let mut follows_option = false;
    let mut seen = Vec::new();
    for word in words {
        let (file, selection) = split(word);
        // In `-k unit`, the value is no path, even beside a folder of that name.
        let may_be_text = follows_option && !word.as_bytes().iter().any(|it| b"./:".contains(it));
        let is_projects = is_option(&words[0]) && exists_in(project, file);
        let is_path = !is_option(word) && !may_be_text && exists_in(here, file);
        if is_path && !is_projects && here != project {
            let mut moved = PathBuf::from_iter(below.join(file).components()).into_os_string();
            moved.push(selection);
            seen.push(moved);
        } else {
            seen.push(word.clone());
        }
        follows_option = is_option(word) && !word.as_bytes().contains(&b'=');
    }
    seen
}
