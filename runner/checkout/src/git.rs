//! Runs git's plumbing. A failure is always an error, never an empty list.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::str::Split;
use std::sync::LazyLock;

use common::{Error, Result, parallel};
use files::path;

const LIST_UNIGNORED: &[&str] = &["ls-files", "-z", "--cached", "--others", "--exclude-standard"];

pub struct Repository {
    pub root: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    File { executable: bool },
    Symlink,
    Submodule,
}

/// One entry of a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeEntry {
    pub kind: EntryKind,
    pub id: String,
}

/// A commit's files, in git's order: that of their paths' bytes.
#[derive(Default)]
pub struct Tree(pub Vec<(PathBuf, TreeEntry)>);

impl Tree {
    pub fn get(&self, file: &Path) -> Option<&TreeEntry> {
        let found = self.0.binary_search_by(|(name, _)| name.as_os_str().cmp(file.as_os_str()));
        Some(&self.0[found.ok()?].1)
    }

    pub fn names(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|(name, _)| name.as_path())
    }

    /// The files that differ between this and `other`.
    pub fn differences(&self, other: &Self) -> BTreeSet<PathBuf> {
        let names = self.names().chain(other.names());
        names.filter(|name| self.get(name) != other.get(name)).map(Path::to_owned).collect()
    }
}

/// git in `root`, with none of the caller's `GIT_DIR`, `GIT_INDEX_FILE` and their like.
pub fn command(root: &Path) -> Command {
    // With a bare name and its own PATH, a command is started by a fork, which is slow.
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        let mut programs = std::env::split_paths(&folders).map(|folder| folder.join("git"));
        let can_run = |file: &PathBuf| {
            file.is_absolute()
                && file.is_file()
                && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()
        };
        programs.find(can_run).unwrap_or_else(|| "git".into())
    });
    let mut git = Command::new(&*PROGRAM);
    git.env_clear().current_dir(root);
    let settings = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];
    let kept = ["PATH", "HOME", "XDG_CONFIG_HOME"].into_iter().chain(settings);
    git.envs(kept.filter_map(|name| Some((name, std::env::var_os(name)?))));
    git.env("GIT_NO_REPLACE_OBJECTS", "1").env("GIT_NO_LAZY_FETCH", "1");
    git.env("GIT_OPTIONAL_LOCKS", "0");
    git
}

/// Keeps the user's and the machine's settings and attributes from `git`.
pub fn ignore_settings(git: &mut Command) {
    git.env_remove("HOME").env_remove("XDG_CONFIG_HOME").env_remove("GIT_CONFIG_GLOBAL");
    git.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_ATTR_NOSYSTEM", "1")]);
}

/// Unlike [`output`], this leaves git's status to the caller.
pub fn execute(git: &mut Command, input: &[u8]) -> Result<Output> {
    execute_as_connected(git.stdin(Stdio::piped()).stdout(Stdio::piped()), input)
}

/// For an output that is too large for memory.
pub fn output_to(git: &mut Command, input: &[u8], file: File) -> Result<()> {
    let output = execute_as_connected(git.stdin(Stdio::piped()).stdout(file), input)?;
    require_success(git, output).map(drop)
}

/// For an input that is too large for memory.
pub fn input_from(git: &mut Command, file: File) -> Result<()> {
    let output = execute_as_connected(git.stdin(file).stdout(Stdio::null()), &[])?;
    require_success(git, output).map(drop)
}

fn execute_as_connected(git: &mut Command, input: &[u8]) -> Result<Output> {
    let failed = |error| {
        Error::host(format!("cannot run git: {error}")).cure("install git and put it on PATH")
    };
    let mut child = git.stderr(Stdio::piped()).spawn().map_err(failed)?;
    std::thread::scope(|scope| {
        // A git that stops reading has failed, and its status says so.
        if let Some(mut stdin) = child.stdin.take()
            && !input.is_empty()
        {
            scope.spawn(move || stdin.write_all(input));
        }
        child.wait_with_output().map_err(failed)
    })
}

fn failure(git: &Command, output: &Output) -> Error {
    let folder = git.get_current_dir().unwrap_or(Path::new("."));
    let said = String::from_utf8_lossy(&output.stderr);
    Error::refused(format!("git failed in {}: {}", folder.display(), said.trim()))
        .cure("repair the repository so that `git status` works there")
}

pub fn output(git: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let output = execute(git, input)?;
    require_success(git, output)
}

/// Returns what git printed.
fn require_success(git: &Command, output: Output) -> Result<Vec<u8>> {
    if output.status.success() { Ok(output.stdout) } else { Err(failure(git, &output)) }
}

/// The answer to a query for which git's status 1 means "there is none".
pub fn optional(git: &mut Command) -> Result<Option<String>> {
    let output = execute(git, &[])?;
    match output.status.code() {
        Some(0) => Ok(Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())),
        Some(1) => Ok(None),
        _ => Err(failure(git, &output)),
    }
}

pub fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(0, output)
        .map(move |end| &output[std::mem::replace(&mut start, end + 1)..end])
}

/// The fields of a record, and the path that follows them after a tab.
fn split_record(record: &[u8]) -> Option<(Split<'_, char>, PathBuf)> {
    let tab = memchr::memchr(b'\t', record)?;
    Some((str::from_utf8(&record[..tab]).ok()?.split(' '), path::from_bytes(&record[tab + 1..])))
}

impl Repository {
    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    /// Naming both folders overrules `core.worktree`, and lets root read a checkout that another
    /// user owns. That is safe because no query here runs a hook, monitor or filter.
    pub(crate) fn git(&self, arguments: &[&str]) -> Command {
        let mut git = command(&self.root);
        git.args(["--git-dir=.git", "--work-tree=."]);
        git.args(["-c", "core.fsmonitor=", "-c", "core.untrackedCache=false"]).args(arguments);
        git
    }

    fn query(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        self.ask(arguments, &[])
    }

    pub(crate) fn ask(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        output(&mut self.git(arguments), input)
    }

    pub(crate) fn ask_about(&self, arguments: &[&str], file: &Path) -> Result<Vec<u8>> {
        output(self.git(arguments).arg("--").arg(file), &[])
    }

    /// Puts `files` in the index as the user's own `git add` would, with their filters and git's
    /// check of the owner.
    pub fn stage(&self, files: &[PathBuf]) -> Result<()> {
        let arguments = ["--literal-pathspecs", "add", "--force", "--"];
        output(command(&self.root).args(arguments).args(files), &[]).map(drop)
    }

    /// None before the first commit.
    pub fn head(&self) -> Result<Option<String>> {
        self.plain_head().map_or_else(|| self.commit("HEAD"), |id| Ok(Some(id)))
    }

    /// Saves a process in the usual case: HEAD holds the id, or names a branch whose own file does.
    /// Packed references, reftables and linked worktrees are left to git.
    fn plain_head(&self) -> Option<String> {
        let read =
            |name: &str| String::from_utf8(files::head(&self.root.join(".git").join(name), 512));
        let head = read("HEAD").ok()?;
        let id = match head.trim_end().strip_prefix("ref: refs/heads/") {
            Some(branch) => read(&format!("refs/heads/{branch}")).ok()?,
            None => head,
        };
        let id = id.strip_suffix('\n')?;
        let is_hex = id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        if is_hex && [40, 64].contains(&id.len()) { Some(id.to_owned()) } else { None }
    }

    pub fn commit(&self, revision: &str) -> Result<Option<String>> {
        let commit = format!("{revision}^{{commit}}");
        optional(&mut self.git(&["rev-parse", "--quiet", "--verify", "--end-of-options", &commit]))
    }

    pub fn tree_id(&self, commit: &str) -> Result<String> {
        let tree = format!("{commit}^{{tree}}");
        let id = self.query(&["rev-parse", "--verify", "--end-of-options", &tree])?;
        Ok(String::from_utf8_lossy(&id).trim().to_owned())
    }

    /// The latest commit that HEAD and `revision` have in common.
    pub fn merge_base(&self, revision: &str) -> Result<String> {
        let known = self.commit(revision)?;
        if let Some(commit) = &known
            && let Some(base) = optional(&mut self.git(&["merge-base", "HEAD", commit]))?
        {
            return Ok(base);
        }
        let is_shallow = optional(&mut self.git(&["rev-parse", "--is-shallow-repository"]))?;
        let is_shallow = is_shallow.as_deref() == Some("true");
        let fetch = match revision.split_once('/') {
            Some(("origin", branch)) => format!("origin +{branch}:refs/remotes/{revision}"),
            _ if revision.contains(['~', '^', '@']) => "origin".to_owned(),
            _ if revision.len() >= 40 => format!("origin {revision}"),
            _ => format!("origin {revision}:{revision}"),
        };
        let deepen = if is_shallow { "--unshallow " } else { "" };
        let cure = format!("run `git fetch {deepen}{fetch}`");
        Err(match (is_shallow, known) {
            (true, _) => Error::refused(format!("this shallow clone lacks the base of {revision}"))
                .cure(format!("{cure}; on GitHub, give actions/checkout `fetch-depth: 0`")),
            (false, None) => Error::usage(format!("there is no commit {revision} here")).cure(cure),
            (false, Some(_)) => {
                Error::usage(format!("{revision} and HEAD have no commit in common"))
                    .cure("name the branch that this one will be merged into")
            }
        })
    }

    /// The tracked files, and the untracked ones that no ignore rule covers.
    pub fn work_tree_files(&self) -> Result<BTreeSet<PathBuf>> {
        Ok(records(&self.query(LIST_UNIGNORED)?).map(path::from_bytes).collect())
    }

    /// Those of `names`, each of which ends with a NUL, that an ignore rule covers.
    pub(crate) fn ignored(&self, names: &[u8]) -> Result<BTreeSet<PathBuf>> {
        let mut git = self.git(&["check-ignore", "-z", "--stdin"]);
        let output = execute(&mut git, names)?;
        match output.status.code() {
            Some(0 | 1) => Ok(records(&output.stdout).map(path::from_bytes).collect()),
            _ => Err(failure(&git, &output)),
        }
    }

    pub fn setting(&self, key: &str) -> Result<Option<String>> {
        optional(&mut self.git(&["config", "--type=bool-or-str", "--get", key]))
    }

    pub fn tree(&self, commit: &str) -> Result<Tree> {
        self.list(commit, self.git(&["ls-tree", "-r", "-z", "--full-tree", commit]))
    }

    /// The entries that `commit` has at exactly these paths, apart from folders.
    pub(crate) fn entries(&self, commit: &str, paths: &[&Path]) -> Result<Tree> {
        let mut git = self.git(&["--literal-pathspecs", "ls-tree", "-z", "--full-tree", commit]);
        git.arg("--").args(paths);
        self.list(commit, git)
    }

    /// The error for what a clone that was made with `--filter` has not fetched yet.
    pub(crate) fn unfetched(&self, commit: &str, what: &str) -> Error {
        let short = common::digest::short(commit);
        Error::refused(format!("this clone has not fetched {what} of commit {short}"))
            .cure(format!("run `git diff --shortstat {short} HEAD`, which fetches it"))
    }

    pub(crate) fn is_partial_clone(&self) -> bool {
        let keys = r"^(remote\..*\.promisor|extensions\.partialclone)$";
        matches!(optional(&mut self.git(&["config", "--get-regexp", keys])), Ok(Some(_)))
    }

    fn list(&self, commit: &str, mut ls_tree: Command) -> Result<Tree> {
        let listing = match output(&mut ls_tree, &[]) {
            Err(_) if self.is_partial_clone() => return Err(self.unfetched(commit, "the folders")),
            listing => listing?,
        };
        let parse = |record: &[u8]| {
            let (mut fields, file) = split_record(record)?;
            let kind = match fields.next()? {
                "120000" => EntryKind::Symlink,
                "160000" => EntryKind::Submodule,
                mode => EntryKind::File { executable: mode == "100755" },
            };
            Some((file, TreeEntry { kind, id: fields.nth(1)?.to_owned() }))
        };
        let files = records(&listing).filter(|record| !record.starts_with(b"040000 "));
        let Some(mut entries) = files.map(parse).collect::<Option<Vec<_>>>() else {
            let message = format!("cannot understand git's listing of commit {commit}");
            return Err(Error::refused(message));
        };
        // A submodule sorts as a file does, but nothing promises that.
        entries.sort_by(|(a, _), (b, _)| a.as_os_str().cmp(b.as_os_str()));
        Ok(Tree(entries))
    }

    /// Every path that no ignore rule covers and that `tree` lacks: those in the index, and
    /// untracked ones. git runs while `tree` is being made.
    pub fn unignored(&self, tree: impl FnOnce() -> Result<Tree>) -> Result<(Tree, Vec<PathBuf>)> {
        let (listing, tree) = parallel::both(|| self.query(LIST_UNIGNORED), tree);
        let (tree, listing) = (tree?, listing?);
        let mut committed = tree.0.iter().peekable();
        let mut others = Vec::new();
        for record in records(&listing) {
            // The index is in the same order, so most paths are simply the next one.
            if committed.next_if(|(name, _)| name.as_os_str().as_bytes() == record).is_none() {
                others.push(path::from_bytes(record).components().collect::<PathBuf>());
            }
        }
        others.retain(|file| tree.get(file).is_none());
        Ok((tree, others))
    }

    /// The topmost entries that the index lacks, whether they are ignored or not, as absolute
    /// paths. Each submodule is among them too.
    pub fn outside_the_index(&self) -> Result<Vec<PathBuf>> {
        let others = self.query(&["ls-files", "-z", "--others", "--directory"])?;
        let mut names: Vec<_> = records(&others).map(path::from_bytes).collect();
        if self.root.join(".gitmodules").exists() {
            let staged = self.query(&["ls-files", "-z", "--stage"])?;
            let submodules = records(&staged).filter(|record| record.starts_with(b"160000 "));
            names.extend(submodules.filter_map(split_record).map(|(_, name)| name));
        }
        Ok(names.iter().map(|name| self.root.join(name).components().collect()).collect())
    }

    /// The files in `folder` that the index has, as absolute paths.
    pub fn tracked_in(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let mut git = self.git(&["--literal-pathspecs", "ls-files", "-z", "--"]);
        let listing = output(git.arg(folder.strip_prefix(&self.root).unwrap_or(folder)), &[])?;
        Ok(records(&listing).map(|name| self.root.join(path::from_bytes(name))).collect())
    }

    /// The blob and ctime that the index has for each path.
    pub fn index(&self) -> Result<BTreeMap<PathBuf, Indexed>> {
        Ok(parse_index(&self.query(&["ls-files", "-z", "--stage", "--debug"])?))
    }

    /// The content of those of `ids` that the clone has, and that are at most `limit` bytes long.
    pub fn small_blobs(&self, ids: &[&str], limit: usize) -> Result<BTreeMap<String, Vec<u8>>> {
        let lines = |ids: &[&str]| ids.iter().flat_map(|id| [id, "\n"]).collect::<String>();
        let header = |line: &[u8]| {
            let mut fields = std::str::from_utf8(line).ok()?.split(' ');
            Some((fields.next()?.to_owned(), fields.nth(1)?.parse::<usize>().ok()?))
        };
        let sizes = output(&mut self.git(&["cat-file", "--batch-check"]), lines(ids).as_bytes())?;
        let headers = sizes.split(|&byte| byte == b'\n').filter_map(header);
        let small: Vec<_> = headers.filter(|(_, size)| *size <= limit).collect();
        let wanted = lines(&small.iter().map(|(id, _)| id.as_str()).collect::<Vec<_>>());
        let contents = output(&mut self.git(&["cat-file", "--batch="]), wanted.as_bytes())?;
        // With an empty header format, each blob stands between two newlines.
        let mut offset = 0;
        let blobs = small.into_iter().filter_map(|(id, size)| {
            offset += size + 2;
            Some((id, contents.get(offset - size - 1..offset - 1)?.to_vec()))
        });
        Ok(blobs.collect())
    }
}

/// What git last saw of a file.
pub struct Indexed {
    pub id: String,
    /// Seconds and nanoseconds.
    pub ctime: (i64, i64),
}

/// Reads `ls-files -z --stage --debug`: each entry is `MODE ID STAGE\tPATH\0`, then five indented
/// lines. git does not promise this format, so an entry that does not parse is left out, and its
/// file is then read in full.
fn parse_index(mut listing: &[u8]) -> BTreeMap<PathBuf, Indexed> {
    let mut index = BTreeMap::new();
    while let Some(end) = listing.iter().position(|&byte| byte == 0) {
        let (entry, rest) = (&listing[..end], &listing[end + 1..]);
        let details =
            rest.split_inclusive(|&byte| byte == b'\n').take_while(|line| line.starts_with(b"  "));
        let (details, next) = rest.split_at(details.map(<[u8]>::len).sum());
        listing = next;
        let parse = || {
            let (mut fields, file) = split_record(entry)?;
            let first_line = str::from_utf8(details).ok()?.lines().next()?;
            let (seconds, nanos) = first_line.trim().strip_prefix("ctime: ")?.split_once(':')?;
            let ctime = (seconds.parse().ok()?, nanos.parse().ok()?);
            Some((file, Indexed { id: fields.nth(1)?.to_owned(), ctime }))
        };
        index.extend(parse());
    }
    index
}
