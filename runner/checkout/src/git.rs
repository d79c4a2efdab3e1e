//! Runs git's plumbing. A failure is always an error, never an empty list.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

use common::{Error, Result, parallel};
use files::path;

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
    let kept = [
        "PATH",
        "HOME",
        "XDG_CONFIG_HOME",
        "GIT_CONFIG_GLOBAL",
        "GIT_CONFIG_SYSTEM",
        "GIT_CONFIG_NOSYSTEM",
    ];
    git.envs(kept.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    git.envs([
        ("GIT_NO_REPLACE_OBJECTS", "1"),
        ("GIT_OPTIONAL_LOCKS", "0"),
        ("GIT_NO_LAZY_FETCH", "1"),
    ]);
    git
}

fn execute(git: &mut Command, input: &[u8]) -> Result<Output> {
    let failed = |error| {
        Error::host(format!("cannot run git: {error}")).cure("install git and put it on PATH")
    };
    let mut child = git
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(failed)?;
    let stdin = child.stdin.take().filter(|_| !input.is_empty());
    std::thread::scope(|scope| {
        // A git that stops reading has failed, and its status says so.
        if let Some(mut stdin) = stdin {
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
    if output.status.success() { Ok(output.stdout) } else { Err(failure(git, &output)) }
}

/// git's output, or else what it objected to.
pub fn answer(git: &mut Command, input: &[u8]) -> Result<std::result::Result<Vec<u8>, String>> {
    let Output { status, stdout, stderr } = execute(git, input)?;
    Ok(if status.success() {
        Ok(stdout)
    } else {
        Err(String::from_utf8_lossy(&stderr).into_owned())
    })
}

/// The answer to a query for which git's status 1 means "there is none".
fn optional(git: &mut Command) -> Result<Option<String>> {
    let output = execute(git, &[])?;
    match output.status.code() {
        Some(0) => Ok(Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())),
        Some(1) => Ok(None),
        _ => Err(failure(git, &output)),
    }
}

fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr::memchr_iter(0, output)
        .map(move |end| &output[std::mem::replace(&mut start, end + 1)..end])
}

impl Repository {
    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    /// Naming both folders overrules `core.worktree`, and lets root read a checkout that another
    /// user owns. That is safe because no query here runs a hook, monitor or filter.
    fn git(&self, arguments: &[&str]) -> Command {
        let mut git = command(&self.root);
        git.args([
            "--git-dir=.git",
            "--work-tree=.",
            "-c",
            "core.fsmonitor=",
            "-c",
            "core.untrackedCache=false",
        ]);
        git.args(arguments);
        git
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
        (is_hex && [40, 64].contains(&id.len())).then(|| id.to_owned())
    }

    pub fn commit(&self, revision: &str) -> Result<Option<String>> {
        let commit = format!("{revision}^{{commit}}");
        optional(&mut self.git(&["rev-parse", "--quiet", "--verify", "--end-of-options", &commit]))
    }

    /// The latest commit that HEAD and `revision` have in common.
    pub fn merge_base(&self, revision: &str) -> Result<String> {
        let known = self.commit(revision)?;
        let find = |commit: &String| optional(&mut self.git(&["merge-base", "HEAD", commit]));
        if let Some(base) = known.as_ref().map(find).transpose()?.flatten() {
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

    /// The content of `file` at `commit`, with links followed within that commit.
    pub fn file_at(&self, commit: &str, file: &Path) -> Result<Option<Vec<u8>>> {
        let name = [commit.as_bytes(), b":", file.as_os_str().as_bytes(), b"\n"].concat();
        let ask = ["cat-file", "--batch=%(objecttype)", "--follow-symlinks"];
        let answer = output(&mut self.git(&ask), &name)?;
        Ok(answer.strip_prefix(b"blob\n").and_then(|rest| rest.strip_suffix(b"\n")).map(Vec::from))
    }

    /// The files that differ between two commits.
    pub fn changed_between(&self, old: &str, new: &str) -> Result<BTreeSet<PathBuf>> {
        let (old, new) = (self.tree(old)?, self.tree(new)?);
        let changed = old.names().chain(new.names()).filter(|name| old.get(name) != new.get(name));
        Ok(changed.map(Path::to_owned).collect())
    }

    /// The tracked files, and the untracked ones that no ignore rule covers.
    pub fn work_tree_files(&self) -> Result<BTreeSet<PathBuf>> {
        let list = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
        Ok(records(&output(&mut self.git(&list), &[])?).map(path::from_bytes).collect())
    }

    pub fn setting(&self, key: &str) -> Result<Option<String>> {
        optional(&mut self.git(&["config", "--type=bool-or-str", "--get", key]))
    }

    pub fn tree(&self, commit: &str) -> Result<Tree> {
        let listing = output(&mut self.git(&["ls-tree", "-r", "-z", "--full-tree", commit]), &[])?;
        let parse = |record: &[u8]| {
            let tab = record.iter().position(|&byte| byte == b'\t')?;
            let mut fields = std::str::from_utf8(&record[..tab]).ok()?.split(' ');
            let kind = match fields.next()? {
                "120000" => EntryKind::Symlink,
                "160000" => EntryKind::Submodule,
                mode => EntryKind::File { executable: mode == "100755" },
            };
            Some((
                path::from_bytes(&record[tab + 1..]),
                TreeEntry { kind, id: fields.nth(1)?.to_owned() },
            ))
        };
        let mut entries: Option<Vec<_>> = records(&listing).map(parse).collect();
        // A submodule sorts as a file does, but nothing promises that.
        entries
            .iter_mut()
            .for_each(|list| list.sort_by(|(a, _), (b, _)| a.as_os_str().cmp(b.as_os_str())));
        entries.map(Tree).ok_or_else(|| {
            Error::refused(format!("cannot understand git's listing of commit {commit}"))
        })
    }

    /// Every path that no ignore rule covers and that `tree` lacks: those in the index, and
    /// untracked ones. git runs while `tree` is being made.
    pub fn unignored(&self, tree: impl FnOnce() -> Result<Tree>) -> Result<(Tree, Vec<PathBuf>)> {
        let list = || {
            output(
                &mut self.git(&["ls-files", "-z", "--cached", "--others", "--exclude-standard"]),
                &[],
            )
        };
        let (listing, tree) = parallel::both(list, tree);
        let (tree, listing) = (tree?, listing?);
        let mut committed = tree.names().map(|name| name.as_os_str().as_bytes()).peekable();
        // The index is in the same order, so most paths are simply the next one.
        let others = records(&listing).filter(|record| committed.next_if_eq(record).is_none());
        let others =
            others.map(|record| path::from_bytes(record).components().collect::<PathBuf>());
        let others = others.filter(|file| tree.get(file).is_none()).collect();
        drop(committed);
        Ok((tree, others))
    }

    /// The topmost entries that the index lacks, whether they are ignored or not, as absolute
    /// paths. Each submodule is among them too.
    pub fn outside_the_index(&self) -> Result<Vec<PathBuf>> {
        let others = output(&mut self.git(&["ls-files", "-z", "--others", "--directory"]), &[])?;
        let mut names: Vec<_> = records(&others).map(path::from_bytes).collect();
        if self.root.join(".gitmodules").exists() {
            let staged = output(&mut self.git(&["ls-files", "-z", "--stage"]), &[])?;
            let submodules = records(&staged).filter(|record| record.starts_with(b"160000 "));
            let name = |record: &[u8]| {
                Some(path::from_bytes(&record[memchr::memchr(b'\t', record)? + 1..]))
            };
            names.extend(submodules.filter_map(name));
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
        let listing = output(&mut self.git(&["ls-files", "-z", "--stage", "--debug"]), &[])?;
        Ok(parse_index(&listing))
    }

    /// The content of those of `ids` that are at most `limit` bytes long.
    pub fn small_blobs(&self, ids: &[&str], limit: usize) -> Result<BTreeMap<String, Vec<u8>>> {
        let lines = |ids: &[&str]| ids.iter().flat_map(|id| [id, "\n"]).collect::<String>();
        let header = |line: &[u8]| {
            let mut fields = std::str::from_utf8(line).ok()?.split(' ');
            Some((fields.next()?.to_owned(), fields.nth(1)?.parse::<usize>().ok()?))
        };
        let sizes = output(&mut self.git(&["cat-file", "--batch-check"]), lines(ids).as_bytes())?;
        let small: Vec<_> = sizes
            .split(|&byte| byte == b'\n')
            .filter_map(header)
            .filter(|(_, size)| *size <= limit)
            .collect();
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
#[derive(Debug, PartialEq, Eq)]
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
            let tab = entry.iter().position(|&byte| byte == b'\t')?;
            let id = std::str::from_utf8(&entry[..tab]).ok()?.split(' ').nth(1)?.to_owned();
            let ctime = std::str::from_utf8(details)
                .ok()?
                .lines()
                .next()?
                .trim()
                .strip_prefix("ctime: ")?;
            let (seconds, nanos) = ctime.split_once(':')?;
            Some((
                path::from_bytes(&entry[tab + 1..]),
                Indexed { id, ctime: (seconds.parse().ok()?, nanos.parse().ok()?) },
            ))
        };
        index.extend(parse());
    }
    index
}

/// The user's own settings that decide whether git finds a file changed, as a file of settings.
/// It is empty where there are none, and where git cannot tell.
pub fn content_settings(root: &Path, home: &Path) -> String {
    const KEYS: &str = r"^(filter\..*|core\.(autocrlf|eol))$";
    // Most users have none, and need not wait for git.
    let named = std::env::var_os("GIT_CONFIG_GLOBAL").map(PathBuf::from);
    let xdg = files::state::xdg("XDG_CONFIG_HOME", ".config").map(|base| base.join("git/config"));
    let mut files = [home.join(".gitconfig")].into_iter().chain(named).chain(xdg);
    let may_have_any = files.any(|file| {
        let text = String::from_utf8_lossy(&files::head(&file, 1 << 20)).to_lowercase();
        ["[filter", "[include", "autocrlf", "eol"].iter().any(|word| text.contains(word))
    });
    let ask =
        || output(command(root).args(["config", "-z", "--show-scope", "--get-regexp", KEYS]), &[]);
    let listing = may_have_any.then(ask).and_then(Result::ok).unwrap_or_default();
    let listing: Vec<_> = records(&listing).map(String::from_utf8_lossy).collect();
    let quoted = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let setting = |[scope, entry]: &[std::borrow::Cow<str>; 2]| {
        let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        let (section, name) = key.rsplit_once('.').filter(|_| scope == "global")?;
        let section = match section.split_once('.') {
            Some((section, driver)) => format!("{section} \"{}\"", quoted(driver)),
            None => section.to_owned(),
        };
        Some(format!("[{section}]\n\t{name} = \"{}\"\n", quoted(value)))
    };
    listing.as_chunks().0.iter().filter_map(setting).collect()
}
