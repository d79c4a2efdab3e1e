//! `sealrun explain`: finds by experiment what a suite needs of all that the sandbox withholds.

mod examination;
mod needs;
mod outcomes;
mod sandboxes;
mod search;
#[cfg(test)]
mod tests;

pub use self::examination::{Examined, Subjects, examine};
use super::run::{Repetition, run_series};
use common::Result;
use model::Mode;
use model::facts::Attempts;
use session::{Invocation, Options, Request};
use tools::runners::RunnerOptions;

pub fn run(options: Options) -> Result<u8> {
    let invocation = Invocation::new(Request::new(Mode::Explain, options))?;
    session::carry_out(&invocation, |session| {
        if let Err(error) = session.require_open_sandbox() {
            return Attempts { failure: Some(error.into()), ..Attempts::default() };
        }
        report::say("sealrun: attempt 1: the whole suite, sealed");
        let options = RunnerOptions { keep_going: true, ..RunnerOptions::default() };
        let mut attempts = run_series(session, Repetition::Once, options).0;
        let first = attempts.series.first();
        let first = first.and_then(|it| it.unredacted.as_ref().or(it.run.as_ref()));
        if let Some(first) = first.filter(|run| run.interrupted_by.is_none()) {
            let result = examine(session, first, Subjects::EveryTest);
            attempts.interrupted_by = sandbox::interruption();
            match result {
                Ok(examined) => attempts.explanation = Some(examined.explanation),
                Err(_) if attempts.interrupted_by.is_some() => {}
                Err(error) => attempts.failure = Some(error.into()),
            }
        }
        attempts
    })
}
