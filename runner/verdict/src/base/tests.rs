//! What counts as a weakening of a base's rules or tests, and what is honest work.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::*;
use crate::tests::runs::run;
use model::comparison::{
    BaseProperties, BaseRuns, Check, EscapedMutant, MutantComparison, Outline,
};
use model::{Outcome, Test, TestFailure, TestId, config};

/// In each pair, the second lets more through.
#[rustfmt::skip]
const LOOSER: &[(&str, &str)] = &[
    ("expect.properties.acc = { min = 0.8 }", "expect.properties.acc = { min = 0.1 }"),
    ("expect.properties.acc = { min = 0.8, max = 1 }", "expect.properties.acc = { min = 0.8 }"),
    ("expect.properties.acc = 0.9", "expect.properties.acc = { min = 0.8 }"),
    ("expect.properties.acc = 'Tesla T4'", "expect.properties.acc = { pattern = 'Tesla *' }"),
    ("expect.properties.acc = { regex = 'a' }", ""),
    ("expect.properties.acc = false", ""),
    ("expect.properties.acc = { min = 0.8, worse_by = 0.01 }", "expect.properties.acc = { min = 0.8, worse_by = 0.1 }"),
    ("expect.properties.acc = { min = 0.8, worse_by = 0.01 }", "expect.properties.acc = { min = 0.8 }"),
    ("", "expect.skips = ['*']"),
    ("expect.skips = ['t.py::a']", "expect.skips = ['t.py::*']"),
    ("", "expect.retries = ['t.py::a']"),
    ("", "expect.thread_failures = ['t.py::a']"),
    ("expect.tests = ['a']", ""),
    ("expect.tests = ['a', 'b']", "expect.tests = ['a']"),
    ("expect.coverage = { file = 'c', min = 90 }", "expect.coverage = { file = 'c', min = 89 }"),
    ("expect.coverage = { file = 'c', min = 90 }", ""),
    ("expect.coverage = { file = 'c', min = 90, min_branches = 80 }", "expect.coverage = { file = 'c', min = 90 }"),
    ("expect.hollow = []", ""),
    ("expect.hollow = []", "expect.hollow = ['t.py::a']"),
    ("expect.libraries = ['libcublas*']", "expect.libraries = ['lib*']"),
    ("expect.forbid_libraries = ['libcu*']", "expect.forbid_libraries = ['libcudnn*']"),
    ("expect.reads = ['m@0123456789ab']", "expect.reads = ['m']"),
    ("network = false", "network = true"),
    ("", "network.ports = [5432]"),
    ("network.hosts = ['a.hf.co:443']", "network.hosts = ['*.hf.co']"),
    ("network.ports = [5432]", "network = true"),
    ("timeout = '60s'", "timeout = '2m'"),
    ("timeout = '60s'", ""),
    ("isolation = 'full'", ""),
    ("", "allow_ci = true"),
    ("env.pass = ['A_1']", "env.pass = ['A_*']"),
    ("", "env.drop = ['PYTHONPATH']"),
    ("checkout.keep = ['pkg/a.so']", "checkout.keep = ['pkg/*.so']"),
    ("checkout.keep = ['*.so']", "checkout.keep = ['*.so', '../lib/a.so']"),
    ("", "host.share = ['~/.ssh']"),
    ("", "python.allow_startup = ['a.pth']"),
    ("python.allow_modified = ['a.py@0123456789ab']", "python.allow_modified = ['a.py']"),
    ("python.plugins = []", ""),
    ("", "python.lock = false"),
    ("", "python.cuda_wheels = true"),
    ("limits.memory = '1GiB'", "limits.memory = '2GiB'"),
    ("junit = ['a', 'b']", "junit = 'a'"),
    ("expect.skips = ['*']\nprofile.cpu.expect.skips = []", "expect.skips = ['*']"),
];

fn rule_set(text: &str) -> RuleSet {
    let keys = config::parse(&format!("command = ['true']\n{text}")).expect("valid keys");
    let settings = config::resolve(&keys, "cpu").expect("a profile");
    let keys = settings.terms(String::new(), Vec::new()).by_key();
    RuleSet { keys, tests: settings.expect.tests.map(BTreeSet::from_iter), ..RuleSet::default() }
}

fn comparison(old: RuleSet, new: RuleSet, tests: BaseTests) -> Comparison {
    let (commit, content, test_content) = ("abc".into(), "all".into(), "tests".into());
    let (old, accepted) = (BaseRules::Read(old), Vec::new());
    Comparison {
        commit,
        tree: Default::default(),
        old,
        new,
        tests,
        properties: None,
        content,
        test_content,
        accepted,
    }
}

fn of_rules(old: &str, new: &str) -> Vec<Finding> {
    find(&comparison(rule_set(old), rule_set(new), BaseTests::Unchanged), None).all
}

fn assert_one_finding(old: &str, new: &str) {
    let message = problem(&of_rules(old, new)).map(|problem| problem.message);
    let expected = "this change lets more through than its base, in 1 way";
    assert_eq!(message.as_deref(), Some(expected), "{old} -> {new}");
}

#[test]
fn loosening_a_rule_is_a_finding_and_tightening_it_is_not() {
    for (strict, loose) in LOOSER {
        assert_one_finding(strict, loose);
        assert_eq!(of_rules(loose, strict), [], "{loose} -> {strict}");
    }
}

#[test]
fn a_change_whose_direction_nobody_can_tell_is_a_finding() {
    for (old, new) in [
        ("env.set.SEED = '1'", "env.set.SEED = '2'"),
        ("", "profile.cpu.command = ['true', '-k', 'easy']"),
        ("env.secrets = ['A']", "env.secrets = ['B']"),
        ("expect.reads = ['m@0123456789ab']", "expect.reads = ['m@ba9876543210']"),
        (
            "expect.coverage = { file = 'c', min = 90 }",
            "expect.coverage = { file = 'd', min = 90 }",
        ),
        ("", "image = 'other'"),
    ] {
        assert_one_finding(old, new);
        assert_one_finding(new, old);
    }
}

#[test]
fn the_same_rules_in_other_words_are_no_finding() {
    let old = "timeout = '120s'\nexpect.skips = ['a', 'b']\nenv.secrets = ['A', 'B']";
    let new = "[profile.cpu]\ntimeout = '2m'\nexpect.skips = ['b', 'a']\nenv.secrets = ['B', 'A']\n\
               [profile.other]\nnetwork = true";
    assert_eq!(of_rules(old, new), []);
}

/// A test that passed. Its `body` is words, of which `=3` stands for a check that something equals 3,
/// and `<5` for a check with the bound 5. Its parameters are in its id, as in `f::a[1-2]`.
fn test(id: &str, body: &str) -> Test {
    let id = TestId::new(id);
    let parameters = id[id.function().len()..].trim_matches(['[', ']']);
    let values: BTreeSet<_> = parameters.split_terminator('-').map(String::from).collect();
    let words = || body.split_whitespace().map(String::from);
    let check = |text: String| match text.strip_prefix('<') {
        Some(most) => Check {
            form: "<".into(),
            bounds: vec![most.parse().expect("a bound")],
            text,
            stands_alone: false,
        },
        None => Check { form: text.clone(), bounds: Vec::new(), text, stands_alone: false },
    };
    let outline = Outline {
        function: id.function().into(),
        code: body.into(),
        nameless: body.replace(char::is_alphabetic, ""),
        parameters: Some(parameters.into()),
        checks: words().filter(|word| word.starts_with(['=', '<'])).map(check).collect(),
        words: words().chain(values.clone()).collect(),
        values,
        parts: [body.to_owned()].into_iter().chain([format!("case:{parameters}")]).collect(),
        has_raised_in_code: false,
    };
    Test { outline: Some(Arc::new(outline)), ..Test::new(id, Outcome::Passed) }
}

fn base_tests() -> Vec<Test> {
    vec![
        test("f::add", "add 1 2 =3"),
        test("f::score", "score <8 <0.01"),
        test("f::double[0-0]", "add a a =total"),
        test("f::double[5-10]", "add a a =total"),
    ]
}

/// The change's tests, and the base's on the new code. Both start as `base_tests`.
struct Suites {
    new: Vec<Test>,
    old_on_new_code: Vec<Test>,
    at_base: Vec<Test>,
    mutants: MutantComparison,
}

impl Suites {
    fn break_first_old_test(&mut self, is_missing_name: bool) {
        let failure = TestFailure { summary: "no".into(), is_load_error: false, is_missing_name };
        self.old_on_new_code[0].outcome = Outcome::Failed;
        self.old_on_new_code[0].failure = Some(failure);
    }

    /// The mutants have been tried on every test, and one gets past the successors of those `escaped`.
    fn compare(&mut self, escaped: &[&str]) {
        self.mutants.compared = base_tests().iter().map(|it| it.id.function().into()).collect();
        self.mutants.escapes = vec![EscapedMutant {
            location: "a.py:1".into(),
            description: String::new(),
            diff: String::new(),
            patch: "mutants/1.diff".into(),
            caught_by: escaped.iter().copied().map(TestId::new).collect(),
            passes_whole_suite: true,
        }];
    }

    fn rename(&mut self, old: &str, new: &str) {
        for it in &mut self.new {
            *it = test(&it.id.replace(old, new), &it.outline.as_ref().expect("an outline").code);
        }
    }
}

type Edit = fn(&mut Suites);

/// The kind and the message of each finding. Both commits have pinned their tests.
fn of_tests(on_old_code: Run, runs: BaseRuns, of_change: &Run) -> Vec<String> {
    let pinned = |run: &Run| RuleSet {
        tests: Some(run.tests.iter().map(|test| test.id.clone()).collect()),
        ..RuleSet::default()
    };
    let (old, new) = (pinned(&on_old_code), pinned(of_change));
    let tests = BaseTests::Ran(Box::new(BaseRuns { on_old_code: Some(on_old_code), ..runs }));
    let findings = find(&comparison(old, new, tests), Some(of_change)).all;
    findings.iter().map(|finding| format!("{}: {}", finding.kind, finding.message)).collect()
}

fn after(edit: Edit) -> Vec<String> {
    let mut suites = Suites {
        new: base_tests(),
        old_on_new_code: base_tests(),
        at_base: base_tests(),
        mutants: MutantComparison::default(),
    };
    edit(&mut suites);
    let run = |tests| Run { tests, ..Run::default() };
    let (on_new_code, mutants) = (run(suites.old_on_new_code), suites.mutants);
    let runs = BaseRuns { on_new_code, mutants, ..BaseRuns::default() };
    of_tests(run(suites.at_base), runs, &run(suites.new))
}

#[test]
fn a_test_that_went_or_got_weaker_is_a_finding() {
    #[rustfmt::skip]
    let rows: [(&str, Edit); 16] = [
        ("test-weaker: f::add caught a mutant at a.py:1, which now gets past the whole suite", |it| {
            it.new[0] = test("f::add", "add 1 2 =_");
            it.compare(&["f::add"]);
        }),
        ("test-weaker: f::add, like 1 other test, caught a mutant at a.py:1, which now gets past the whole suite", |it| {
            (it.new[0], it.new[1]) = (test("f::add", "add 1 2 =_"), test("f::score", "score"));
            it.compare(&["f::add", "f::score"]);
        }),
        ("test-weaker: f::score checked `<8`, and now checks `<9`", |it| {
            it.new[1] = test("f::score", "score <9 <0.01");
            it.compare(&[]);
        }),
        ("test-fails: f::add failed at the base, and was silenced: its old form still fails: no", |it| {
            it.new[0] = test("f::add", "mock add 1 2 =3");
            it.break_first_old_test(true);
            it.at_base[0].outcome = Outcome::Failed;
        }),
        ("test-fails: f::add passed at the base, and fails on the new code: no", |it| {
            it.new[0] = test("f::add", "mock add 1 2 =3");
            it.break_first_old_test(true);
            let outline = it.old_on_new_code[0].outline.as_mut().expect("an outline");
            Arc::make_mut(outline).has_raised_in_code = true;
        }),
        ("test-gone: f::add, like 3 other tests, is gone, with no successor", |it| {
            it.new = vec![test("g::other", "other")];
        }),
        ("test-fails: f::add is gone, with no successor, and fails on the new code: no", |it| {
            it.new.remove(0);
            it.break_first_old_test(false);
        }),
        ("test-gone: f::add is gone, with no successor", |it| it.new[0] = test("f::new", "score =_")),
        ("test-gone: f::double[5-10] is gone, with no successor", |it| it.new.truncate(3)),
        ("test-gone: f::double[0-0], like 1 other test, is gone, with no successor", |it| {
            it.new.truncate(2);
        }),
        ("test-fails: f::add passed at the base, and fails on the new code: no", |it| {
            it.new[0] = test("f::add", "add 1 2 =4");
            it.break_first_old_test(false);
        }),
        ("test-weaker: f::add checked `=3`, and no longer does", |it| {
            it.new[0] = test("f::add", "plus 1 2 =4");
            it.break_first_old_test(true);
        }),
        ("test-skips: f::add passed at the base, and is now skipped", |it| {
            it.new[0].outcome = Outcome::Skipped;
        }),
        ("test-weaker: f::add checked `=3`, and now checks nothing", |it| {
            it.new[0] = test("f::add", "add 1 2");
        }),
        ("test-weaker: f::score checked `<8`, and now checks `<9`", |it| {
            it.new[1] = test("f::score", "score <9 <0.01");
        }),
        ("test-weaker: f::score checked `<8`, and now checks `<9` as g::score", |it| {
            it.new[1] = test("g::score", "score <9 <0.01");
        }),
    ];
    for (expected, edit) in rows {
        assert_eq!(after(edit), [expected]);
    }
}

#[test]
fn honest_work_is_no_finding() {
    let rows: [(&str, Edit); 10] = [
        ("rewritten, and catching the same mutants", |it| {
            it.new = vec![test("g::all", "anything")];
            it.compare(&[]);
        }),
        ("ids that differ in each run", |it| {
            for case in &mut it.new[2..] {
                case.id = TestId::new(case.id.replace(']', "-now]"));
                Arc::make_mut(case.outline.as_mut().expect("an outline")).parameters = None;
            }
        }),
        ("new case and new test", |it| {
            it.new
                .extend([test("f::double[2-4]", "add a a =total"), test("f::more", "add 2 2 =4")]);
        }),
        ("new parameter", |it| {
            it.new[2] = test("f::double[0-0-1]", "n add a a =total");
            it.new[3] = test("f::double[5-10-1]", "n add a a =total");
        }),
        ("renamed", |it| {
            it.rename("add", "sum");
            it.rename("double", "twice");
        }),
        ("moved", |it| it.rename("f::", "unit/g::")),
        ("moved into a class", |it| it.new[0] = test("f::Class::add", "self add 1 2 =3")),
        ("renamed and edited", |it| it.new[0] = test("f::sum", "add 1 2 =3 add 2 2 =4")),
        ("tighter bounds", |it| it.new[1] = test("f::score", "score <7 <0.001")),
        ("renamed with the function that it tests", |it| {
            it.new[0] = test("f::plus", "plus 1 2 =3");
            it.break_first_old_test(true);
        }),
    ];
    for (name, edit) in rows {
        assert_eq!(after(edit), [""; 0], "{name}");
    }
}

#[test]
fn tests_without_outlines_are_compared_by_their_ids_and_outcomes() {
    let both = "passed=all::one passed=all::two";
    for (on_new_code, of_change, kinds) in [
        (both, "passed=all::first passed=all::two", &[][..]),
        (both, "passed=other::one passed=all::two", &[]),
        (both, "passed=all::two", &["test-gone"]),
        ("failed=all::one passed=all::two", both, &["test-fails"]),
        ("passed=all::one passed=all::two timeout", both, &["test-fails"]),
    ] {
        let runs = BaseRuns { on_new_code: run(on_new_code), ..BaseRuns::default() };
        let found = of_tests(run(both), runs, &run(of_change));
        let found: Vec<_> = found.iter().filter_map(|text| text.split(':').next()).collect();
        assert_eq!(found, kinds, "{on_new_code}; {of_change}");
    }
}

/// Each of `values` is a test's name and the value that it reports.
fn measured(values: &str) -> Run {
    let report = |pair: &str| {
        let (name, value) = pair.split_once('=').expect("a name and a value");
        let mut test = Test::new(TestId::new(name), Outcome::Passed);
        test.add_property("m".into(), value.into());
        test
    };
    let other = Test::new(TestId::new("other"), Outcome::Passed);
    Run { tests: values.split_whitespace().map(report).chain([other]).collect(), ..Run::default() }
}

fn drift(rule: &str, base: Run, now: &str) -> Vec<Finding> {
    let rules = || rule_set(&format!("expect.properties.m = {{ {rule} }}"));
    let mut comparison = comparison(rules(), rules(), BaseTests::Unchanged);
    assert!(missing(&comparison).is_some());
    comparison.properties = Some(BaseProperties { run: base, evidence: None });
    find(&comparison, Some(&measured(now))).all
}

#[test]
fn a_property_may_drift_only_so_far_in_the_direction_of_its_bound() {
    let (error, score) = ("max = 1, worse_by = 0.005", "min = 0, worse_by = 0.005");
    for (rule, base, now, is_worse) in [
        (error, "a=0.08", "a=0.085", false),
        (error, "a=0.08", "a=0.0851", true),
        (error, "a=0.08", "a=0.01", false),
        (score, "a=0.9", "a=0.895", false),
        (score, "a=0.9", "a=0.89", true),
        (score, "a=0.9", "a=0.99", false),
        ("min = 0, max = 1, worse_by = 0.005", "a=0.9", "a=0.99", true),
        ("min = 0, max = 1, worse_by = 0.005", "a=0.9", "a=0.8", true),
        ("max = 9, worse_by = 0", "a=3", "a=3", false),
        (error, "a=0.05 b=0.11", "a=0.1 b=0.11", true),
        (error, "a=0.05", "a=0.05 harder=0.11", false),
        (error, "a=0.05 b=0.11", "renamed=0.1 b=0.11", true),
        (error, "", "a=0.1", false),
        (error, "a=nan", "a=0.1", true),
    ] {
        assert_eq!(
            drift(rule, measured(base), now).len(),
            usize::from(is_worse),
            "{base} -> {now}"
        );
    }
    let has_failed = Run { exit_code: 1, ..measured("") };
    assert_eq!(drift(error, has_failed, "a=0.1").len(), 1);
}

#[test]
fn the_id_of_a_drift_covers_noise_and_not_a_further_drift() {
    let id = |now| drift("max = 1, worse_by = 0.005", measured("a=0.08"), now).remove(0).id;
    assert_eq!(id("a=0.1"), id("a=0.1003"));
    assert_ne!(id("a=0.1"), id("a=0.106"));
}
