//! `sealrun gate`: whether this commit, or one with the same files, has been verified as its profile says.

mod pushed;
mod signers;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::base::{BaseFlags, ChangeFromBase};
use super::named_evidence;
use checkout::{Audit, Thoroughness};
use common::{Error, Result, digest, status};
use evidence::carrying::{CommitContent, CommitLikeness};
use evidence::gate::WantedEvidence;
use evidence::signature::Signers;
use evidence::{Evidence, OutFolder, RunFolder};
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
    /// Where to look for pushed evidence [default: `golden.remote` in sealrun.toml]
    #[arg(long, value_name = "URL", conflicts_with = "sources")]
    remote: Option<String>,
    /// Copy the evidence that is accepted to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Evidence, or folders with several [default: this checkout's runs, and then the remote]
    #[arg(value_name = "DIR|FILE")]
    sources: Vec<PathBuf>,
}

/// All that evidence is held against.
struct Gate<'a> {
    context: Context,
    flags: &'a GateFlags,
    wanted: WantedEvidence,
    change: Option<ChangeFromBase>,
    comparison: Option<Comparison>,
    signers: Option<Signers>,
    accepted_ids: &'a [String],
}

struct AcceptedEvidence {
    evidence: Evidence,
    /// With the findings accepted that `--accept` names.
    record: Record,
    name: String,
    signer: Option<String>,
    /// Present under `--base`.
    findings: Option<Findings>,
}

/// Why the evidence that has been tried will not do.
#[derive(Default)]
struct Objections {
    lines: String,
    /// The refusal of evidence that lacks only a reviewer's acceptance.
    open_findings: Option<Error>,
    has_asked_remote: bool,
}

impl Objections {
    fn add(&mut self, text: &str) {
        self.lines.extend(text.lines().map(|line| format!("\n  {line}")));
    }
}

pub fn run(flags: &GateFlags, base: Option<BaseFlags>, accepted_ids: &[String]) -> Result<u8> {
    let gate = Gate::new(flags, base, accepted_ids)?;
    let sources = &flags.sources;
    let runs = if sources.is_empty() { gate.context.runs().finished() } else { Vec::new() };
    let mut objections = Objections::default();
    let named = named_evidence::several(sources).into_iter();
    let mut accepted = named.chain(runs.iter().map(RunFolder::evidence)).find_map(|source| {
        gate.try_source(&source, &source.display().to_string(), &mut objections)
    });
    if accepted.is_none() && sources.is_empty() {
        accepted = gate.search_remote(&mut objections).map_err(|error| {
            let (what, lines) = (gate.subject(), &objections.lines);
            let message = format!("cannot tell whether the remote verifies {what}: {error}{lines}");
            error.reworded(message)
        })?;
    }
    let Some(accepted) = accepted else { return Err(gate.refusal(objections)) };
    if let Some(folder) = &flags.out {
        // Claiming the folder empties it.
        let (out, own) = (path::resolve(folder).real, &accepted.evidence.folder);
        if out.starts_with(own) || own.starts_with(&out) {
            return Err(Error::usage("`--out` overlaps the evidence").cure("name another folder"));
        }
        accepted.evidence.copy_to(&OutFolder::claim(folder)?.path)?;
    }
    gate.announce(&accepted);
    Ok(status::DONE)
}

impl<'a> Gate<'a> {
    fn new(
        flags: &'a GateFlags,
        base: Option<BaseFlags>,
        accepted_ids: &'a [String],
    ) -> Result<Self> {
        let context = Context::here()?;
        let mut wanted = wanted(&context, flags)?;
        let change =
            base.map(|base| ChangeFromBase::new(&context, &flags.profile, base)).transpose()?;
        let comparison =
            change.as_ref().map(|change| change.compare_rules(&context)).transpose()?;
        if let Some(comparison) = &comparison {
            wanted.needs_old_tests = matches!(comparison.tests, BaseTests::NotRun);
            if wanted.needs_old_tests || verdict::base::needs_properties(&comparison.new) {
                wanted.base = Some(base_content(comparison));
            }
        }
        let read = |file| signers::read(&context, file, change.as_ref());
        let signers = flags.signers.as_deref().map(read).transpose()?;
        // Loosened rules are the first thing that a reviewer needs to hear of, evidence or not.
        if let Some(comparison) = &comparison {
            require_accepted(&verdict::base::find(comparison, None))?;
        }
        Ok(Self { context, flags, wanted, change, comparison, signers, accepted_ids })
    }

    fn subject(&self) -> String {
        let WantedEvidence { head, profile, .. } = &self.wanted;
        format!("commit {} under profile {profile}", digest::short(&head.commit))
    }

    /// The evidence in `source`, which messages call `name`, unless there is an objection to it.
    fn try_source(
        &self,
        source: &Path,
        name: &str,
        objections: &mut Objections,
    ) -> Option<AcceptedEvidence> {
        let accepted = match self.open_if_wanted(source, name) {
            Ok(accepted) => accepted,
            Err(error) => {
                // Evidence from a remote lies in a temporary file.
                objections.add(&error.message.replace(&source.display().to_string(), name));
                return None;
            }
        };
        if let Some(Err(refusal)) = accepted.findings.as_ref().map(require_accepted) {
            objections.add(&format!("{name}: {refusal}"));
            objections.open_findings.get_or_insert(refusal);
            return None;
        }
        Some(accepted)
    }

    fn open_if_wanted(&self, source: &Path, name: &str) -> Result<AcceptedEvidence> {
        let Self { wanted, signers, comparison, .. } = self;
        let signer = signers.as_ref().map(|signers| signers.of(source, wanted.now)).transpose()?;
        let evidence = named_evidence::open(source)?;
        let record = evidence.record.clone().with_accepted(self.accepted_ids);
        named_evidence::require_consistent(&record, source)?;
        if let Some(objection) = wanted.objection(&record) {
            return Err(Error::refused(format!("{}: {objection}", source.display())));
        }
        let findings = comparison.as_ref().map(|comparison| {
            let mut findings = verdict::base::find(comparison, None);
            let recorded = if wanted.needs_base(&record) { &record.weakened[..] } else { &[] };
            findings.add_recorded(recorded, &comparison.accepted);
            findings
        });
        let (name, signer) = (name.to_owned(), signer.map(String::from));
        Ok(AcceptedEvidence { evidence, record, name, signer, findings })
    }

    fn announce(&self, AcceptedEvidence { record, name, signer, findings, .. }: &AcceptedEvidence) {
        for notice in findings.iter().flat_map(|findings| &findings.notices) {
            report::say(&format!("note: {notice}"));
        }
        for finding in findings.as_ref().map_or(&record.weakened, |findings| &findings.all) {
            report::say(&format!("accepted: {}", report::finding(finding)));
        }
        let signed = signer.as_ref().map_or(String::new(), |name| format!(", signed by {name}"));
        report::say(&format!("{} is verified by {name}{signed}", self.subject()));
        let tested = CommitContent::tested_by(record);
        if let Some(likeness) = tested.likeness(&self.wanted.head)
            && likeness != CommitLikeness::SameCommit
        {
            let commit = digest::short(&tested.commit);
            report::say(&format!("that evidence is of commit {commit}, {}", likeness.clause()));
        }
        report::conclusion(record);
    }

    fn refusal(&self, Objections { lines, open_findings, has_asked_remote }: Objections) -> Error {
        if let Some(refusal) = open_findings {
            return refusal;
        }
        let WantedEvidence { base, profile, .. } = &self.wanted;
        let base = base.as_ref().map(|base| format!(" --base {}", digest::short(&base.commit)));
        let then = match (has_asked_remote, self.signers.is_some()) {
            (true, true) => ", and `sealrun evidence push --sign KEY` signs and files it",
            (true, false) => ", and `sealrun evidence push` files it",
            (false, true) => ", and `sealrun evidence pack --sign KEY` signs it",
            (false, false) => "",
        };
        Error::refused(format!("nothing verifies {}{lines}", self.subject())).cure(format!(
            "`sealrun verify --profile {}{}`, with no command or `--env`, makes such evidence{then}",
            common::shell_word(profile),
            base.unwrap_or_default()
        ))
    }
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

fn require_accepted(findings: &Findings) -> Result<()> {
    let Some(problem) = verdict::base::problem(&findings.all) else { return Ok(()) };
    let open = findings.all.iter().filter(|finding| !finding.accepted);
    let lines: String =
        open.map(|finding| format!("\n  {}", report::plain(&report::finding(finding)))).collect();
    Err(Error::refused(format!("{}: {}{lines}", problem.code, problem.message))
        .with_cure(problem.cure))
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
