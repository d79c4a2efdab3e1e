//! Takes a job through its stages, over as many connections as that needs.

use std::time::{Duration, Instant};

use super::connection::{ConnectionFault, HostConnection};
use super::fetching::Fetcher;
use super::following::Follower;
use super::installing;
use super::pending::{ArrivedResults, JobStage, PendingJob};
use super::sending::TreeToSend;
use crate::messages::{CopyState, FromHost, JobDescription, ToHost};
use crate::wire::RawText;
use common::{Error, Result, shell_word};
use project::Context;

/// Says for how long to try to connect again.
const RECONNECT: &str = "SEALRUN_RECONNECT_TIMEOUT";
const USUAL_PATIENCE: Duration = Duration::from_secs(5 * 60);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// A connection that lasted this long, or carried this much, has got somewhere.
const PROGRESS: (Duration, usize) = (Duration::from_secs(30), 1 << 20);
/// More copies of one checkout than this are a fault.
const MOST_COPIES: u32 = 100;

/// All that is needed to start a job.
pub struct JobToStart {
    pub tree: TreeToSend,
    pub description: JobDescription,
    pub variables: Vec<(RawText, RawText)>,
}

pub struct JobDriver<'a> {
    pub context: &'a Context,
    pub job: &'a mut PendingJob,
    /// None where the job has been started by an earlier command.
    pub to_start: Option<JobToStart>,
    pub leaves_files: bool,
}

fn patience() -> Result<Duration> {
    let Some(text) = std::env::var_os(RECONNECT) else { return Ok(USUAL_PATIENCE) };
    humantime::parse_duration(text.to_string_lossy().trim()).map_err(|cause| {
        Error::usage(format!("{RECONNECT} is not a time: {cause}")).cure("give one such as 90s")
    })
}

impl JobDriver<'_> {
    /// Also returns whether the host has been told that it may remove its copy.
    pub fn run(mut self) -> Result<(ArrivedResults, bool)> {
        let (patience, host) = (patience()?, self.job.note.host.clone());
        let mut follower = Follower::new()?;
        // The time of the first failure since the last progress. A sleeping laptop's clock stands still.
        let (mut failing_since, mut pause) = (None, Duration::ZERO);
        let mut has_connected = false;
        loop {
            let outcome = installing::connect(&host).and_then(|mut connection| {
                let connected = Instant::now();
                has_connected = true;
                let outcome = self.go_on(&mut connection, &mut follower);
                follower.keep_signals(false);
                if connected.elapsed() > PROGRESS.0 || connection.moved > PROGRESS.1 {
                    (failing_since, pause) = (None, Duration::ZERO);
                }
                outcome
            });
            match (outcome, &self.job.note.stage) {
                (Ok(results), _) => return Ok((results, true)),
                (Err(ConnectionFault::Failed(error)), JobStage::Home(results)) => {
                    report::warn(&error.message);
                    return Ok((results.clone(), false));
                }
                (Err(ConnectionFault::Failed(error)), _) => return Err(error),
                (Err(ConnectionFault::Disconnected), _) => {}
            }
            let is_first_failure = failing_since.is_none();
            let failing_for = failing_since.get_or_insert_with(Instant::now).elapsed();
            if !has_connected || failing_for + pause >= patience {
                return match &self.job.note.stage {
                    JobStage::Home(results) => Ok((results.clone(), false)),
                    _ => Err(self.unreachable()),
                };
            }
            if is_first_failure {
                report::say(&format!(
                    "sealrun: lost the connection to {host}, and is trying again"
                ));
                if matches!(self.job.note.stage, JobStage::Started) {
                    report::say(
                        "the job goes on there; if you stop waiting, `sealrun attach` returns to it",
                    );
                }
            }
            std::thread::sleep(pause);
            pause = (pause * 2).clamp(Duration::from_millis(50), LONGEST_PAUSE);
        }
    }

    fn unreachable(&self) -> Error {
        let (host, id) = (&self.job.note.host, self.job.id());
        let error = Error::host(format!("cannot reach {host}"));
        error.cure(match self.job.note.stage {
            JobStage::Sending => format!("check that `ssh {}` works, and try again", shell_word(host)),
            _ => format!(
                "the job and its results stay there, and `sealrun attach {id}` returns to them; if the \
                 host is gone for good, add `--forget`"
            ),
        })
    }

    /// Goes on from the stage that the job has reached.
    fn go_on(
        &mut self,
        connection: &mut HostConnection,
        follower: &mut Follower,
    ) -> Result<ArrivedResults, ConnectionFault> {
        self.open(connection, follower)?;
        let results = match self.job.note.stage.clone() {
            JobStage::Home(results) => results,
            _ => {
                follower.keep_signals(true);
                self.job.reach(JobStage::Started)?;
                follower.follow(connection, self.job)?;
                follower.keep_signals(false);
                if self.leaves_files {
                    self.job.note.leaves_files = true;
                    self.job.save()?;
                }
                let results = Fetcher { context: self.context, job: self.job }.fetch(connection)?;
                self.job.reach(JobStage::Home(results.clone()))?;
                results
            }
        };
        connection.tell(&ToHost::Release { keeps_files: self.job.note.leaves_files })?;
        Ok(results)
    }

    /// Finds the job on the host, or starts it there.
    fn open(
        &mut self,
        connection: &mut HostConnection,
        follower: &Follower,
    ) -> Result<(), ConnectionFault> {
        loop {
            let address = self.job.note.address.clone();
            let repositories = self.to_start.iter().flat_map(|it| it.tree.repository_folders());
            let request = ToHost::Open { address, repositories: repositories.collect() };
            let FromHost::Opened(state) = connection.ask(&request)? else {
                return Err(connection.unexpected());
            };
            match (state, &self.job.note.stage, &mut self.to_start) {
                (CopyState::HasThisJob, ..) | (_, JobStage::Home(_), _) => return Ok(()),
                (_, JobStage::Started, _) | (_, _, None) => return Err(self.vanished().into()),
                (CopyState::HasAnotherJob, ..) if self.job.note.address.copy < MOST_COPIES => {
                    self.job.note.address.copy += 1;
                }
                (CopyState::HasAnotherJob, ..) => return Err(connection.unexpected()),
                (
                    CopyState::Free(received),
                    _,
                    Some(JobToStart { tree, description, variables }),
                ) => {
                    tree.send(connection, &received, &self.job.folder)?;
                    follower.keep_signals(true);
                    self.job.reach(JobStage::Starting)?;
                    let (job, variables) = (description.clone(), variables.clone());
                    return connection.tell(&ToHost::Start { job, variables });
                }
            }
        }
    }

    fn vanished(&self) -> Error {
        let (host, id) = (&self.job.note.host, self.job.id());
        let why = match self.job.note.stage {
            JobStage::Started => "its files have been removed, or this is another machine now",
            _ => "it may never have started",
        };
        Error::host(format!("{host} does not have job {id}: {why}"))
            .cure(format!("`sealrun attach {id} --forget` gives it up"))
    }
}
