//! `sealrun evidence push`.

use std::path::PathBuf;

use super::named_evidence;
use common::{Error, Result, digest, status};
use evidence::carrying::{CommitContent, CommitLikeness};
use evidence::{Evidence, gate, signature};
use files::OrCannot;
use golden::{EvidenceKey, Remote, RemoteAccess};
use model::config::Settings;
use model::policy::{Policy, Success};
use model::ties::TreeId;
use project::{Context, configuration};
use verdict::record::Record;

#[derive(clap::Args)]
pub struct PushFlags {
    /// A folder, an archive or a run's id [default: the latest run that verified this commit]
    #[arg(value_name = "DIR|FILE")]
    source: Option<PathBuf>,
    /// Take the latest such run with this profile
    #[arg(long, value_name = "NAME", conflicts_with = "source")]
    profile: Option<String>,
    /// Sign it with this SSH key [default: keep the signature that lies beside an archive]
    #[arg(long, value_name = "KEY")]
    sign: Option<PathBuf>,
    /// A folder, or s3://BUCKET/PREFIX [default: `golden.remote` in sealrun.toml]
    #[arg(long, value_name = "URL")]
    remote: Option<String>,
}

/// A remote that has not been opened yet.
pub struct RemotePlace {
    pub address: String,
    /// The folder from which a relative address starts.
    pub base: PathBuf,
}

impl RemotePlace {
    /// The one that `--remote` has `named`, or else the profile's.
    pub fn find(context: &Context, named: Option<&str>, profile: &str) -> Result<Option<Self>> {
        if let Some(address) = named {
            return Ok(Some(Self { address: address.into(), base: context.checkout.cwd.clone() }));
        }
        let address = settings(context, profile)?.remote;
        Ok(address.map(|address| Self { address, base: context.project.clone() }))
    }

    pub fn open(&self, access: RemoteAccess) -> Result<Remote> {
        Remote::open(&self.address, &self.base, access, report::warn)
    }
}

/// Evidence may be of a profile that this commit does not have.
fn settings(context: &Context, profile: &str) -> Result<Settings> {
    let file = context.config.as_deref();
    configuration::load(
        file,
        if configuration::has_profile(file, profile) { profile } else { "cpu" },
    )
}

pub fn run(flags: &PushFlags) -> Result<u8> {
    let context = Context::here()?;
    // The lock keeps a run from being pruned while it is read.
    let runs = if flags.source.is_none() { context.runs().finished() } else { Vec::new() };
    let evidence = match &flags.source {
        Some(source) => named_evidence::open(source)?,
        None => latest(&context, &runs, flags.profile.as_deref())?,
    };
    let record = &evidence.record;
    let place = RemotePlace::find(&context, flags.remote.as_deref(), &record.profile)?;
    let place = place.ok_or_else(|| {
        Error::usage("this project has no remote")
            .cure("set `remote` under `[golden]` in sealrun.toml, or give `--remote`")
    })?;
    let refusal = |why: &str| {
        Error::refused(format!("no gate could accept {}: {why}", evidence.source.display()))
            .cure("push the evidence of a complete `sealrun verify`, with no command or `--env`")
    };
    if let Some(objection) = objection(record) {
        return Err(refusal(&objection));
    }
    let terms =
        record.terms.as_ref().ok_or_else(|| refusal("it does not say what its profile was"))?;
    let tree = tree_of(&context, record)?;

    let scratch = named_evidence::scratch();
    let folder = files::temporary_folder_in(&scratch).cannot_at("write in", &scratch)?;
    let archive = folder.path().join("evidence.tar");
    evidence.pack(&archive)?;
    let signature = match &flags.sign {
        Some(key) => Some(files::read_text(&signature::sign(&archive, key)?)?),
        None => signature::text_beside(&evidence.source),
    };
    let signed = if signature.is_some() { "signed" } else { "unsigned" };
    let remote = place.open(RemoteAccess::Write)?;
    let (project, profile) = (&terms.project, &record.profile);
    let key = EvidenceKey { project, profile, tree: tree.shared_part() };
    let number = remote.push_archive(&key, &archive, signature)?;

    let tested = CommitContent::tested_by(record);
    report::say(&format!(
        "pushed the {signed} evidence of commit {} under profile {profile} ({})",
        digest::short(&tested.commit),
        report::verdict(record)
    ));
    report::say(&format!("it is push {number} for this tree in {}", remote.address));
    if let Some(obstacle) = CommitLikeness::SameTree.obstacle(record) {
        report::warn(&format!("it stands for no other commit, as after a squash: {obstacle}"));
    }
    Ok(status::DONE)
}

/// A reviewer can still accept findings, so they are no objection.
fn objection(record: &Record) -> Option<String> {
    let ids = Vec::from_iter(record.weakened.iter().map(|finding| finding.id.clone()));
    gate::general_objection(&record.clone().with_accepted(&ids))
}

/// An earlier release did not record the tree, and had no `checkout.omit`.
fn tree_of(context: &Context, record: &Record) -> Result<TreeId> {
    let from_clone = || {
        let whole = context.checkout.repository.as_ref()?.tree_id(record.commit.as_ref()?).ok()?;
        Some(TreeId { whole, without_omitted: None })
    };
    record.tree_id().or_else(from_clone).ok_or_else(|| {
        Error::refused("this evidence does not name its tree, and this clone lacks its commit")
            .cure("push it from a clone that has that commit")
    })
}

/// HEAD, with the files that `profile` omits.
fn head(context: &Context, profile: &str) -> Result<Option<CommitContent>> {
    let Some(repository) = &context.checkout.repository else { return Ok(None) };
    let Some(commit) = repository.head()? else { return Ok(None) };
    let omission = context.omission(&settings(context, profile)?.omit)?;
    let without_omitted = omission.digest(&repository.tree(&commit)?);
    let tree = Some(TreeId { whole: repository.tree_id(&commit)?, without_omitted });
    Ok(Some(CommitContent { commit, tree }))
}

/// The latest of `runs` that a gate could accept for this commit. An older run of other files must not
/// be pushed in place of one that has just failed.
fn latest(
    context: &Context,
    runs: &[evidence::RunFolder],
    profile: Option<&str>,
) -> Result<Evidence> {
    let project = context.name(&context.project);
    let mut passed_over = Vec::new();
    for run in runs {
        let evidence = match named_evidence::open(&run.evidence()) {
            Ok(evidence) => evidence,
            Err(error) => {
                passed_over.push(format!("run {}: {error}", run.id()));
                continue;
            }
        };
        let record = &evidence.record;
        if Policy::of(record.mode).success != Success::Complete
            || record.terms.as_ref().is_none_or(|terms| terms.project != project)
            || profile.is_some_and(|profile| profile != record.profile)
        {
            continue;
        }
        let tested = CommitContent::tested_by(record);
        let likeness = head(context, &record.profile)?.and_then(|head| tested.likeness(&head));
        let why = match likeness {
            Some(likeness) => objection(record).or_else(|| likeness.obstacle(record)),
            None => Some(format!("it is of commit {}", digest::short(&tested.commit))),
        };
        let Some(why) = why else {
            for line in passed_over {
                report::warn(&format!("passed over the later {line}"));
            }
            return Ok(evidence);
        };
        passed_over.push(format!("run {}: {why}", run.id()));
    }
    let lines: String = passed_over.iter().map(|line| format!("\n  {line}")).collect();
    Err(Error::refused(format!("no run of this checkout verifies this commit{lines}"))
        .cure("run `sealrun verify` first, or name the evidence to push"))
}
