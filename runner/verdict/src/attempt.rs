//! Judges attempts: each one's run, and the facts beside it that the record does not keep.

use super::{Problem, Rules, Verdict, golden, locks, preflight, run, series};
use common::{REDACTED, count};
use model::facts::AttemptFacts;
use model::{Code, Gpu};

/// Nothing that the sandbox withholds from a suite can cause these problems.
const NEED_NO_HINT: [Code; 7] = [
    Code::Interrupted,
    Code::CaptureDisturbed,
    Code::ModifiedPackage,
    Code::StaleBuild,
    Code::UnknownOrigin,
    Code::HollowTest,
    Code::Unsupported,
];

pub fn judge_series(rules: &Rules, gpu: &Gpu, attempts: &[AttemptFacts], verdict: &mut Verdict) {
    // Each problem is reported once, with the numbers of the runs that had it.
    let mut found: Vec<(Problem, Vec<String>)> = Vec::new();
    for (index, attempt) in attempts.iter().enumerate() {
        for problem in judge_one(rules, gpu, index, attempt, verdict) {
            let number = (index + 1).to_string();
            match found.iter_mut().find(|(known, _)| *known == problem) {
                Some((_, numbers)) => numbers.push(number),
                None => found.push((problem, vec![number])),
            }
        }
    }
    let runs: Vec<_> = attempts.iter().filter_map(|attempt| attempt.run.as_ref()).collect();
    for (problem, numbers) in found {
        verdict.problems.push(match &numbers[..] {
            all if all.len() == runs.len() => problem,
            [only] => problem.within(&format!("run {only}")),
            several => problem.within(&format!("runs {}", several.join(", "))),
        });
    }
    verdict.problems.extend(series::judge(rules.series, runs.iter().copied()));
    if let Some(problem) = series::changed_ids(rules, runs) {
        // Only `verify` reads the list, which tells whether such ids are meant.
        if rules.policy.requires_expectations {
            verdict.problems.push(problem);
        } else {
            verdict.notices.push(format!("{}, such as {}", problem.message, problem.tests[0]));
        }
    }
}

/// Returns the problems that belong to this run. Those of the whole command go into `verdict`.
fn judge_one(
    rules: &Rules,
    gpu: &Gpu,
    index: usize,
    attempt: &AttemptFacts,
    verdict: &mut Verdict,
) -> Vec<Problem> {
    let AttemptFacts {
        run,
        unredacted,
        lock_mismatches,
        golden_damage,
        golden_repairs,
        originals_used,
        stray_startup_files,
        unknown,
        not_kept,
        // An artifact that was rewritten is among the damaged ones too.
        golden_rewrites: _,
        // What this means for the run is in its `cuda_context`.
        gpu_probe: _,
        // These matter only to `gate`, for another commit.
        ties: _,
        // These only describe the run.
        isolation: _,
        variables: _,
        cuda_devices: _,
        environment: _,
        missed_the_network: _,
        is_scratch_needed: _,
        notices: _,
    } = attempt;
    verdict.problems.extend(not_kept.iter().map(Problem::from_unknown));
    verdict.notices.extend(run.iter().filter_map(|run| run::notice(rules, run)));

    let mut of_run = run.as_ref().map_or(Vec::new(), |run| run::judge(rules, gpu, run));
    // A list that was pinned from a redacted run can be held only against a redacted one.
    let names_real_ids = rules.unredacted.is_some_and(|terms| !terms.expect.mentions(REDACTED));
    if names_real_ids && let Some(run) = unredacted {
        let mut hidden = run::judge(&Rules { terms: rules.unredacted, ..*rules }, gpu, run);
        hidden.retain(|problem| of_run.iter().all(|known| known.code != problem.code));
        of_run.extend(hidden);
    }
    if of_run.iter().any(|problem| !NEED_NO_HINT.contains(&problem.code)) {
        verdict.worth_a_hint.push(index);
    }

    let mut problems: Vec<_> = golden_repairs.iter().map(golden::repair).chain(of_run).collect();
    problems.extend(unknown.iter().map(Problem::from_unknown));
    locks::judge(lock_mismatches, &mut problems, &mut verdict.notices);
    if !originals_used.is_empty() {
        let number = count(originals_used.len(), "file");
        let message =
            format!("the suite loaded {number} from the checkout itself, and not from its copy");
        let cure = "have the tests find the code from their own place, or install it editable in \
                    a virtual environment";
        problems.push(Problem::new(Code::OriginalUsed, message).paths(originals_used).cure(cure));
    }
    problems.extend(preflight::stray_startup_code(rules, stray_startup_files));
    problems.extend(golden_damage.iter().map(golden::damage));
    problems
}

/// Broken code is expected to misbehave, so only what it costs the user is a problem.
pub fn judge_patched(attempt: &AttemptFacts) -> impl Iterator<Item = Problem> {
    let repairs = attempt.golden_repairs.iter().map(golden::repair);
    repairs.chain(attempt.not_kept.iter().map(Problem::from_unknown))
}
