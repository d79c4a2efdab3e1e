//! Finds the best isolation that this host allows, by trying each level.

use std::fs;
use std::path::Path;
use std::sync::Mutex;

use super::channel::{Setup, Step};
use super::{Intermediate, SetupError, Started, privileges};
use crate::network;
use common::{Error, Result};
use files::OrCannot;
use model::config::Settings;
use model::diagnosis::Subject;
use model::plan::Abilities;
use model::{Engine, Level};

/// How sandboxes are made on this host.
pub struct AvailableIsolation {
    pub level: Level,
    /// Whether the namespaces are made without a user namespace.
    pub(super) privileged: bool,
    /// Why the next better level cannot be had.
    pub obstacle: Option<Error>,
    /// Whether this was taken over from an earlier run, and not tried.
    pub is_assumed: bool,
    /// Whether the host refused an optional step of the set-up.
    has_gaps: bool,
    waiting: Mutex<Option<Intermediate>>,
}

/// What a run asks of the host's isolation.
pub struct Needs<'a> {
    pub settings: &'a Settings,
    /// The lowest level to accept.
    pub least: Level,
    pub engine: Engine,
    pub has_image: bool,
}

impl AvailableIsolation {
    /// Starts the next sandbox's first process, so that it loads while the plan is being made.
    pub fn get_ready(&self) {
        // The sandbox tries again, and reports why.
        if let Ok(mut waiting) = self.waiting.lock() {
            *waiting = Intermediate::start().ok();
        }
    }

    pub(super) fn take_waiting(&self) -> Option<Intermediate> {
        self.waiting.lock().ok()?.take()
    }

    /// Whether this is `full`, with every step of the set-up, by the way that is tried first.
    pub fn is_best_possible(&self) -> bool {
        self.level == Level::Full && self.privileged == privileges::can_mount() && !self.has_gaps
    }

    /// `full`, untried. The first real sandbox fails if the host refuses any part of it.
    pub fn assume_best_possible() -> Self {
        Self {
            level: Level::Full,
            privileged: privileges::can_mount(),
            obstacle: None,
            is_assumed: true,
            has_gaps: false,
            waiting: Mutex::default(),
        }
    }

    /// `scratch` is a folder for the probes.
    pub fn find(scratch: &Path, network: bool) -> Result<Self> {
        let root_folder = scratch.join("probe");
        fs::create_dir_all(&root_folder).cannot_at("create", &root_folder)?;
        let mut obstacle = None;
        let mut found = (Level::Guarded, false, 0);
        for level in [Level::Full, Level::SharedProc] {
            match best_way_to(level, &root_folder, network) {
                Ok((privileged, gaps)) => {
                    found = (level, privileged, gaps);
                    break;
                }
                Err(refusal) => obstacle = Some(refusal),
            }
        }
        let (level, privileged, gaps) = found;
        let (has_gaps, waiting) = (gaps > 0, Mutex::default());
        Ok(Self { level, privileged, obstacle, is_assumed: false, has_gaps, waiting })
    }

    pub fn abilities(&self) -> Abilities {
        let can_mount = self.level != Level::Guarded;
        Abilities {
            can_hide: can_mount,
            keeps_paths: can_mount,
            has_private_network: can_mount,
            has_private_processes: self.level == Level::Full,
        }
    }

    /// Why this host cannot give what a run `needs`. It is empty if it can.
    pub fn shortfalls(&self, needs: &Needs) -> Vec<(Subject, Error)> {
        let Needs { settings, least, engine, has_image } = *needs;
        let has_openings = !settings.openings.is_empty();
        let youki = if settings.limits.are_set() { "`[limits]`" } else { "the youki engine" };
        let features = [
            (engine == Engine::Youki, Subject::Limits, youki, Level::Full),
            (has_image, Subject::Image, "an image", Level::SharedProc),
            (has_openings, Subject::Isolation, network::LIST, Level::SharedProc),
        ];
        let mut shortfalls = Vec::new();
        if let Some(obstacle) = &self.obstacle {
            for (is_used, subject, what, needed) in features {
                if is_used && self.level > needed {
                    let message = format!(
                        "{what} needs `{needed}` isolation, which this host cannot give: {obstacle}"
                    );
                    shortfalls
                        .push((subject, Error::host(message).with_cure(obstacle.cure.clone())));
                }
            }
        }
        if let Err(error) = network::check_upstream(&settings.openings) {
            shortfalls.push((Subject::Isolation, error));
        }
        if let Some(obstacle) = &self.obstacle
            && self.level > least
        {
            let level = self.level;
            let other_cure =
                obstacle.cure.as_ref().map_or(String::new(), |cure| format!("{cure}; or "));
            let error =
                Error::host(format!("this host cannot give `{least}` isolation: {obstacle}"));
            let cure = format!(
                "{other_cure}accept less protection with `--isolation {level}`, or `isolation = \
                 \"{level}\"` in sealrun.toml"
            );
            shortfalls.push((Subject::Isolation, error.cure(cure)));
        }
        shortfalls
    }
}

/// Tries `level` with and without a user namespace. Returns whether the better way is the
/// privileged one, and how many optional steps the host refused on it.
fn best_way_to(level: Level, root_folder: &Path, network: bool) -> Result<(bool, usize)> {
    const NULL: &str = "/dev/null";
    let attempt = |privileged| {
        let setup = Setup {
            level,
            privileged,
            network,
            ports: Vec::new(),
            limits: Default::default(),
            youki: None,
            root_folder: root_folder.into(),
            steps: vec![
                ("/proc".into(), Step::Proc),
                ("/dev/pts".into(), Step::Terminals),
                (NULL.into(), Step::Bind { source: NULL.into(), writable: false, devices: true }),
            ],
            injected_files: Vec::new(),
            writable: Vec::new(),
        };
        let started = Started::new(setup, None).map_err(SetupError::into_error).inspect_err(|error| {
            tracing::debug!(%level, privileged, cause = ?error.message, "the host refuses this level");
        })?;
        let gaps = &started.degraded.unprotected;
        tracing::debug!(%level, privileged, ?gaps, "the host allows this level");
        Ok((privileged, started.degraded.unprotected.len()))
    };
    if !privileges::can_mount() {
        return attempt(false);
    }
    // With the host's /proc in sight a user namespace comes first: from inside one,
    // `/proc/PID/root` of the host's processes cannot be followed.
    let prefers_privileged = level == Level::Full;
    let first = attempt(prefers_privileged);
    if matches!(first, Ok((_, 0))) {
        return first;
    }
    match (first, attempt(!prefers_privileged)) {
        (Ok(first), Ok(second)) => Ok(if second.1 < first.1 { second } else { first }),
        (Ok(only), Err(_)) | (Err(_), Ok(only)) => Ok(only),
        // The privileged way asks less of the host, so its refusal is the one to mend.
        (Err(first), Err(second)) => Err(if prefers_privileged { first } else { second }),
    }
}

/// What a run at `level` is not protected from. `landlock` is the version in force.
pub fn unprotected(level: Level, landlock: Option<u32>) -> Vec<String> {
    const PROCESSES: &str = "the host's processes can be seen and signalled";
    let writes = match landlock {
        None => {
            "there is no Landlock, so your files, the checkout among them, can be changed by their \
             absolute paths"
        }
        Some(..=2) => {
            "your files can be truncated, and their modes and times changed, by their absolute \
             paths"
        }
        Some(_) => "your files' modes and times can be changed by their absolute paths",
    };
    let gaps = match level {
        Level::Full => vec![],
        Level::SharedProc => vec![PROCESSES],
        Level::Guarded => vec![
            writes,
            "all that you can read can be read, ignored files and credentials too",
            "the network is on, and /tmp is the host's",
            PROCESSES,
        ],
    };
    gaps.into_iter().map(String::from).collect()
}
