//! Makes sure that the sandbox is not why a test skips or fails, before its run is pinned.

use std::collections::BTreeMap;

use crate::commands::explain::{self, Examined, Subjects};
use crate::commands::{named_evidence, run};
use common::{Error, Kind, Result};
use files::path;
use model::config::FILE_NAME;
use model::explanation::{Explanation, Need};
use model::{Mode, Run, Terms, TestId};
use project::{Context, TOOLS, configuration, grants};
use session::{Options, Request};
use verdict::record::Record;

/// How often the suite is run again. One round is the rule, since a search finds all that its tests need.
const MOST_ROUNDS: usize = 4;

/// The run to pin, and why its tests skip.
pub struct Settled {
    pub record: Record,
    pub causes: BTreeMap<TestId, Vec<String>>,
}

/// A run whose list will hold under `verify`, because it sees the same files.
pub fn request(profile: &str) -> Request {
    let request =
        Request::new(Mode::Run, Options { profile: profile.into(), ..Options::default() });
    Request { policy: request.policy.as_verify_shows(), ..request }
}

/// Writes the grants that the skips and failures of `record` need, and runs the suite again with them.
pub fn settle(context: &Context, mut record: Record) -> Result<Settled> {
    for round in 1..=MOST_ROUNDS {
        let Some(examined) = examine(context, &record)? else {
            return Ok(Settled { record, causes: BTreeMap::new() });
        };
        let explanation = &examined.explanation;
        report::explanation::say(explanation);
        if let Some(gap) = &explanation.gap {
            report::warn(&format!("a test may skip only because of the sandbox: {gap}"));
        }
        if !explanation.settings.is_empty() {
            grants::write(&context.project.join(FILE_NAME), &record.profile, &explanation.needs)?;
            report::say("granted that in sealrun.toml:");
            for line in explanation.settings.lines().filter(|line| !line.is_empty()) {
                report::say(&format!("  {line}"));
            }
        } else if !examined.has_stale_skip || round > 1 {
            return Ok(Settled { causes: causes(&record.runs[0], explanation), record });
        }
        if let Some(departure) = departures(&record).first() {
            return Err(Error::refused(format!(
                "run {} was made with {departure}, and its tests would now end otherwise",
                record.id
            ))
            .cure("make that run again, and then run `sealrun pin`"));
        }
        report::say("sealrun: the suite runs again, since its tests would now end otherwise");
        run::run(request(&record.profile), run::Repetition::Once, None)?;
        record = named_evidence::open_or_latest(None)?.record;
        if let Some(run) = record.runs.first().filter(|run| examined.has_foreseen(run)) {
            return Ok(Settled { causes: causes(run, explanation), record });
        }
    }
    Err(Error::refused(format!("the suite still needs more after {MOST_ROUNDS} rounds of grants"))
        .cure("look at what sealrun.toml now has, and run `sealrun pin` again"))
}

fn departures(record: &Record) -> &[String] {
    record.terms.as_ref().map_or(&[], |terms| &terms.departures)
}

/// What starts the suite as `record` says it was started.
pub fn options_of(record: &Record) -> Options {
    let mut options = Options { profile: record.profile.clone(), ..Options::default() };
    options.image = record.image.as_ref().map(|image| image.name.clone());
    if departures(record).iter().any(|departure| departure == Terms::OTHER_COMMAND) {
        options.command = record.command.iter().map(Into::into).collect();
    }
    options
}

/// None if there is nothing to examine, or no way to do that.
fn examine(context: &Context, record: &Record) -> Result<Option<Examined>> {
    let Some(run) = record.runs.first() else { return Ok(None) };
    let config = context.project.join(FILE_NAME);
    let config = if files::is_absent(&config) { None } else { Some(config) };
    let settings = configuration::load(config.as_deref(), &record.profile)?;
    let subjects = Subjects::skips_and_failures(run, &settings.expect);
    // A test may be missing without a word, if it is made from a file that the run did not see.
    let may_lack_tests =
        record.checkout.hidden.iter().any(|file| !TOOLS.is_named_cache(file.as_ref()));
    if subjects.are_none() && !may_lack_tests
        || run.interrupted_by.is_some()
        || record.shard.is_some()
    {
        return Ok(None);
    }
    let has_trouble = !subjects.are_none();
    let cannot = |why: &str| {
        let what = if has_trouble { "makes a test skip or fail" } else { "hides a test" };
        report::warn(&format!("cannot tell whether the sandbox {what}: {why}"));
        Ok(None)
    };
    if record.checkout.root != path::text(&context.checkout.root) {
        return cannot("that run was made in another checkout; `sealrun explain` there can tell");
    }
    report::say("sealrun: finding out whether the sandbox has changed an outcome");
    let examine = |session: &session::Session| {
        session.require_open_sandbox()?;
        explain::examine(session, run, subjects)
    };
    match session::without_evidence(Request::new(Mode::Explain, options_of(record)), examine) {
        // Such a host could pin nothing at all if this stopped it.
        Err(error) if error.kind == Kind::Host => cannot(&error.message),
        result => result.map(Some),
    }
}

/// For each skip of `run`, the ends of the sentences that say why it occurs.
fn causes(run: &Run, explanation: &Explanation) -> BTreeMap<TestId, Vec<String>> {
    let mut by_unit: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    let withheld = explanation.needs.iter().filter(|need| need.withheld.is_some());
    for need @ Need { is_proven, tests, .. } in withheld {
        let verb =
            if *is_proven { "skips for want of" } else { "skips, and it or its file looks for" };
        let cause = format!("{verb} {}, which is withheld", report::explanation::thing(need));
        for unit in tests {
            by_unit.entry(unit).or_default().push(cause.clone());
        }
    }
    let skips = run.tests.iter().filter(|test| test.outcome.is_skip());
    skips
        .filter_map(|test| Some((test.id.clone(), by_unit.get(test.id.function())?.clone())))
        .collect()
}
