//! The verdict's rules as a table: one fact that differs from a complete run, and what follows.

mod doctor;
mod judgement;
mod lists;
mod mutant;
mod proof;
mod records;
pub mod runs;

use std::collections::BTreeSet;

use serde_json::json;

use super::*;
use crate::judgement::Ruling;
use common::random_input::for_each_seed;
use common::{Error, Sha256};
use model::comparison::{BaseRules, BaseTests, Comparison, RuleSet};
use model::expect::{Floor, Property};
use model::facts::{Git, GoldenDamage, GoldenMismatch, MismatchKind, Unknown};
use model::locks::LockMismatch;
use model::origins::FlawedFile;
use model::{
    Coverage, CudaContext, Flaw, GpuMode, Library, Mode, Modified, Origin, Outcome, Part,
    PatchOutcome, Proof, Read, Run, RunId, Shard, Test, TestId, config,
};

const RUNNER: &RunnerWording = &RunnerWording {
    name: "runner",
    plugin_prefix: "runner-",
    unfinished_cure: "look at the first",
    property_cure: "report it",
    never_ran_cure: "await it",
    needed_to_watch: "runner",
    branch_coverage_cure: "",
    no_mutate_comment: "",
    why_silent: "",
};

struct Case {
    mode: Mode,
    terms: Terms,
    series: Series,
    limits: Limits,
    is_live: bool,
    allows_ci: bool,
    facts: Facts,
    /// The shards, where the case is a merged record.
    parts: Vec<Part>,
}

fn passing_attempt() -> AttemptFacts {
    AttemptFacts { run: Some(runs::run("passed=a")), ..AttemptFacts::default() }
}

impl Case {
    fn complete() -> Self {
        let mut facts = Facts::default();
        (facts.preflight.git, facts.preflight.commit) = (Some(Git::Audited), Some("abc".into()));
        facts.attempts.series.push(passing_attempt());
        facts.checkout_changes = Some(CheckoutChanges { paths: vec![], has_head_moved: Ok(false) });
        Self {
            mode: Mode::Verify,
            terms: config::Settings::default().terms(".".into(), Vec::new()),
            series: Series::Once,
            limits: Limits::default(),
            is_live: false,
            allows_ci: false,
            facts,
            parts: Vec::new(),
        }
    }

    fn preflight(&mut self) -> &mut Preflight {
        &mut self.facts.preflight
    }

    fn attempt(&mut self) -> &mut AttemptFacts {
        self.facts.attempts.series.last_mut().expect("an attempt")
    }

    fn run(&mut self) -> &mut Run {
        self.attempt().run.as_mut().expect("a run")
    }

    fn changes(&mut self) -> &mut CheckoutChanges {
        self.facts.checkout_changes.as_mut().expect("watched")
    }

    fn add_test(&mut self, id: &str, outcome: Outcome) {
        self.run().tests.push(Test::new(TestId::new(id), outcome));
    }

    fn add_differing_run(&mut self, series: Series) {
        self.series = series;
        self.facts.attempts.series.push(passing_attempt());
        self.add_test("b", Outcome::Passed);
    }

    fn add_proof(&mut self, outcome: PatchOutcome) {
        let (name, folder) = ("p.diff".into(), "patch-1".into());
        let proof =
            Proof { name, files: vec![], outcome, caught_by: vec![], message: None, folder };
        self.mode = Mode::Prove;
        self.facts.attempts.proofs.push(proof);
    }

    fn set_branches(&mut self, covered_branches: usize, branches: usize) {
        self.set_coverage(100);
        self.terms.expect.coverage.as_mut().expect("a floor").min_branches = Some(80.0);
        let lines = self.run().coverage.take().expect("figures");
        self.run().coverage =
            Some(Coverage { covered_branches, branches, measures_branches: branches > 0, ..lines });
    }

    fn audit(&mut self, kind: &str, excused: &[&str]) {
        let audit = json!({ "finding": { "kind": kind, "place": place() } });
        self.run().tests[0].audit = serde_json::from_value(audit).expect("an audit");
        self.terms.expect.hollow = Some(excused.iter().map(ToString::to_string).collect());
    }

    fn add_mutant(&mut self, outcome: &str) {
        let mutant = json!({ "location": "a:1", "kind": "body", "description": "", "outcome": outcome, "place": place() });
        self.mode = Mode::Prove;
        self.facts.attempts.mutants = serde_json::from_value(json!([mutant])).expect("mutants");
    }

    fn add_part(&mut self, index: u32, total: u32) {
        let (shard, id, folder) = (Shard { index, total }, RunId::new("r"), String::new());
        self.parts.push(Part { shard, id, folder, complete: true, gpu: Gpu::default() });
    }

    fn add_modified(&mut self, allowed: bool) {
        let (path, name, distribution) = ("/s/a.py".into(), "a.py".into(), "a".into());
        let file = Modified { path, name, distribution, sha256: Sha256::new("0"), allowed };
        self.run().loaded.modified.push(file);
    }

    fn add_flawed(&mut self, flaw: Flaw) {
        let file = FlawedFile { flaw, path: "a".into(), source: None, entry: None };
        self.run().origins.get_or_insert_default().flawed.insert(file);
    }

    fn count_files_from(&mut self, origins: &[Origin]) {
        let counts = origins.iter().map(|origin| (*origin, 1)).collect();
        self.run().origins.get_or_insert_default().counts = counts;
    }

    fn use_gpu(&mut self, context: CudaContext) {
        self.add_library("/lib/libcuda.so.1");
        self.preflight().gpu.mode = GpuMode::Real;
        self.preflight().gpu.libcuda = self.run().libraries.first().cloned();
        self.run().cuda_context = Some(context);
    }

    fn report_device(&mut self, context: CudaContext, required: Option<&str>, reported: &str) {
        self.use_gpu(context);
        let required = required.map(|text| ("device".into(), Property::Text(text.into())));
        self.terms.expect.properties.extend(required);
        self.run().tests[0].add_property("device".into(), reported.into());
    }

    fn add_library(&mut self, path: &str) {
        self.run().libraries.push(Library::new(path.as_ref(), Some(Sha256::new("1"))));
    }

    fn set_property(&mut self, value: &str) {
        let rule = serde_json::from_value(json!({ "min": 0.8 })).expect("a rule");
        self.terms.expect.properties.insert("accuracy".into(), rule);
        self.run().tests[0].add_property("accuracy".into(), value.into());
    }

    fn set_coverage(&mut self, covered: usize) {
        self.terms.expect.coverage =
            Some(Floor { file: "c.xml".into(), min: 90.0, min_branches: None });
        self.run().coverage = Some(Coverage { covered, lines: 100, ..Coverage::default() });
    }

    fn add_read(&mut self, hash: Option<&str>) {
        self.terms.expect.reads.push("*/w@AAAAAAAA".into());
        let (path, sha256) = ("model/w".into(), hash.map(Sha256::new));
        self.run().reads.push(Read {
            path,
            sha256,
            repository: None,
            revision: None,
            possible_paths: Vec::new(),
        });
    }

    fn compare(&mut self, network: serde_json::Value, tests: BaseTests) {
        let new = RuleSet { keys: [("network".into(), network)].into(), ..RuleSet::default() };
        let (commit, old) = ("abc".into(), BaseRules::Read(RuleSet::default()));
        self.facts.attempts.comparison = Some(Comparison {
            commit,
            tree: Default::default(),
            old,
            new,
            tests,
            properties: None,
            content: String::new(),
            test_content: String::new(),
            accepted: vec![],
        });
    }

    fn fail_at(&mut self, stage: Stage, error: Error) {
        self.facts.attempts.series.clear();
        self.facts.attempts.failure = Some(stage.failed(error));
    }

    fn rules(&self) -> Rules<'_> {
        Rules {
            policy: Policy::of(self.mode),
            terms: Some(&self.terms),
            unredacted: Some(&self.terms),
            series: self.series,
            is_shard: false,
            predates_gpu_use: false,
            limits: self.limits,
            is_live: self.is_live,
            allows_ci: self.allows_ci,
            runner: RUNNER,
        }
    }

    fn verdict(&self) -> Verdict {
        let rules = self.rules();
        let mut verdict = judge(&rules, &self.facts);
        verdict.problems.extend(shards::coverage(&self.parts));
        verdict.is_complete &= is_complete(&rules, &verdict.problems, 1);
        verdict
    }
}

fn place() -> serde_json::Value {
    json!({ "file": "a", "line": 1, "first_line": 1, "lines": [] })
}

fn unknown() -> Unknown {
    Unknown::because("it could not be read")
}

fn mismatch() -> GoldenMismatch {
    let [name, path, typed_path] = ["model"; 3].map(String::from);
    GoldenMismatch { name, path, typed_path, files: vec![], kind: MismatchKind::Nowhere }
}

fn stale_lock(is_binding: bool) -> LockMismatch {
    let [lock, environment, sync] = ["uv.lock", ".venv", "uv sync"].map(String::from);
    let (fault, stage) = (model::locks::LockFault::PythonPackages, model::locks::LockStage::AsRun);
    LockMismatch { lock, environment, packages: vec!["a".into()], fault, stage, sync, is_binding }
}

fn damage() -> GoldenDamage {
    GoldenDamage {
        name: "model".into(),
        is_dvc_data: false,
        files: vec!["w".into()],
        tests: vec![],
        is_guess: false,
    }
}

type Change = fn(&mut Case);

/// Each change gives exactly this one problem.
#[rustfmt::skip]
const PROBLEMS: &[(Code, Change)] = &[
    (Code::Override, |case| case.preflight().overrides.push("LD_PRELOAD".into())),
    (Code::Untracked, |case| case.preflight().checkout.untracked.push("a.py".into())),
    (Code::Untracked, |case| case.preflight().git = Some(Git::NoRepository)),
    (Code::Untracked, |case| case.preflight().commit = None),
    (Code::Untracked, |case| case.preflight().inherited_files.push("/setup.cfg".into())),
    (Code::Dirty, |case| case.preflight().checkout.edited.push("a.py".into())),
    (Code::CheckoutChanged, |case| case.changes().paths.push("a.py".into())),
    (Code::CheckoutChanged, |case| case.changes().has_head_moved = Ok(true)),
    (Code::StrayStartupCode, |case| case.preflight().stray_startup_files.push("a.pth".into())),
    (Code::StrayStartupCode, |case| case.preflight().outside_code.push("/src".into())),
    (Code::StrayStartupCode, |case| case.attempt().stray_startup_files.push("a.pth".into())),
    (Code::OriginalUsed, |case| case.attempt().originals_used.push("a.py".into())),
    (Code::SetupFailed, |case| case.facts.setup.get_or_insert_default().run.exit_code = 1),
    (Code::ModifiedPackage, |case| case.add_modified(false)),
    (Code::ModifiedPackage, |case| case.add_flawed(Flaw::Bytecode)),
    (Code::StaleBuild, |case| case.add_flawed(Flaw::StaleCopy)),
    (Code::StaleBuild, |case| case.add_flawed(Flaw::StaleProduct)),
    (Code::UnknownOrigin, |case| case.add_flawed(Flaw::Pointer)),
    (Code::UnknownOrigin, |case| case.add_flawed(Flaw::HashInName)),
    (Code::UnknownOrigin, |case| case.add_flawed(Flaw::Snapshot)),
    (Code::UnknownOrigin, |case| case.add_flawed(Flaw::Unaccounted)),
    (Code::UnknownOrigin, |case| case.count_files_from(&[Origin::Unknown])),
    (Code::LockMismatch, |case| case.preflight().lock_mismatches.push(stale_lock(true))),
    (Code::LockMismatch, |case| case.attempt().lock_mismatches.push(stale_lock(true))),
    (Code::Dirty, |case| case.preflight().unverified_links.push("data".into())),
    (Code::HollowTest, |case| case.run().tests[0].never_ran = true),
    (Code::Flaky, |case| case.run().tests[0].attempts = 2),
    (Code::CaptureDisturbed, |case| case.run().capture_denied = 1),
    (Code::CollectionError, |case| case.preflight().unknown.push(unknown())),
    (Code::Unread, |case| case.terms.expect.reads.push("model/w".into())),
    (Code::Unread, |case| case.add_read(Some("bbbbbbbb"))),
    (Code::Unread, |case| case.add_read(None)),
    (Code::CaptureDisturbed, |case| {
        case.terms.expect.reads.push("model/w".into());
        case.run().reads_error = Some("events were lost".into());
    }),
    (Code::Weakened, |case| case.compare(json!(true), BaseTests::Unchanged)),
    (Code::CollectionError, |case| case.compare(json!(false), BaseTests::NotRun)),
    (Code::Plugin, |case| case.terms.plugins = Some(vec!["cov".into()])),
    (Code::MissingSecret, |case| {
        case.is_live = true;
        case.preflight().missing_secrets.push("KEY".into());
    }),
    (Code::LiveInCi, |case| (case.is_live, case.preflight().ci_variable) = (true, Some("CI"))),
    (Code::NoReport, |case| case.run().report_error = Some("it is empty".into())),
    (Code::NoReport, |case| case.run().unfinished.push(TestId::new("b"))),
    (Code::NoTests, |case| case.run().tests.clear()),
    (Code::NoTests, |case| {
        case.run().tests[0].outcome = Outcome::Skipped;
        case.terms.expect.skips.push("*".into());
    }),
    (Code::TestsFailed, |case| case.add_test("b", Outcome::Failed)),
    (Code::TestsFailed, |case| case.add_test("b", Outcome::Error)),
    (Code::TestsFailed, |case| case.run().exit_code = 1),
    (Code::TestsFailed, |case| case.run().start_error = Some("not found".into())),
    (Code::UnexpectedSkip, |case| case.add_test("b", Outcome::Skipped)),
    (Code::UnexpectedSkip, |case| case.add_test("b", Outcome::Xfailed)),
    (Code::TestSet, |case| case.terms.expect.tests = Some(vec![])),
    (Code::TestSet, |case| case.terms.expect.tests = Some(["a", "b"].map(TestId::new).into())),
    (Code::Property, |case| case.set_property("0.7")),
    (Code::Property, |case| case.set_property("nan")),
    (Code::Library, |case| case.terms.expect.libraries.push("libm*".into())),
    (Code::Library, |case| {
        case.terms.expect.forbid_libraries.push("libm*".into());
        case.add_library("/lib/libm.so.6");
    }),
    (Code::Coverage, |case| case.set_coverage(89)),
    (Code::CaptureDisturbed, |case| case.run().capture_lost = 1),
    (Code::CaptureDisturbed, |case| case.run().capture_interrupted = 1),
    (Code::CaptureDisturbed, |case| case.run().loaded.unhashed.push("a.so".into())),
    (Code::CollectionError, |case| case.preflight().git = Some(Git::Unknown(unknown()))),
    (Code::CollectionError, |case| case.attempt().unknown.push(unknown())),
    (Code::CollectionError, |case| case.attempt().not_kept.push(unknown())),
    (Code::CollectionError, |case| case.changes().has_head_moved = Err(unknown())),
    (Code::CollectionError, |case| case.fail_at(Stage::StartingSandbox, Error::host("no"))),
    (Code::GoldenMismatch, |case| case.preflight().golden_mismatches.push(mismatch())),
    (Code::GoldenMismatch, |case| case.fail_at(Stage::SupplyingGolden, Error::refused("no"))),
    (Code::GoldenDamaged, |case| case.attempt().golden_damage.push(damage())),
    (Code::NotIdempotent, |case| case.add_differing_run(Series::Twice)),
    (Code::NotIdempotent, |case| {
        case.terms.expect.skips.push("*".into());
        case.add_test("b", Outcome::Passed);
        case.add_differing_run(Series::Twice);
        case.run().tests[1].outcome = Outcome::Skipped;
    }),
    (Code::Flaky, |case| case.add_differing_run(Series::Repeat)),
    (Code::Gpu, |case| case.preflight().gpu.mode = GpuMode::Real),
    (Code::Gpu, |case| case.use_gpu(CudaContext::NotSeen)),
    (Code::Gpu, |case| case.use_gpu(CudaContext::Unknown)),
    (Code::Gpu, |case| case.use_gpu(CudaContext::Unobservable)),
    (Code::Gpu, |case| case.report_device(CudaContext::NotSeen, Some("cuda"), "cuda")),
    (Code::Gpu, |case| case.report_device(CudaContext::Unknown, Some("cuda"), "cuda")),
    (Code::Gpu, |case| case.report_device(CudaContext::Unobservable, None, "cuda")),
    (Code::Gpu, |case| case.report_device(CudaContext::Unobservable, Some("cpu"), "cpu")),
    (Code::Gpu, |case| case.report_device(CudaContext::Unobservable, Some("auto"), "auto")),
    (Code::Gpu, |case| {
        case.report_device(CudaContext::Unobservable, Some("CPU (no CUDA)"), "CPU (no CUDA)");
    }),
    (Code::Gpu, |case| case.fail_at(Stage::FindingGpu, Error::host("no"))),
    (Code::Shard, |case| case.add_part(1, 2)),
    (Code::Patch, |case| case.add_proof(PatchOutcome::NotApplied)),
    (Code::Survived, |case| case.add_proof(PatchOutcome::Survived)),
    (Code::NotProven, |case| case.add_proof(PatchOutcome::Hang)),
    (Code::NotProven, |case| case.add_proof(PatchOutcome::NotRun)),
    (Code::Coverage, |case| case.set_branches(79, 100)),
    (Code::Coverage, |case| case.set_branches(0, 0)),
    (Code::HollowTest, |case| case.audit("no-assertion-ran", &[])),
    (Code::CaptureDisturbed, |case| case.audit("unobserved", &[])),
    (Code::CaptureDisturbed, |case| {
        case.audit("no-assertion", &[]);
        case.add_test("b", Outcome::Passed);
    }),
    (Code::Unsupported, |case| case.terms.expect.hollow = Some(vec![])),
    (Code::Survived, |case| case.add_mutant("survived")),
    (Code::Unreached, |case| case.add_mutant("unreached")),
    (Code::NotProven, |case| case.add_mutant("not-run")),
    (Code::NotProven, |case| case.add_mutant("broken")),
    (Code::Interrupted, |case| case.facts.attempts.interrupted_by = Some(2)),
    (Code::NoAnswer, |case| {
        let found = json!({
            "test": "a", "kind": "passes", "culprits": [], "paths": [], "across_runs": false,
            "is_smallest": false, "attempts": 1,
        });
        case.facts.attempts.bisection = serde_json::from_value(found).expect("a bisection");
    }),
    (Code::Image, |case| case.fail_at(Stage::FindingImage, Error::usage("no"))),
    (Code::OutOfMemory, |case| case.run().killed_for_memory = 1),
    (Code::ProcessLimit, |case| (case.limits.processes, case.run().forks_denied) = (Some(9), 1)),
    (Code::Timeout, |case| case.run().timed_out = true),
    (Code::Interrupted, |case| case.run().interrupted_by = Some(2)),
];

/// After each of these changes the run is still complete.
const HONEST: &[Change] = &[
    |_| {},
    |case| case.add_modified(true),
    |case| case.count_files_from(&[Origin::Commit, Origin::Package, Origin::Setup, Origin::Run]),
    |case| case.set_branches(80, 100),
    |case| case.audit("no-assertion", &[]),
    |case| case.audit("no-assertion-ran", &["a"]),
    |case| case.compare(json!(false), BaseTests::Unchanged),
    |case| {
        case.add_read(Some("aaaaaaaa"));
        case.run().reads_error = Some("events were lost".into());
    },
    |case| case.attempt().lock_mismatches.push(stale_lock(false)),
    |case| (case.run().tests[0].attempts, case.terms.expect.retries) = (2, vec!["a".into()]),
    |case| case.set_property("0.8"),
    |case| case.set_coverage(90),
    |case| case.add_part(1, 1),
    |case| case.terms.expect.tests = Some(vec![TestId::new("a")]),
    |case| case.preflight().missing_secrets.push("KEY".into()),
    |case| (case.is_live, case.allows_ci, case.preflight().ci_variable) = (true, true, Some("CI")),
    |case| {
        case.add_test("b", Outcome::Skipped);
        case.terms.expect.skips.push("b".into());
    },
    |case| case.use_gpu(CudaContext::Seen),
    |case| case.report_device(CudaContext::Unobservable, Some("cuda:0"), "cuda:0"),
    |case| case.report_device(CudaContext::Unobservable, Some("/GPU:0"), "/GPU:0"),
];

fn verdict_after(change: Change) -> Verdict {
    let mut case = Case::complete();
    change(&mut case);
    case.verdict()
}

#[test]
fn each_fault_gives_its_own_problem_and_no_other() {
    for (row, (code, change)) in PROBLEMS.iter().enumerate() {
        let verdict = verdict_after(*change);
        let codes: Vec<_> = verdict.problems.iter().map(|problem| problem.code).collect();
        assert_eq!((codes, verdict.is_complete), (vec![*code], false), "row {row}");
    }
}

#[test]
fn every_problem_code_has_a_row() {
    let all = schemars::schema_for!(Code).to_value()["enum"].clone();
    let all: BTreeSet<Code> = serde_json::from_value(all).expect("a list of codes");
    assert_eq!(PROBLEMS.iter().map(|(code, _)| *code).collect::<BTreeSet<_>>(), all);
}

#[test]
fn honest_runs_are_complete() {
    for (row, change) in HONEST.iter().enumerate() {
        let verdict = verdict_after(*change);
        assert_eq!((verdict.problems, verdict.is_complete), (vec![], true), "row {row}");
    }
}

#[test]
fn only_verify_is_ever_complete_and_only_if_something_ran() {
    assert!(!verdict_after(|case| case.mode = Mode::Run).is_complete);
    assert!(!verdict_after(|case| case.add_proof(PatchOutcome::Caught)).is_complete);
    assert!(!verdict_after(|case| case.facts.attempts.series.clear()).is_complete);
}

#[test]
fn under_verify_a_run_that_is_not_ruled_passed_always_has_a_problem() {
    for_each_seed(|random| {
        let mut case = Case::complete();
        *case.run() = runs::random_run(random);
        if random.bool() {
            case.terms.expect.skips.push("*".into());
        }
        if random.bool() {
            case.terms.expect.hollow = Some(vec!["*".into()]);
        }
        let verdict = case.verdict();
        if crate::judgement::judge(case.run()).ruling() != Ruling::Passed {
            assert!(!verdict.problems.is_empty() && !verdict.is_complete, "{:?}", case.run());
        }
    });
}

#[test]
fn a_wrong_property_is_named_with_its_test_though_a_later_value_replaced_it() {
    let problems = verdict_after(|case| {
        case.set_property("0.7");
        case.set_property("0.9");
    })
    .problems;
    let [Problem { message, tests, .. }] = &problems[..] else { panic!("{problems:?}") };
    assert_eq!(message, "the property `accuracy` is \"0.7\", and must be at least 0.8");
    assert_eq!(tests, &[TestId::new("a")]);
}

#[test]
fn a_property_that_no_test_reported_is_named() {
    let problems = verdict_after(|case| {
        case.set_property("0.9");
        case.terms.expect.properties.insert("a".into(), Property::Flag(true));
    })
    .problems;
    let messages: Vec<_> = problems.iter().map(|problem| &problem.message).collect();
    assert_eq!(messages, ["no test reported the property `a`"]);
}

#[test]
fn run_exits_as_its_command_did_unless_it_was_cut_short() {
    for (series, expected) in [
        (&["passed=a"][..], 0),
        (&["status=7"], 7),
        (&["status=7", "passed=a"], 7),
        (&["not-started status=127"], 127),
        (&["timeout status=137"], 124),
        (&["signal=2"], 130),
        (&["signal=2 status=137"], 130),
        (&["signal=2 status=5"], 5),
        (&["status=7", "signal=15"], 143),
    ] {
        let runs: Vec<_> = series.iter().map(|words| runs::run(words)).collect();
        assert_eq!(exit_status(Success::CommandSucceeded, &runs, &[]), expected, "{series:?}");
    }
}
