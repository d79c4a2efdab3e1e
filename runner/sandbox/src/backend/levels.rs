//! Finds the best isolation that this host allows, by trying each level.

use std::fs;
use std::path::Path;
use std::sync::Mutex;

use super::channel::{Setup, Step};
use super::{Intermediate, SetupError, Started, privileges};
use crate::threads::lock;
use crate::{Needs, network};
use common::{Error, Result};
use files::OrCannot;
use model::diagnosis::Subject;
use model::network::{Network, Openings};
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
    /// How many optional steps of the set-up the host refused.
    gaps: usize,
    waiting: Mutex<Option<Intermediate>>,
}

impl AvailableIsolation {
    fn new(level: Level, privileged: bool, gaps: usize) -> Self {
        let waiting = Mutex::default();
        Self { level, privileged, obstacle: None, is_assumed: false, gaps, waiting }
    }

    /// Starts the next sandbox's first process, so that it loads while the plan is being made.
    pub fn get_ready(&self) {
        // If this fails, the sandbox tries again and reports why.
        *lock(&self.waiting) = Intermediate::start().ok();
    }

    pub(super) fn take_waiting(&self) -> Option<Intermediate> {
        lock(&self.waiting).take()
    }

    /// Whether this is `full`, with every step of the set-up, by the way that is tried first.
    pub(crate) fn is_best_possible(&self) -> bool {
        self.level == Level::Full && self.privileged == privileges::can_mount() && self.gaps == 0
    }

    /// `full`, untried. The first real sandbox fails if the host refuses any part of it.
    pub(crate) fn assume_best_possible() -> Option<Self> {
        Some(Self { is_assumed: true, ..Self::new(Level::Full, privileges::can_mount(), 0) })
    }

    /// `scratch` is a folder for the probes.
    pub(crate) fn find(scratch: &Path, network: bool) -> Result<Self> {
        let root_folder = scratch.join("probe");
        fs::create_dir_all(&root_folder).cannot_at("create", &root_folder)?;
        let mut obstacle = None;
        for level in [Level::Full, Level::SharedProc] {
            match best_way_to(level, &root_folder, network) {
                Ok(found) => return Ok(Self { obstacle, ..found }),
                Err(refusal) => obstacle = Some(refusal),
            }
        }
        Ok(Self { obstacle, ..Self::new(Level::Guarded, false, 0) })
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
        let level = self.level;
        let youki = if settings.limits.are_set() { "`[limits]`" } else { "the youki engine" };
        let of_setup = match (&settings.setup_command, &settings.setup_network) {
            (Some(_), Some(Network::Only(openings))) => openings,
            _ => &Openings::default(),
        };
        let features = [
            (engine == Engine::Youki, Subject::Limits, youki, Level::Full),
            (has_image, Subject::Image, "an image", Level::SharedProc),
            (!settings.openings.is_empty(), Subject::Isolation, network::LIST, Level::SharedProc),
            (!of_setup.is_empty(), Subject::Isolation, network::SETUP_LIST, Level::SharedProc),
        ];
        let mut shortfalls = Vec::new();
        for (is_used, subject, what, needed) in features {
            if is_used
                && level > needed
                && let Some(obstacle) = &self.obstacle
            {
                let error = Error::host(format!(
                    "{what} needs `{needed}` isolation, which this host cannot give: {obstacle}"
                ));
                shortfalls.push((subject, error.with_cure(obstacle.cure.clone())));
            }
        }
        if let Err(error) =
            network::check_upstream(&settings.openings).and(network::check_upstream(of_setup))
        {
            shortfalls.push((Subject::Isolation, error));
        }
        if let Some(obstacle) = &self.obstacle
            && level > least
        {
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

/// Tries `level` with and without a user namespace, and returns the way with fewer gaps.
fn best_way_to(level: Level, root_folder: &Path, network: bool) -> Result<AvailableIsolation> {
    let attempt = |privileged| {
        let setup = Setup {
            level,
            privileged,
            network,
            root_folder: root_folder.into(),
            steps: vec![
                ("/proc".into(), Step::Proc),
                ("/dev/pts".into(), Step::Terminals),
                ("/dev/null".into(), Step::bind("/dev/null".as_ref(), false, true)),
            ],
            ..Setup::default()
        };
        let started = Started::new(setup, None).map_err(SetupError::into_error);
        if let Err(Error { message: cause, .. }) = &started {
            tracing::debug!(%level, privileged, ?cause, "the host refuses this level");
        }
        let gaps = &started?.degraded.unprotected;
        tracing::debug!(%level, privileged, ?gaps, "the host allows this level");
        Ok(AvailableIsolation::new(level, privileged, gaps.len()))
    };
    if !privileges::can_mount() {
        return attempt(false);
    }
    // With the host's /proc in sight a user namespace comes first: from inside one,
    // `/proc/PID/root` of the host's processes cannot be followed.
    let prefers_privileged = level == Level::Full;
    let first = attempt(prefers_privileged);
    if first.as_ref().is_ok_and(|first| first.gaps == 0) {
        return first;
    }
    match (first, attempt(!prefers_privileged)) {
        (Ok(first), Ok(second)) => Ok(if second.gaps < first.gaps { second } else { first }),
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
