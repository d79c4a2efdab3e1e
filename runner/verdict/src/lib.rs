//! Decides what `complete` means: a pure function from rules and facts to problems.
//!
//! No other crate can make a [`Problem`]. Each struct of facts is taken apart here with no `..`,
//! so a new fact does not compile until this crate has said what follows from it.

mod attempt;
pub mod base;
mod expectations;
mod golden;
pub mod gpu;
mod hollow;
pub mod judgement;
mod locks;
pub mod mutant;
mod origins;
mod preflight;
mod problem;
pub mod proof;
pub mod record;
pub mod recorded;
pub mod redact;
mod run;
mod searches;
mod series;
pub mod setup;
mod shards;
mod status;
#[cfg(test)]
mod tests;

pub use self::preflight::diagnose;
pub use self::problem::Problem;
pub use self::status::exit_status;
use common::{Kind, count};
use model::comparison::Finding;
use model::facts::{AttemptFacts, Attempts, CheckoutChanges, Facts, Failure, Preflight, Stage};
use model::policy::{Policy, Success};
use model::{Code, Gpu, Hollow, Limits, RunnerWording, Series, Terms};

/// What a run is held to.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub policy: Policy,
    /// None in the record of a release that did not keep them.
    pub terms: Option<&'a Terms>,
    /// The same before redaction, which may make two different ids look alike.
    pub unredacted: Option<&'a Terms>,
    pub series: Series,
    /// Whether the run is only a part of the suite.
    pub is_shard: bool,
    /// Whether a loaded libcuda is enough under a real GPU. That is so only for the verdict that a
    /// release reached before sealrun looked for a context, and `gate` does not go by that verdict.
    pub predates_gpu_use: bool,
    pub limits: Limits,
    /// Whether the profile uses real services.
    pub is_live: bool,
    pub allows_ci: bool,
    pub runner: &'static RunnerWording,
}

#[derive(Default)]
pub struct Verdict {
    pub problems: Vec<Problem>,
    /// What a stricter policy would have made a problem of.
    pub notices: Vec<String>,
    /// The attempts, by their index, whose problems may come from something that the sandbox
    /// withheld.
    pub worth_a_hint: Vec<usize>,
    pub weakened: Vec<Finding>,
    pub hollow: Vec<Hollow>,
    pub is_complete: bool,
}

pub fn judge(rules: &Rules, facts: &Facts) -> Verdict {
    let Facts { preflight, setup, attempts, checkout_changes } = facts;
    let Attempts {
        series,
        patched,
        proofs,
        mutants,
        bisection,
        explanation,
        unsupported,
        interrupted_by,
        notices,
        comparison,
        failure,
    } = attempts;
    let mut verdict = Verdict::default();
    if let Some(comparison) = comparison {
        let findings = base::find(comparison, attempts.runs().next());
        verdict.problems.extend(base::problem(&findings.all));
        verdict.weakened = findings.all;
        verdict.notices = findings.notices;
    }
    preflight::judge(rules, preflight, &mut verdict);
    if let Some(setup) = setup {
        setup::judge(rules, setup, &mut verdict);
    }
    attempt::judge_series(rules, &preflight.gpu, series, &mut verdict);

    let problems = &mut verdict.problems;
    problems.extend(patched.iter().flat_map(attempt::judge_patched));
    proof::add_problems(proofs, problems);
    if let Some(mutants) = mutants {
        problems.extend(searches::mutants(rules.runner, mutants));
    }
    problems.extend(bisection.as_ref().and_then(searches::bisection));
    problems.extend(explanation.as_ref().and_then(searches::explanation));
    if let Some(what) = unsupported {
        // Another runner's report would not have helped.
        problems.retain(|problem| problem.code != Code::NoReport);
        problems.push(hollow::unsupported(rules, what));
    }
    problems.extend(interrupted_by.map(searches::interruption));
    verdict.notices.extend_from_slice(notices);
    verdict.hollow = hollow::find(rules, attempts.runs());
    if let Some(changes) = checkout_changes {
        judge_checkout_changes(rules, changes, &mut verdict);
    }
    verdict.problems.extend(failure.iter().map(judge_failure));
    // Whatever kept the base from running is a problem already. This is in case it is not, since a
    // finding alone can be accepted later.
    if let Some(missing) = comparison.as_ref().and_then(base::missing)
        && verdict.problems.iter().all(|problem| problem.code == Code::Weakened)
    {
        verdict.problems.push(Problem::new(Code::CollectionError, missing));
    }
    verdict.is_complete = is_complete(rules, &verdict.problems, attempts.runs().count());
    verdict
}

/// Whether no sandbox may start.
pub fn refuses(rules: &Rules, facts: &Preflight) -> bool {
    let mut verdict = Verdict::default();
    preflight::judge(rules, facts, &mut verdict);
    !verdict.problems.is_empty()
}

/// Whether patches can be judged against these runs. A damaged artifact does not stand in the way,
/// because each patch starts on fresh files.
pub fn is_good_baseline(rules: &Rules, gpu: &Gpu, series: &[AttemptFacts]) -> bool {
    let mut verdict = Verdict::default();
    attempt::judge_series(rules, gpu, series, &mut verdict);
    verdict.problems.iter().all(|problem| problem.code == Code::GoldenDamaged)
}

fn is_complete(rules: &Rules, problems: &[Problem], runs: usize) -> bool {
    rules.policy.success == Success::Complete && problems.is_empty() && runs > 0
}

fn judge_failure(Failure { stage, error }: &Failure) -> Problem {
    let code = match (stage, error.kind) {
        (Stage::FindingImage, Kind::Usage | Kind::Refused) => Code::Image,
        (Stage::SupplyingGolden, Kind::Refused) => Code::GoldenMismatch,
        (Stage::FindingGpu, _) => Code::Gpu,
        (Stage::FindingImage | Stage::SupplyingGolden, _) => Code::CollectionError,
        (Stage::StartingSandbox | Stage::Other, _) => Code::CollectionError,
    };
    Problem::from_error(code, error)
}

fn judge_checkout_changes(rules: &Rules, changes: &CheckoutChanges, verdict: &mut Verdict) {
    let CheckoutChanges { paths, has_head_moved } = changes;
    let is_refused = rules.policy.refuses_uncommitted_changes;
    match has_head_moved {
        Err(unknown) if is_refused => verdict.problems.push(Problem::from_unknown(unknown)),
        Err(unknown) => verdict.notices.push(unknown.reason.clone()),
        Ok(_) => {}
    }
    if paths.is_empty() && *has_head_moved != Ok(true) {
        return;
    }
    if !is_refused {
        let some = &paths[..paths.len().min(5)];
        let more = if paths.len() > some.len() { " and more" } else { "" };
        let what = if some.is_empty() { "HEAD".to_owned() } else { some.join(", ") };
        return verdict.notices.push(format!(
            "the checkout itself changed during the run, by you or by the suite: {what}{more}"
        ));
    }
    let message = match paths.len() {
        0 => "HEAD moved during the run".to_owned(),
        number => format!(
            "{} changed during the run, so what it tested is not the commit",
            count(number, "path")
        ),
    };
    let problem = Problem::new(Code::CheckoutChanged, message).paths(paths);
    verdict.problems.push(problem.cure("run it again, and leave the checkout alone meanwhile"));
}
