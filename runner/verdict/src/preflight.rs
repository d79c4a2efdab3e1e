//! Judges what was found before the first sandbox. Any problem here refuses the run.

use super::{Problem, Rules, Verdict, golden, locks};
use common::{Error, count, status};
use model::Code;
use model::diagnosis::{Diagnosis, Limitation, Subject};
use model::facts::{Git, Preflight};

const OR_RUN: &str = "or use `sealrun run` to test work in progress";

pub fn judge(rules: &Rules, facts: &Preflight, verdict: &mut Verdict) {
    let Preflight {
        overrides,
        git,
        commit,
        checkout,
        untracked_environment,
        golden_mismatches,
        ci_variable,
        missing_secrets,
        missing_shares,
        stray_startup_files,
        outside_code,
        inherited_files,
        lock_mismatches,
        unverified_links,
        unknown,
        // These only describe the run. Failing to find an image or a GPU is a `Failure`.
        image: _,
        tree: _,
        golden: _,
        gpu: _,
        injected: _,
        notices: _,
    } = facts;
    let Verdict { problems, notices, .. } = verdict;
    let policy = rules.policy;

    let names = overrides.join(", ");
    if !overrides.is_empty() && policy.refuses_overrides {
        let number = count(overrides.len(), "variable");
        let message = format!("{number} could change this run: {names}");
        let cure = "unset it or list it in `env.drop`; what the suite needs belongs in `env.set` \
                    in the committed sealrun.toml";
        problems.push(Problem::new(Code::Override, message).cure(cure));
    } else if !overrides.is_empty() {
        let cure = "`--env NAME` passes one in";
        notices.push(format!("dropped {names}, which could change the run; {cure}"));
    }
    let needs_commit = policy.refuses_uncommitted_changes;
    match git {
        Some(Git::NoRepository) if needs_commit => {
            let message = "this is not a git checkout, so there is no commit to verify";
            let cure = format!("run `git init` and commit, {OR_RUN}");
            problems.push(Problem::new(Code::Untracked, message).cure(cure));
        }
        Some(Git::Unknown(why)) if needs_commit => problems.push(Problem::from_unknown(why)),
        Some(Git::Unknown(why)) => {
            notices.push(format!("the commit and edits are not recorded: {}", why.reason));
        }
        Some(Git::NoRepository | Git::Audited) | None => {}
    }
    for problem in golden_mismatches.iter().map(golden::mismatch) {
        if policy.refuses_golden_mismatch {
            problems.push(problem);
        } else {
            notices.push(format!("{}; {}", problem.message, problem.cure.unwrap_or_default()));
        }
    }
    if needs_commit && matches!(git, Some(Git::Audited)) {
        if !checkout.untracked.is_empty() {
            problems.push(untracked(&checkout.untracked, untracked_environment.as_deref()));
        } else if commit.is_none() {
            let problem = Problem::new(Code::Untracked, "there is no commit to verify yet");
            problems.push(problem.cure(format!("commit, {OR_RUN}")));
        }
        judge_content(&checkout.edited, unverified_links, problems);
    }

    notices.extend(missing_shares.iter().map(|entry| missing_share(entry).message));
    if let Some(variable) = ci_variable
        && rules.is_live
        && !rules.allows_ci
    {
        let message = format!(
            "this profile uses real services and secrets, and {variable} says that this is CI"
        );
        let cure = "if that is meant, pass `--allow-ci`, or set `allow_ci = true` in the profile";
        problems.push(Problem::new(Code::LiveInCi, message).cure(cure));
    }
    for error in missing_secrets.iter().map(|name| missing_secret(name)) {
        if rules.is_live {
            problems.push(Problem::from_error(Code::MissingSecret, &error));
        } else {
            notices.push(error.message);
        }
    }
    problems.extend(stray_startup_code(rules, stray_startup_files));
    if policy.refuses_stray_startup_code && !outside_code.is_empty() {
        let message =
            "Python imports code from outside this checkout, which this sandbox cannot hide";
        let cure = "uninstall it, or name its folder in `host.share` in sealrun.toml";
        problems.push(Problem::new(Code::StrayStartupCode, message).paths(outside_code).cure(cure));
    }
    locks::judge(lock_mismatches, problems, notices);
    problems.extend(unknown.iter().map(Problem::from_unknown));
    if needs_commit && !inherited_files.is_empty() {
        let number = count(inherited_files.len(), "file");
        let message = format!("{number} above the checkout's copy could change this run");
        let cure = "point SEALRUN_HOME at a folder that has none above it, keeping the store with \
                    SEALRUN_STORE";
        problems.push(Problem::new(Code::Untracked, message).paths(inherited_files).cure(cure));
    }
}

/// Adds the verdict on `facts` to what `doctor` has found, so that it refuses what a run would.
pub fn diagnose(rules: &Rules, facts: &Preflight, diagnosis: &mut Diagnosis) {
    let mut verdict = Verdict::default();
    judge(rules, facts, &mut verdict);
    for Problem { code, message, paths, cure, .. } in verdict.problems {
        let subject = match code {
            Code::GoldenMismatch => Subject::Golden,
            Code::MissingSecret | Code::LiveInCi => Subject::Secrets,
            Code::Override | Code::LockMismatch | Code::StrayStartupCode => Subject::Environment,
            _ => Subject::Checkout,
        };
        let limitation =
            Limitation { subject, code: Some(code), message, paths, cure, blocks: true };
        diagnosis.add(limitation, status::REFUSED);
    }
    // A run goes ahead without these, and is then likely to fail.
    for entry in &facts.missing_shares {
        diagnosis.lacks(Subject::Checkout, &missing_share(entry), Some(status::REFUSED));
    }
    for warning in locks::warnings(&facts.lock_mismatches) {
        diagnosis.lacks(Subject::Environment, &warning, None);
    }
    if !rules.is_live {
        for name in &facts.missing_secrets {
            diagnosis.lacks(Subject::Secrets, &missing_secret(name), None);
        }
    }
}

fn missing_share(entry: &str) -> Error {
    Error::refused(format!("{entry}, in `host.share`, does not exist on this host"))
        .cure("put it there, or take it out of `host.share` in sealrun.toml")
}

fn missing_secret(name: &str) -> Error {
    Error::refused(format!("the secret {name} is not set")).cure(format!("export {name}"))
}

/// `environment` is a virtual environment that some of the `files` are in.
fn untracked(files: &[String], environment: Option<&str>) -> Problem {
    let cure = match environment {
        Some(folder) => {
            format!("add the environment {folder} to .gitignore, and commit or remove the rest")
        }
        None if files.len() == 1 => "commit or remove it".into(),
        None => "commit or remove them".into(),
    };
    let message = format!("{} could change this run", count(files.len(), "untracked file"));
    Problem::new(Code::Untracked, message).paths(files).cure(format!("{cure}, {OR_RUN}"))
}

/// Judges the committed files whose content is not, or may not be, what was committed.
fn judge_content(edited: &[String], links: &[String], problems: &mut Vec<Problem>) {
    if !edited.is_empty() {
        let number = count(edited.len(), "file");
        let message = format!("the work tree differs from the commit in {number}");
        problems.push(Problem::new(Code::Dirty, message).paths(edited).cure(format!(
            "commit or undo the edits, {OR_RUN}; where `git status` shows none, look for \
             assume-unchanged, a sparse checkout or a filter such as git-crypt"
        )));
    }
    if !links.is_empty() {
        let number = count(links.len(), "committed link");
        let message =
            format!("{number} into git's folder may lead to other content than was committed");
        let cure = "commit the content, or give it a key with a hash by `git annex migrate`; \
                    naming the link in `checkout.keep` accepts it, and records its hash";
        problems.push(Problem::new(Code::Dirty, message).paths(links).cure(cure));
    }
}

pub fn stray_startup_code(rules: &Rules, files: &[String]) -> Option<Problem> {
    if !rules.policy.refuses_stray_startup_code || files.is_empty() {
        return None;
    }
    let number = count(files.len(), "file");
    let message = format!("Python starts with {number} that no installed package put there");
    let cure =
        "remove it or reinstall its package, or name it in `python.allow_startup` in sealrun.toml";
    Some(Problem::new(Code::StrayStartupCode, message).paths(files).cure(cure))
}
