//! `sealrun gate`: whether this commit, or one with the same files, has been verified as its profile says.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::base::{BaseFlags, ChangeFromBase};
use super::named_evidence;
use checkout::{Audit, Thoroughness};
use common::{Error, Result, digest, status};
use evidence::RunFolder;
use evidence::carrying::{CommitContent, CommitLikeness};
use evidence::gate::WantedEvidence;
use evidence::signature::Signers;
use files::path;
use model::comparison::{BaseRules, BaseTests, Comparison, RuleSet};
use project::{Context, configuration};
use verdict::base::Findings;
use verdict::record::Record;

#[derive(clap::Args)]
pub struct GateFlags {
    /// The profile that the evidence must have been made with
    #[arg(long, value_name = "NAME", default_value = "cpu")]
    profile: String,
    /// Accept only evidence of this very commit, and not of another with the same files
    #[arg(long)]
    exact: bool,
    /// Accept nothing older than this, such as 30d
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    max_age: Option<Duration>,
    /// Accept only an archive that one of these keys has signed, in OpenSSH's allowed-signers format
    #[arg(long, value_name = "FILE")]
    signers: Option<PathBuf>,
    /// Evidence, or folders with several [default: this checkout's runs]
    #[arg(value_name = "DIR|FILE")]
    sources: Vec<PathBuf>,
}

pub fn run(flags: &GateFlags, base: Option<BaseFlags>, accepted: &[String]) -> Result<u8> {
    let GateFlags { profile, signers, sources, .. } = flags;
    let signers = signers.as_deref();
    let context = Context::here()?;
    let mut wanted = wanted(&context, flags)?;
    let change = base.map(|flags| ChangeFromBase::new(&context, profile, flags)).transpose()?;
    let comparison = change.as_ref().map(|change| change.compare_rules(&context)).transpose()?;
    if let Some(comparison) = &comparison {
        wanted.needs_old_tests = matches!(comparison.tests, BaseTests::NotRun);
        if wanted.needs_old_tests || verdict::base::needs_properties(&comparison.new) {
            wanted.base = Some(base_content(comparison));
        }
    }
    let signers = signers.map(|file| read_signers(&context, file, change.as_ref())).transpose()?;
    // Loosened rules are the first thing that a reviewer needs to hear of, evidence or not.
    if let Some(comparison) = &comparison {
        require_accepted(&verdict::base::find(comparison, None))?;
    }
    let runs = if sources.is_empty() { context.runs().finished() } else { Vec::new() };
    let named = named_evidence::several(sources).into_iter();
    let what =
        format!("commit {} under profile {}", digest::short(&wanted.head.commit), wanted.profile);
    let mut objections = String::new();
    for source in named.chain(runs.iter().map(RunFolder::evidence)) {
        let signer = signers.as_ref().map(|signers| signers.of(&source, wanted.now)).transpose();
        let checked =
            signer.and_then(|signer| Ok((signer, open_if_wanted(&source, &wanted, accepted)?)));
        let (signer, record) = match checked {
            Ok(checked) => checked,
            Err(error) => {
                objections.extend(error.message.lines().map(|line| format!("\n  {line}")));
                continue;
            }
        };
        if let Some(comparison) = &comparison {
            let mut findings = verdict::base::find(comparison, None);
            let recorded = if wanted.needs_base(&record) { &record.weakened[..] } else { &[] };
            findings.add_recorded(recorded, &comparison.accepted);
            require_accepted(&findings)?;
            for notice in &findings.notices {
                report::say(&format!("note: {notice}"));
            }
            for finding in &findings.all {
                report::say(&format!("accepted: {}", report::finding(finding)));
            }
        }
        let signed = signer.map_or(String::new(), |name| format!(", signed by {name}"));
        if comparison.is_none() {
            for finding in &record.weakened {
                report::say(&format!("accepted: {}", report::finding(finding)));
            }
        }
        report::say(&format!("{what} is verified by {}{signed}", source.display()));
        let tested = CommitContent::tested_by(&record);
        if let Some(likeness) = tested.likeness(&wanted.head)
            && likeness != CommitLikeness::SameCommit
        {
            let commit = digest::short(&tested.commit);
            report::say(&format!("that evidence is of commit {commit}, {}", likeness.clause()));
        }
        report::conclusion(&record);
        return Ok(status::DONE);
    }
    let base =
        wanted.base.map_or(String::new(), |it| format!(" --base {}", digest::short(&it.commit)));
    let sign =
        if signers.is_some() { ", and `sealrun evidence pack --sign KEY` signs it" } else { "" };
    Err(Error::refused(format!("nothing verifies {what}{objections}")).cure(format!(
        "`sealrun verify --profile {}{base}`, with no command or `--env`, makes such evidence{sign}",
        common::shell_word(&wanted.profile)
    )))
}

fn base_content(Comparison { commit, tree, old, new, .. }: &Comparison) -> CommitContent {
    let mut tree = tree.clone();
    // A pattern that is new may cover a file that held some of the base's rules.
    let omit = |rules: &RuleSet| rules.keys.get("checkout.omit").cloned();
    if !matches!(old, BaseRules::Read(old) if omit(old) == omit(new)) {
        tree.without_omitted = None;
    }
    CommitContent { commit: commit.clone(), tree: Some(tree) }
}

/// The record in `source`, or else why it will not do.
fn open_if_wanted(source: &Path, wanted: &WantedEvidence, accepted: &[String]) -> Result<Record> {
    let record = named_evidence::open(source)?.record.with_accepted(accepted);
    named_evidence::require_consistent(&record, source)?;
    match wanted.objection(&record) {
        Some(objection) => Err(Error::refused(format!("{}: {objection}", source.display()))),
        None => Ok(record),
    }
}

fn require_accepted(findings: &Findings) -> Result<()> {
    let Some(problem) = verdict::base::problem(&findings.all) else { return Ok(()) };
    let open = findings.all.iter().filter(|finding| !finding.accepted);
    let lines: String =
        open.map(|finding| format!("\n  {}", report::plain(&report::finding(finding)))).collect();
    Err(Error::refused(format!("{}: {}{lines}", problem.code, problem.message))
        .with_cure(problem.cure))
}

/// A change must not be able to name its own signers, so a committed file is read from the commit that
/// `--base` names. At the merge base, it could still have a signer who has since been removed.
fn read_signers(
    context: &Context,
    file: &Path,
    change: Option<&ChangeFromBase>,
) -> Result<Signers> {
    let at_base = change.map_or(Ok(None), |change| signers_at_base(context, file, change))?;
    let text = match at_base {
        Some(content) => common::text::without_bom(&String::from_utf8_lossy(&content)).to_owned(),
        None => files::read_text(file)?,
    };
    let cure = "each line has a name and then a public key, as ssh-keygen(1) describes under \
                ALLOWED SIGNERS";
    let (signers, skipped) =
        Signers::parse(&text).map_err(|cause| Error::in_file(file, cause).cure(cure))?;
    for number in skipped {
        report::warn(&format!(
            "line {number} of {} is not understood, and allows nobody",
            file.display()
        ));
    }
    Ok(signers)
}

/// None for a file that is not committed.
fn signers_at_base(
    context: &Context,
    file: &Path,
    change: &ChangeFromBase,
) -> Result<Option<Vec<u8>>> {
    let Some(repository) = &context.checkout.repository else { return Ok(None) };
    let places = [context.checkout.cwd.join(file), path::locate(file), path::resolve(file).real];
    let names = places.iter().filter_map(|place| context.checkout.relative(place));
    let names = names.filter(|name| name.iter().all(|part| part != ".."));
    let names: Vec<PathBuf> = names.map(|name| name.components().collect()).collect();
    for name in &names {
        if let Some(content) = repository.file_at(&change.files.target, name)? {
            return Ok(Some(content));
        }
    }
    for name in &names {
        if repository.file_at("HEAD", name)?.is_some() {
            let name = name.display();
            let message =
                format!("the base has no {name}, and a change cannot name its own signers");
            return Err(Error::refused(message).cure("merge that file by itself first"));
        }
    }
    Ok(None)
}

fn wanted(context: &Context, flags: &GateFlags) -> Result<WantedEvidence> {
    let profile = &flags.profile;
    let mut settings = configuration::load(context.config.as_deref(), profile)?;
    let tests_file =
        configuration::read_tests(&mut settings, context.config.as_deref(), &context.project)?;
    let audit =
        context.checkout.repository.as_ref().map(|git| Audit::of(git, Thoroughness::Content));
    let audit = audit.transpose()?.unwrap_or_default();
    let commit = audit.commit.clone().ok_or_else(|| {
        Error::refused("there is no commit here to find evidence for").cure("run it in a clone")
    })?;
    let artifacts = context.project().artifacts(&context.store()?)?;
    let manifests = artifacts.iter().map(|artifact| &artifact.manifest_file);
    // A release is built from the work tree, and the profile was read from it.
    let rules = context.config.iter().chain(&tests_file).chain(manifests);
    let rules = rules.map(|file| path::resolve(file).real);
    let mut uncommitted =
        rules.filter(|file| !audit.committed.contains(file)).chain(audit.edited.clone());
    if let Some(file) = uncommitted.next() {
        return Err(Error::refused(format!("{} is not as the commit has it", context.name(&file)))
            .cure("commit and verify it, or undo the edit"));
    }
    if settings.command.is_none() {
        let message = "the profile has no `command`, so nothing says what must have run";
        return Err(
            Error::refused(message).cure("set `command` in sealrun.toml, commit, and verify")
        );
    }
    let tree = audit.tree_id(&context.checkout.root, &context.omission(&settings.omit)?);
    Ok(WantedEvidence {
        head: CommitContent { commit, tree },
        is_exact: flags.exact,
        profile: profile.to_owned(),
        terms: settings.terms(context.name(&context.project), Vec::new()),
        isolation: settings.isolation,
        base: None,
        needs_old_tests: false,
        max_age: flags.max_age,
        now: SystemTime::now(),
    })
}
