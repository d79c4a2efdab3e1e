//! Makes the attempts that a comparison needs beyond the change's own, and keeps what the verdict must
//! know of them.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use checkout::Variant;
use common::Error;
use model::Run;
use model::facts::{AttemptFacts, Failure};
use session::{Attempt, AttemptSpec, Session};
use tools::runners::{ExtraResults, RunnerOptions};

/// Why the comparison cannot go on.
pub enum Abandoned {
    Failure(Failure),
    /// It was interrupted, or an attempt's facts say what went wrong.
    Known,
}

impl From<Error> for Abandoned {
    fn from(error: Error) -> Self {
        Self::Failure(error.into())
    }
}

pub struct Finished {
    pub run: Run,
    /// None unless the runner reports to sealrun directly.
    pub extra_results: Option<ExtraResults>,
}

pub struct ExtraAttempts<'a> {
    pub session: &'a Session<'a>,
    /// The change's own run.
    pub of_change: &'a Run,
    folders_made: AtomicUsize,
    facts: Mutex<Vec<AttemptFacts>>,
}

impl<'a> ExtraAttempts<'a> {
    pub fn new(session: &'a Session, of_change: &'a Run) -> Self {
        sandbox::hold_interruptions();
        Self { session, of_change, folders_made: AtomicUsize::new(0), facts: Mutex::default() }
    }

    /// A new place in the run's scratch space.
    pub fn folder(&self) -> PathBuf {
        let number = self.folders_made.fetch_add(1, Ordering::Relaxed);
        self.session.invocation.folder.scratch().join(format!("base-{number}"))
    }

    /// For the whole suite. An old test may loop for ever on new code, also where the profile sets no
    /// limit.
    pub fn usual_timeout(&self) -> Duration {
        let invocation = self.session.invocation;
        let limit = invocation.request.options.timeout.or(invocation.settings.timeout);
        limit.unwrap_or(Duration::from_secs_f64(600.0 + 10.0 * self.of_change.seconds))
    }

    /// For a mutant, with tests that usually take these `seconds`.
    pub fn time_limit(&self, seconds: f64) -> Duration {
        let seconds = 15.0 + 3.0 * (self.of_change.overhead() + seconds);
        Duration::try_from_secs_f64(seconds).unwrap_or_else(|_| self.usual_timeout())
    }

    /// An attempt whose output is shown, and kept in this `folder` of the evidence.
    pub fn shown(
        &self,
        patch: &Variant,
        folder: &str,
        options: RunnerOptions,
    ) -> Result<Finished, Abandoned> {
        let evidence = self.session.invocation.folder.evidence().join(folder);
        self.make(|| {
            self.session.attempt(AttemptSpec {
                patch: Some(patch),
                timeout: Some(self.usual_timeout()),
                is_brief: false,
                ..AttemptSpec::brief(evidence, RunnerOptions { keep_going: true, ..options })
            })
        })
    }

    pub fn brief(&self, patch: &Variant, options: RunnerOptions) -> Result<Finished, Abandoned> {
        self.make(|| {
            self.session.attempt(AttemptSpec {
                patch: Some(patch),
                timeout: Some(self.usual_timeout()),
                ..AttemptSpec::brief(self.folder(), options)
            })
        })
    }

    /// A brief attempt in which mutants run, one test at a time. They must not reach a real service.
    pub fn offline(
        &self,
        patch: Option<&Variant>,
        timeout: Duration,
        options: RunnerOptions,
    ) -> Result<Finished, Abandoned> {
        let options = RunnerOptions { in_order: true, keep_going: true, ..options };
        self.make(|| {
            self.session.attempt_offline(AttemptSpec {
                patch,
                timeout: Some(timeout),
                ..AttemptSpec::brief(self.folder(), options)
            })
        })
    }

    fn make(&self, attempt: impl FnOnce() -> Attempt) -> Result<Finished, Abandoned> {
        if sandbox::interruption().is_some() {
            return Err(Abandoned::Known);
        }
        let mut attempt = attempt();
        let is_usable = attempt.allows_another();
        let run = attempt.facts.run.take();
        self.facts.lock().unwrap_or_else(PoisonError::into_inner).push(attempt.facts);
        match (run, attempt.failure) {
            // Ctrl-C also reaches a sandbox that is being set up, and that is no fault of the host.
            _ if sandbox::interruption().is_some() => Err(Abandoned::Known),
            (_, Some(failure)) => Err(Abandoned::Failure(failure)),
            (Some(run), None) if is_usable => {
                Ok(Finished { run, extra_results: attempt.extra_results })
            }
            _ => Err(Abandoned::Known),
        }
    }

    pub fn into_facts(self) -> Vec<AttemptFacts> {
        self.facts.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}
