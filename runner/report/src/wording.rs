//! What is said of a record, the same in a terminal, in Markdown and on a page.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::findings;
use common::{count, digest, shell_word};
use model::comparison::Finding;
use model::{
    Capture, Code, GpuMode, GpuUse, Mode, MutantOutcome, Outcome, PassRate, PatchOutcome, Run,
    Strength, TestId,
};
use verdict::Problem;
use verdict::record::Record;

pub const ON_STUB: &str = "on a stub GPU";

#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Doubtful,
    Bad,
}

/// The verdict, in the parts that are styled apart.
pub struct Headline {
    pub tone: Tone,
    pub word: &'static str,
    pub on_stub: bool,
    pub rest: String,
}

pub fn verdict(record: &Record) -> String {
    let Headline { word, on_stub, rest, .. } = headline(record);
    if on_stub { format!("{word} {ON_STUB}{rest}") } else { format!("{word}{rest}") }
}

/// What `problem` is about, in groups that may each have a heading. Skips are grouped by reason,
/// the commonest first.
pub fn subjects(problem: &Problem, record: &Record) -> Vec<(Option<String>, Vec<String>)> {
    if problem.code == Code::Weakened {
        let open = record.weakened.iter().filter(|finding| !finding.accepted);
        return vec![(None, open.map(finding).collect())];
    }
    if problem.code == Code::HollowTest && !record.hollow.is_empty() {
        let named: BTreeSet<_> = problem.tests.iter().collect();
        let found = record.hollow.iter().filter(|finding| named.contains(&finding.test));
        return vec![(None, found.map(findings::hollow).collect())];
    }
    if record.mutants.is_some() && matches!(problem.code, Code::Survived | Code::Unreached) {
        let outcome = if problem.code == Code::Survived {
            MutantOutcome::Survived
        } else {
            MutantOutcome::Unreached
        };
        let mut lines =
            Vec::from_iter(findings::with_outcome(record, outcome).map(findings::mutant));
        lines.dedup();
        return vec![(None, lines)];
    }
    if problem.code == Code::UnexpectedSkip {
        let skipped =
            record.runs.iter().flat_map(|run| &run.tests).filter(|test| test.outcome.is_skip());
        let reasons: HashMap<_, _> = skipped
            .filter_map(|test| Some((&test.id, test.message.as_ref()?.lines().next()?)))
            .collect();
        let mut groups: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for id in &problem.tests {
            groups
                .entry(reasons.get(id).unwrap_or(&"no reason given"))
                .or_default()
                .push(id.to_string());
        }
        let heading = |(reason, ids): (&str, Vec<String>)| {
            (Some(format!("{reason} ({})", count(ids.len(), "test"))), ids)
        };
        let mut groups: Vec<_> = groups.into_iter().map(heading).collect();
        groups.sort_by_key(|(_, ids)| std::cmp::Reverse(ids.len()));
        return groups;
    }
    let details = details(problem, record);
    let by = if problem.code == Code::GoldenDamaged { "by " } else { "" };
    let with_detail = |id: &TestId| {
        format!(
            "{by}{id}{}",
            details.get(id).map_or(String::new(), |detail| format!(" ({detail})"))
        )
    };
    let lists = [problem.tests.iter().map(with_detail).collect(), problem.paths.clone()];
    lists.into_iter().filter(|list: &Vec<_>| !list.is_empty()).map(|list| (None, list)).collect()
}

pub fn finding(Finding { id, message, .. }: &Finding) -> String {
    format!("{id}  {message}")
}

/// What was found and is no problem, as sentences that may each have a list.
pub fn remarks(record: &Record) -> Vec<(String, Vec<String>)> {
    let advisory = Vec::from_iter(findings::advisory(record).map(findings::hollow));
    let heading =
        format!("advisory: {} may check little or nothing", count(advisory.len(), "test"));
    let advisory =
        (!advisory.is_empty() && record.mode == Mode::Audit).then_some((heading, advisory));
    let answer = record.bisect.iter().flat_map(findings::bisection);
    advisory.into_iter().chain(findings::untried(record)).chain(answer).collect()
}

/// Each Hugging Face repository that the suite read from, with its revision.
fn repositories(record: &Record) -> BTreeSet<String> {
    let reads = record.runs.iter().flat_map(|run| &run.reads);
    let named = reads.filter_map(|read| read.repository.as_ref().zip(read.revision.as_ref()));
    named.map(|(name, revision)| format!("{name}@{}", digest::short(revision))).collect()
}

/// Each property with its distinct values, and what it had to be.
pub fn properties(record: &Record) -> Vec<(&String, String, Option<String>)> {
    let mut values: BTreeMap<&String, BTreeSet<&str>> = BTreeMap::new();
    for (_, name, value) in record.runs.iter().flat_map(Run::all_properties) {
        values.entry(name).or_default().insert(value);
    }
    let row = |(name, values): (_, BTreeSet<&str>)| {
        let expected = record.terms.as_ref().and_then(|terms| terms.expect.properties.get(name));
        let more = if values.len() > 5 { ", …" } else { "" };
        let shown = values.into_iter().take(5).collect::<Vec<_>>().join(", ");
        (name, shown + more, expected.map(ToString::to_string))
    };
    values.into_iter().map(row).collect()
}

/// What shows that the suite used a real GPU. None where it ran on none.
fn gpu_use(record: &Record) -> Option<&'static str> {
    if record.gpu.mode != GpuMode::Real || record.runs.is_empty() {
        return None;
    }
    Some(match record.gpu_use() {
        GpuUse::Context => "CUDA context observed",
        GpuUse::Reported => "GPU use reported, not observed",
        GpuUse::None => "no GPU use shown",
    })
}

/// None if it was off.
fn network(Record { isolation, .. }: &Record) -> Option<String> {
    let listed = (!isolation.openings.is_empty()).then(|| isolation.openings.to_string());
    (isolation.network == Some(true)).then(|| "on".into()).or(listed)
}

/// Where the result came from, as rows of a table.
pub fn provenance(record: &Record) -> Vec<(&'static str, String)> {
    let mut rows = Vec::from_iter(record.commit.iter().map(|commit| ("commit", commit.clone())));
    let departures =
        record.terms.as_ref().map_or(String::new(), |terms| terms.departures.join(", "));
    let with = if departures.is_empty() { "" } else { ", with " };
    let words: Vec<_> = record.command.iter().map(|word| shell_word(word)).collect();
    rows.extend([
        ("profile", format!("{}{with}{departures}", record.profile)),
        ("command", words.join(" ")),
        ("started", record.started.clone()),
    ]);
    rows.extend(record.shard.map(|shard| ("shard", shard.to_string())));
    rows.extend(
        record.merged.iter().map(|part| ("shard", format!("{}, run {}", part.shard, part.id))),
    );
    rows.extend(
        record.image.iter().map(|image| ("image", format!("{} ({})", image.name, image.digest))),
    );
    rows.extend(super::doctor::gpu(&record.gpu).into_iter().map(|line| ("GPU", line)));
    rows.extend(gpu_use(record).map(|words| ("GPU", words.to_owned())));
    rows.extend(
        record
            .golden
            .iter()
            .map(|artifact| ("golden", format!("{} {}", artifact.name, artifact.digest))),
    );
    rows.extend(repositories(record).into_iter().map(|name| ("read", name)));
    rows.extend(record.base.iter().map(|base| ("base", base.commit.clone())));
    let accepted = record.weakened.iter().filter(|finding| finding.accepted);
    rows.extend(accepted.map(|accepted| ("accepted", finding(accepted))));
    if let Some(level) = record.isolation.level {
        let network = network(record).unwrap_or("off".into());
        rows.push(("isolation", format!("{level}, network {network}")));
    }
    rows.extend(record.isolation.unprotected.iter().map(|gap| ("not protected", gap.clone())));
    rows.extend(
        record
            .environment
            .iter()
            .map(|host| ("host", format!("{}, uid {}", host.kernel, host.uid))),
    );
    let Some(Run { loaded, coverage, contacts, .. }) = record.runs.first() else { return rows };
    rows.extend(contacts.iter().take(20).map(|contact| {
        ("contact", format!("{}:{} {}", contact.host, contact.port, contact.outcome))
    }));
    rows.extend(
        loaded
            .interpreters
            .iter()
            .map(|python| ("Python", format!("{} at {}", python.version, python.executable))),
    );
    let plugins: Vec<_> = loaded.plugins.iter().map(|plugin| plugin.name.as_str()).collect();
    rows.extend((!plugins.is_empty()).then(|| ("plugins", plugins.join(", "))));
    rows.extend(
        loaded
            .modified
            .iter()
            .map(|file| ("patched", format!("{} of {}", file.name, file.distribution))),
    );
    let coverage = coverage.iter().filter(|figures| figures.error.is_none());
    rows.extend(coverage.map(|figures| {
        let branches =
            format!(", {:.2}% of {} branches", figures.branch_percent(), figures.branches);
        let branches = if figures.branches > 0 { &branches } else { "" };
        ("coverage", format!("{:.2}% of {} lines{branches}", figures.percent(), figures.lines))
    }));
    rows
}

/// What to say beside each test of `problem`. The suite has printed its failures itself.
fn details<'a>(problem: &Problem, record: &'a Record) -> HashMap<&'a TestId, String> {
    let tests = record.runs.iter().flat_map(|run| &run.tests);
    match problem.code {
        Code::NotIdempotent => {
            let by_run: Vec<HashMap<_, _>> = record
                .runs
                .iter()
                .map(|run| run.tests.iter().map(|test| (&test.id, test.outcome)).collect())
                .collect();
            let word = |run: &HashMap<&TestId, Outcome>, id| {
                run.get(id).map_or("not run".into(), Outcome::to_string)
            };
            tests
                .map(|test| {
                    (
                        &test.id,
                        by_run
                            .iter()
                            .map(|run| word(run, &test.id))
                            .collect::<Vec<_>>()
                            .join(", then "),
                    )
                })
                .collect()
        }
        Code::Flaky => {
            let rates = record.pass_rates.iter().map(|rate| (&rate.id, pass_rate(rate)));
            let retried = tests.filter(|test| test.attempts > 1);
            rates
                .chain(retried.map(|test| (&test.id, format!("{} attempts", test.attempts))))
                .collect()
        }
        _ => HashMap::new(),
    }
}

pub fn pass_rate(PassRate { passes, runs, interval: (low, high), .. }: &PassRate) -> String {
    format!("passed {passes}/{runs}, 95% interval {low:.3} to {high:.3}")
}

pub fn headline(record: &Record) -> Headline {
    if record.runs.is_empty() {
        return Headline {
            tone: Tone::Bad,
            word: "refused",
            on_stub: false,
            rest: ", nothing ran".into(),
        };
    }
    let has = |code| record.problems.iter().any(|problem| problem.code == code);
    let (tone, word) = match record.mode {
        _ if has(Code::OutOfMemory) => (Tone::Bad, "out of memory"),
        _ if has(Code::Timeout) => (Tone::Bad, "timed out"),
        _ if has(Code::Interrupted) => (Tone::Bad, "interrupted"),
        _ if has(Code::TestsFailed) || has(Code::ProcessLimit) => (Tone::Bad, "failed"),
        _ if has(Code::Unsupported) && record.mode != Mode::Verify => (Tone::Bad, "not supported"),
        Mode::Audit if record.problems.is_empty() => (Tone::Good, "audited"),
        Mode::Audit => (Tone::Bad, "audited, with problems"),
        Mode::Bisect if record.problems.is_empty() => (Tone::Good, "answered"),
        Mode::Bisect => (Tone::Bad, "no answer"),
        Mode::Prove
            if record.problems.is_empty()
                && record
                    .mutants
                    .as_ref()
                    .is_some_and(|all| all.iter().all(|one| !one.outcome.is_caught())) =>
        {
            (Tone::Doubtful, "nothing to prove")
        }
        Mode::Prove if record.problems.is_empty() && findings::untried(record).is_some() => {
            (Tone::Doubtful, "proven in part")
        }
        Mode::Prove if record.problems.is_empty() => (Tone::Good, "proven"),
        Mode::Prove => (Tone::Bad, "not proven"),
        Mode::Verify if record.complete && record.shard.is_some() => (Tone::Good, "shard complete"),
        Mode::Verify if record.complete => (Tone::Good, "complete"),
        Mode::Verify => (Tone::Bad, "incomplete"),
        Mode::Run if record.problems.is_empty() => (Tone::Good, "done"),
        Mode::Run => (Tone::Doubtful, "done, with problems"),
    };
    let tallies: Vec<_> = record.runs.iter().map(tally).collect();
    let outcome = match &tallies[..] {
        [only] => only.clone(),
        [first, rest @ ..] if rest.iter().all(|other| other == first) => {
            format!("{first} in each of {} runs,", tallies.len())
        }
        [first, second] => format!("{first}; then {second},"),
        _ => format!(
            "{} of {} runs passed",
            record.runs.iter().filter(|run| run.exit_code == 0).count(),
            tallies.len()
        ),
    };
    let caught = record.proofs.iter().filter(|proof| proof.outcome == PatchOutcome::Caught).count();
    let strong = record
        .hollow
        .iter()
        .filter(|finding| finding.strength == Strength::Strong && !finding.excused)
        .count();
    let outcome = match record.proofs.len() {
        0 if record.mutants.is_some() => {
            format!("{}, on a baseline of {outcome}", findings::mutant_tally(record))
        }
        0 if record.mode == Mode::Audit && !has(Code::Unsupported) => {
            format!(
                "{strong} strong and {} advisory findings, among {outcome}",
                findings::advisory(record).count()
            )
        }
        0 if let Some(found) = &record.bisect => {
            format!("{} after a first run of {outcome}", count(found.attempts, "attempt"))
        }
        0 => outcome,
        all => format!("{caught} of {all} caught, on a baseline of {outcome}"),
    };
    let seconds: f64 = record.runs.iter().map(|run| run.seconds).sum();
    Headline {
        tone,
        word,
        on_stub: record.used_the_stub(),
        rest: format!(": {outcome} in {seconds:.1} s"),
    }
}

pub fn tally(run: &Run) -> String {
    let mut parts = Vec::new();
    for outcome in
        [Outcome::Passed, Outcome::Failed, Outcome::Error, Outcome::Skipped, Outcome::Xfailed]
    {
        match run.tests.iter().filter(|test| test.outcome == outcome).count() {
            0 => {}
            number if outcome == Outcome::Error => parts.push(count(number, "error")),
            number => parts.push(format!("{number} {outcome}")),
        }
    }
    if !run.unfinished.is_empty() {
        parts.push(format!("{} not run", run.unfinished.len()));
    }
    if run.exit_code != 0 || parts.is_empty() {
        parts.push(format!("exit status {}", run.exit_code));
    }
    parts.join(", ")
}

/// What was tested, and on what.
pub fn setting(record: &Record) -> String {
    let mut parts = Vec::new();
    if let Some(commit) = &record.commit {
        let uncommitted = record.checkout.edited.len() + record.checkout.untracked.len();
        let more = if uncommitted > 0 {
            format!(" + {}", count(uncommitted, "uncommitted file"))
        } else {
            String::new()
        };
        parts.push(format!("commit {}{more}", digest::short(commit)));
    }
    parts.extend(record.base.iter().map(|base| format!("base {}", digest::short(&base.commit))));
    parts.push(format!("profile {}", record.profile));
    parts.extend(record.shard.map(|shard| format!("shard {shard}")));
    parts.extend((!record.merged.is_empty()).then(|| count(record.merged.len(), "shard")));
    let digests = record.image.iter().map(|image| image.digest.trim_start_matches("sha256:"));
    parts.extend(digests.map(|hex| format!("image {}", digest::short(hex))));
    let label = if record.gpu.mode == GpuMode::Stub { "stub " } else { "" };
    parts.extend(record.gpu.devices.iter().map(|device| format!("{label}{}", device.name)));
    parts.extend(gpu_use(record).map(String::from));
    if let Some(run) = record.runs.last() {
        // There is a reason only if the host could not give the best level.
        if let (Some(level), Some(_)) = (record.isolation.level, &record.isolation.reason) {
            parts.push(format!("isolation {level}"));
        }
        parts.extend(network(record).map(|network| format!("network {network}")));
        parts.extend(
            (!record.golden.is_empty()).then(|| count(record.golden.len(), "golden artifact")),
        );
        parts.extend(repositories(record));
        let caveat = if run.capture == Capture::Sample { ", which may miss some" } else { "" };
        parts.push(format!("{} ({}{caveat})", count(run.libraries.len(), "library"), run.capture));
    }
    parts.join(", ")
}
