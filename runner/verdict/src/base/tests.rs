//! What counts as a weakening of a base's rules or tests, and what is honest work.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::*;
use crate::tests::runs::run;
use model::comparison::{Check, Outline, RuleSet};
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
    Comparison { commit: "abc".into(), old: BaseRules::Read(old), new, tests, accepted: Vec::new() }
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
        Some(most) => {
            Check { form: "<".into(), bounds: vec![most.parse().expect("a bound")], text }
        }
        None => Check { form: text.clone(), bounds: Vec::new(), text },
    };
    let outline = Outline {
        function: id.function().into(),
        code: body.into(),
        nameless: body.replace(char::is_alphabetic, ""),
        parameters: Some(parameters.into()),
        checks: words().filter(|word| word.starts_with(['=', '<'])).map(check).collect(),
        words: words().chain(values.clone()).collect(),
        values,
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
}

impl Suites {
    fn break_first_old_test(&mut self, is_missing_name: bool) {
        let failure = TestFailure { summary: "no".into(), is_load_error: false, is_missing_name };
        self.old_on_new_code[0].outcome = Outcome::Failed;
        self.old_on_new_code[0].failure = Some(failure);
    }

    fn rename(&mut self, old: &str, new: &str) {
        for it in &mut self.new {
            *it = test(&it.id.replace(old, new), &it.outline.as_ref().expect("an outline").code);
        }
    }
}

type Edit = fn(&mut Suites);

/// The kind and the message of each finding. Both commits have pinned their tests.
fn of_tests(on_old_code: Run, on_new_code: Run, of_change: &Run) -> Vec<String> {
    let pinned = |run: &Run| RuleSet {
        tests: Some(run.tests.iter().map(|test| test.id.clone()).collect()),
        ..RuleSet::default()
    };
    let (old, new) = (pinned(&on_old_code), pinned(of_change));
    let on_old_code = Some(Box::new(on_old_code));
    let tests = BaseTests::Ran { on_new_code: Box::new(on_new_code), on_old_code };
    let findings = find(&comparison(old, new, tests), Some(of_change)).all;
    findings.iter().map(|finding| format!("{}: {}", finding.kind, finding.message)).collect()
}

fn after(edit: Edit) -> Vec<String> {
    let mut suites = Suites { new: base_tests(), old_on_new_code: base_tests() };
    edit(&mut suites);
    let run = |tests| Run { tests, ..Run::default() };
    of_tests(run(base_tests()), run(suites.old_on_new_code), &run(suites.new))
}

#[test]
fn a_test_that_went_or_got_weaker_is_a_finding() {
    #[rustfmt::skip]
    let rows: [(&str, Edit); 10] = [
        ("test-gone: f::add is gone, with no successor", |it| {
            it.new.remove(0);
            it.break_first_old_test(false);
        }),
        ("test-gone: f::add is gone, with no successor", |it| it.new[0] = test("f::new", "score =_")),
        ("test-gone: f::double[5-10] is gone, with no successor", |it| it.new.truncate(3)),
        ("test-gone: f::double[0-0], like 1 other case of it, is gone, with no successor", |it| {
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
    let rows: [(&str, Edit); 8] = [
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
        let found = of_tests(run(both), run(on_new_code), &run(of_change));
        let found: Vec<_> = found.iter().filter_map(|text| text.split(':').next()).collect();
        assert_eq!(found, kinds, "{on_new_code}; {of_change}");
    }
}
