//! Puts a record together, once, from the facts and the verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use super::{Record, SCHEMA};
use crate::Verdict;
use crate::redact::Redactor;
use model::comparison::{Base, BaseTests, Comparison};
use model::facts::{Attempts, Facts};
use model::ties::Tie;
use model::{Isolation, Mode, OtherHost, RunId, Series, Shard, Terms};

/// What was asked for, which is known before any fact is.
pub struct Heading {
    pub id: RunId,
    pub started: SystemTime,
    pub mode: Mode,
    pub profile: String,
    pub command: Vec<String>,
    pub cwd: String,
    pub checkout_root: String,
    pub terms: Terms,
    pub series: Series,
    pub shard: Option<Shard>,
    pub host: Option<OtherHost>,
}

fn base(Comparison { commit, tree, tests, properties, .. }: Comparison) -> Base {
    let (tests_ran, only_adds_tests) =
        (matches!(tests, BaseTests::Ran(_)), matches!(tests, BaseTests::OnlyAdded(_)));
    let mutants = match tests {
        BaseTests::Ran(runs) => Some(runs.mutants.summary),
        _ => None,
    };
    let values = properties.as_ref().map(|base| {
        let mut values: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (_, name, value) in base.run.all_properties() {
            values.entry(name.clone()).or_default().insert(value.clone());
        }
        values
    });
    let evidence = properties.and_then(|base| base.evidence);
    Base {
        commit,
        tree: Some(tree.whole),
        tree_without_omitted: tree.without_omitted,
        tests_ran,
        only_adds_tests,
        mutants,
        properties: values,
        evidence,
    }
}

/// Those of the set-up, of each run, and of the base's runs. None unless each run was watched.
fn ties(attempts: &Attempts, of_setup: Vec<Tie>) -> Option<Vec<Tie>> {
    attempts.runs().next()?;
    let mut all = BTreeSet::from_iter(of_setup);
    for attempt in &attempts.series {
        all.extend(attempt.ties.clone()?);
    }
    // A brief attempt is not watched. It runs some of the tests that a watched one has run.
    all.extend(attempts.patched.iter().flat_map(|attempt| attempt.ties.clone()).flatten());
    Some(Vec::from_iter(all))
}

impl Record {
    pub fn assemble(
        heading: Heading,
        Facts { preflight, mut setup, attempts, .. }: Facts,
        verdict: Verdict,
        hints: Vec<String>,
        redactor: &Redactor,
    ) -> Self {
        let of_setup = setup.as_mut().map(|facts| std::mem::take(&mut facts.run.ties));
        let ties = ties(&attempts, of_setup.unwrap_or_default());
        let Attempts { series, proofs, mutants, bisection, explanation, comparison, .. } = attempts;
        let mut record = Self {
            schema: SCHEMA,
            sealrun: env!("CARGO_PKG_VERSION").into(),
            id: heading.id,
            mode: heading.mode,
            complete: verdict.is_complete,
            started: humantime::format_rfc3339_seconds(heading.started).to_string(),
            commit: preflight.commit,
            tree: preflight.tree.as_ref().map(|tree| tree.whole.clone()),
            tree_without_omitted: preflight.tree.and_then(|tree| tree.without_omitted),
            ties,
            profile: heading.profile,
            command: heading.command,
            cwd: heading.cwd,
            host: heading.host,
            terms: Some(heading.terms),
            problems: verdict.problems,
            notices: [verdict.notices, preflight.notices].concat(),
            hints,
            isolation: Isolation::default(),
            image: preflight.image,
            gpu: preflight.gpu,
            checkout: preflight.checkout,
            golden: preflight.golden,
            setup: setup.map(|facts| facts.run),
            environment: None,
            variables: Vec::new(),
            injected: preflight.injected,
            series: heading.series,
            runs: Vec::new(),
            pass_rates: Vec::new(),
            shard: heading.shard,
            merged: Vec::new(),
            proofs,
            base: comparison.map(base),
            weakened: verdict.weakened,
            hollow: verdict.hollow,
            mutants,
            bisect: bisection,
            explanation,
        };
        record.checkout.root = heading.checkout_root;
        for attempt in series {
            if let Some(isolation) = attempt.isolation {
                record.isolation = isolation;
                record.variables = attempt.variables;
            }
            record.gpu.cuda_devices = record.gpu.cuda_devices.or(attempt.cuda_devices);
            record.gpu.probe = record.gpu.probe.or(attempt.gpu_probe);
            record.environment = record.environment.or(attempt.environment);
            for (name, version) in attempt.golden_rewrites {
                for artifact in record.golden.iter_mut().filter(|it| it.name == name) {
                    artifact.rewritten = Some(version.clone());
                }
            }
            record.notices.extend(attempt.notices);
            record.runs.extend(attempt.run);
        }
        record.gpu.usage = Some(record.gpu_use());
        if record.series == Series::Repeat {
            record.pass_rates = crate::series::pass_rates(&record.runs);
        }
        let mut seen = BTreeSet::new();
        record.notices.retain(|notice| seen.insert(notice.clone()));
        redactor.record(&mut record);
        record
    }
}
