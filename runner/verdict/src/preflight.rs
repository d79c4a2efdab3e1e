//! Judges what was found before the first sandbox. Any problem here refuses the run.

use super::{Problem, Rules, Verdict, golden};
use common::{Error, count, status};
use model::diagnosis::{Diagnosis, Limitation, Subject};
use model::facts::{Git, LockMismatch, Preflight};
use model::{CheckoutState, Code};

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
        golden: _,
        gpu: _,
        injected: _,
        notices: _,
    } = facts;
    let (policy, Verdict { problems, notices, .. }) = (rules.policy, verdict);

    let names = overrides.join(", ");
    match overrides.len() {
        0 => {}
        number if policy.refuses_overrides => problems.push(override_variables(number, &names)),
        _ => notices.push(format!(
            "dropped {names}, which could change the run; `--env NAME` passes one in"
        )),
    }
    match (git, policy.refuses_uncommitted_changes) {
        (Some(Git::NoRepository), true) => problems.push(
            Problem::new(
                Code::Untracked,
                "this is not a git checkout, so there is no commit to verify",
            )
            .cure(format!("run `git init` and commit, {OR_RUN}")),
        ),
        (Some(Git::Unknown(unknown)), true) => problems.push(Problem::from_unknown(unknown)),
        (Some(Git::Unknown(unknown)), false) => {
            notices.push(format!("the commit and edits are not recorded: {}", unknown.reason))
        }
        (Some(Git::NoRepository), false) | (Some(Git::Audited) | None, _) => {}
    }
    for problem in golden_mismatches.iter().map(golden::mismatch) {
        if policy.refuses_golden_mismatch {
            problems.push(problem);
        } else {
            notices.push(format!("{}; {}", problem.message, problem.cure.unwrap_or_default()));
        }
    }
    if matches!(git, Some(Git::Audited)) && policy.refuses_uncommitted_changes {
        problems.extend(untracked(commit.is_some(), checkout, untracked_environment.as_deref()));
        problems.extend(dirty(checkout));
        problems.extend(linked_content(unverified_links));
    }

    notices.extend(missing_shares.iter().map(|entry| missing_share(entry).message));
    if rules.is_live && !rules.allows_ci {
        problems.extend(ci_variable.map(live_in_ci));
    }
    for name in missing_secrets {
        let error = missing_secret(name);
        if rules.is_live {
            problems.push(Problem::from_error(Code::MissingSecret, &error));
        } else {
            notices.push(error.message);
        }
    }
    if policy.refuses_stray_startup_code {
        problems.extend(stray_startup_code(stray_startup_files));
        problems.extend(visible_outside_code(outside_code));
    }
    judge_locks(lock_mismatches, problems, notices);
    problems.extend(unknown.iter().map(Problem::from_unknown));
    if policy.refuses_uncommitted_changes {
        problems.extend(inherited(inherited_files));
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

fn override_variables(number: usize, names: &str) -> Problem {
    let message = format!("{} could change this run: {names}", count(number, "variable"));
    Problem::new(Code::Override, message).cure(
        "unset it or list it in `env.drop`; what the suite needs belongs in `env.set` in the \
         committed sealrun.toml",
    )
}

fn untracked(
    has_commit: bool,
    checkout: &CheckoutState,
    environment: Option<&str>,
) -> Option<Problem> {
    let files = &checkout.untracked;
    if files.is_empty() {
        let problem = Problem::new(Code::Untracked, "there is no commit to verify yet");
        return (!has_commit).then(|| problem.cure(format!("commit, {OR_RUN}")));
    }
    let them = if files.len() == 1 { "it" } else { "them" };
    let cure = match environment {
        Some(environment) => format!(
            "add the environment {environment} to .gitignore, and commit or remove the rest, {OR_RUN}"
        ),
        None => format!("commit or remove {them}, {OR_RUN}"),
    };
    let message = format!("{} could change this run", count(files.len(), "untracked file"));
    Some(Problem::new(Code::Untracked, message).paths(files).cure(cure))
}

fn dirty(CheckoutState { edited, .. }: &CheckoutState) -> Option<Problem> {
    let message =
        format!("the work tree differs from the commit in {}", count(edited.len(), "file"));
    (!edited.is_empty()).then(|| {
        Problem::new(Code::Dirty, message).paths(edited).cure(format!(
            "commit or undo the edits, {OR_RUN}; where `git status` shows none, look for \
             assume-unchanged, a sparse checkout or a clean filter"
        ))
    })
}

fn linked_content(links: &[String]) -> Option<Problem> {
    let number = count(links.len(), "committed link");
    let message =
        format!("{number} into git's folder may lead to other content than was committed");
    (!links.is_empty()).then(|| {
        Problem::new(Code::Dirty, message).paths(links).cure(
            "commit the content, or give it a key with a hash by `git annex migrate`; naming the \
             link in `checkout.keep` accepts it, and records its hash",
        )
    })
}

pub fn judge_locks(found: &[LockMismatch], problems: &mut Vec<Problem>, notices: &mut Vec<String>) {
    for LockMismatch { lock, environment, packages, sync, is_binding } in found {
        let number = count(packages.len(), "package");
        let message = format!("{environment} differs from {lock} in {number}");
        if *is_binding {
            problems.push(Problem::new(Code::LockMismatch, message).paths(packages).cure(format!(
                "run `{sync}`; `python.lock` in sealrun.toml names another file, or is false for none"
            )));
        } else {
            notices.push(format!(
                "{message}, such as {}; it is not the project's .venv, so that counts only if \
                 `python.lock` names the file",
                packages.first().map_or("", String::as_str)
            ));
        }
    }
}

/// `variable` is the one which says that this is CI.
fn live_in_ci(variable: &str) -> Problem {
    let message =
        format!("this profile uses real services and secrets, and {variable} says that this is CI");
    Problem::new(Code::LiveInCi, message)
        .cure("if that is meant, pass `--allow-ci`, or set `allow_ci = true` in the profile")
}

pub fn stray_startup_code(files: &[String]) -> Option<Problem> {
    let number = count(files.len(), "file");
    let message = format!("Python starts with {number} that no installed package put there");
    (!files.is_empty()).then(|| {
        Problem::new(Code::StrayStartupCode, message).paths(files).cure(
            "remove it or reinstall its package, or name it in `python.allow_startup` in \
             sealrun.toml",
        )
    })
}

fn visible_outside_code(folders: &[String]) -> Option<Problem> {
    let message = "Python imports code from outside this checkout, which this sandbox cannot hide";
    (!folders.is_empty()).then(|| {
        Problem::new(Code::StrayStartupCode, message)
            .paths(folders)
            .cure("uninstall it, or name its folder in `host.share` in sealrun.toml")
    })
}

fn inherited(files: &[String]) -> Option<Problem> {
    let number = count(files.len(), "file");
    let message = format!("{number} above the checkout's copy could change this run");
    (!files.is_empty()).then(|| {
        Problem::new(Code::Untracked, message).paths(files).cure(
            "point SEALRUN_HOME at a folder that has none above it, keeping the store with \
             SEALRUN_STORE",
        )
    })
}
