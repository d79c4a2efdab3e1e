//! Which entries of a folder DVC passes over.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use regex::RegexSet;

use super::pattern::{self, IgnorePattern};
use common::{Error, Result};

pub const IGNORE_FILE: &str = ".dvcignore";
const ALWAYS_IGNORED: [&str; 3] = [".hg/", ".git", ".dvc/"];

/// The patterns of one file. The last one that matches a path decides.
struct IgnorePatterns {
    patterns: Vec<IgnorePattern>,
    regexes: RegexSet,
}

impl IgnorePatterns {
    fn new<'a>(lines: impl IntoIterator<Item = &'a str>, folder: &str) -> Result<Self, String> {
        let mut patterns = Vec::new();
        for line in lines {
            let parse = |text| {
                IgnorePattern::parse(text).map_err(|why| format!("`{line}` is not valid: {why}"))
            };
            let moved = pattern::from_root(line, folder);
            if parse(line)?.is_some() {
                patterns.extend(parse(&moved)?);
            }
        }
        let regexes = RegexSet::new(patterns.iter().map(|pattern| &pattern.regex));
        Ok(Self { regexes: regexes.map_err(|_| "it has too many patterns")?, patterns })
    }

    fn ignores(&self, path: &str, is_folder: bool) -> Option<bool> {
        let applies = |number: &usize| is_folder || !self.patterns[*number].is_for_folders;
        let last_match = |path: &str| self.regexes.matches(path).into_iter().rfind(applies);
        let as_folder = if is_folder { last_match(&format!("{path}/")) } else { None };
        last_match(path).max(as_folder).map(|number| !self.patterns[number].is_negated)
    }
}

/// The rules that hold in one folder.
#[derive(Clone)]
pub struct FolderRules {
    place: PathBuf,
    /// The folder's path from the root of the DVC project. It is empty for the root.
    name: String,
    /// From the outermost file to the innermost.
    files: Vec<Rc<IgnorePatterns>>,
    /// Whether the rules name this folder or one above it. Nothing in it can then be taken back.
    ignores_all: bool,
}

impl FolderRules {
    pub fn of_root(root: &Path) -> Result<Self> {
        let always = IgnorePatterns::new(ALWAYS_IGNORED, "").map_err(Error::usage)?;
        let files = vec![Rc::new(always)];
        Self { place: root.to_owned(), name: String::new(), files, ignores_all: false }
            .with_own_file()
    }

    /// The rules of the folder `child` of this one.
    pub fn enter(&self, child: &OsStr) -> Result<Self> {
        Self {
            place: self.place.join(child),
            name: self.path_of(child),
            files: self.files.clone(),
            ignores_all: self.ignores(child, true),
        }
        .with_own_file()
    }

    pub fn ignores(&self, child: &OsStr, is_folder: bool) -> bool {
        self.ignores_all || self.names(&self.path_of(child), is_folder)
    }

    /// Adds a rule for each of `children` that is a DVC project of its own.
    pub fn leave_out_projects<'a>(
        &mut self,
        children: impl IntoIterator<Item = &'a OsStr>,
    ) -> Result<()> {
        let is_project = |child: &&OsStr| files::present(&self.place.join(child).join(".dvc"));
        let line = |child: &OsStr| format!("/{}/", child.to_string_lossy());
        let lines = Vec::from_iter(children.into_iter().filter(is_project).map(line));
        if lines.is_empty() {
            return Ok(());
        }
        self.add(lines.iter().map(String::as_str)).map_err(|cause| {
            let folder = self.place.display();
            Error::refused(format!("DVC cannot leave out a project in {folder}, as {cause}"))
                .cure("rename that project's folder")
        })
    }

    fn path_of(&self, child: &OsStr) -> String {
        let child = child.to_string_lossy();
        if self.name.is_empty() { child.into_owned() } else { format!("{}/{child}", self.name) }
    }

    fn names(&self, path: &str, is_folder: bool) -> bool {
        self.files.iter().rev().find_map(|file| file.ignores(path, is_folder)).unwrap_or(false)
    }

    fn add<'a>(&mut self, lines: impl IntoIterator<Item = &'a str>) -> Result<(), String> {
        self.files.push(Rc::new(IgnorePatterns::new(lines, &self.name)?));
        // DVC tries the new patterns on the folders above too, and `**` matches its own folder.
        let above = self.name.match_indices('/').map(|(slash, _)| &self.name[..slash]);
        let mut folders = above.chain([self.name.as_str()]);
        self.ignores_all |= !self.name.is_empty() && folders.any(|it| self.names(it, true));
        Ok(())
    }

    fn with_own_file(mut self) -> Result<Self> {
        let file = self.place.join(IGNORE_FILE);
        if files::is_absent(&file) || self.ignores(IGNORE_FILE.as_ref(), false) {
            return Ok(self);
        }
        let unreadable = |cause: String| {
            Error::refused(format!("cannot read DVC's {}: {cause}", file.display()))
                .cure("mend it; DVC cannot read it either")
        };
        if !file.is_file() {
            return Err(unreadable("it is not a file".into()));
        }
        // A byte order mark stays, because DVC takes it for a part of the first pattern.
        let text = fs::read_to_string(&file).map_err(|cause| unreadable(cause.to_string()))?;
        let is_space = |letter: char| letter.is_whitespace() || matches!(letter, '\x1c'..='\x1f');
        let lines = text.split(['\n', '\r']).map(|line| line.trim_matches(is_space));
        self.add(lines).map_err(unreadable)?;
        Ok(self)
    }
}
