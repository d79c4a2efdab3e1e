//! What `[expect]` accepts, as it is written in `sealrun.toml`.

use super::*;
use crate::config;

fn expect(text: &str) -> Expect {
    config::resolve(&config::parse(text).expect("valid keys"), "cpu").expect("a profile").expect
}

#[test]
fn a_property_accepts_the_values_that_keep_its_rule() {
    for (rule, kept, broken) in [
        ("'cuda'", &["cuda"][..], "cuda:0"),
        ("8", &["8.0"], "9"),
        ("9007199254740993", &["9007199254740993"], "9007199254740992"),
        ("true", &["True"], "False"),
        ("{ max = 0.12 }", &["0.12", "0"], "0.121"),
        ("{ min = 1 }", &["1"], "0.9"),
        ("{ min = 1 }", &["1e+300"], "inf"),
        ("{ max = 1 }", &["0"], "nan"),
        ("{ pattern = '*' }", &["a"], "NaN"),
        ("{ max = 1 }", &["1e-3"], "tensor(0.1)"),
        ("{ pattern = 'Tesla *' }", &["Tesla T4"], "A Tesla T4"),
        ("{ regex = 'a|b[0-9]' }", &["b1"], "ab1"),
    ] {
        let property = &expect(&format!("expect.properties.a = {rule}")).properties["a"];
        assert!(kept.iter().all(|value| property.accepts(value)), "{rule}");
        assert!(!property.accepts(broken), "{rule}");
    }
}

#[test]
fn a_profile_adds_to_the_properties() {
    let text = "expect.properties = { a = 1, b = 1 }\nprofile.cpu.expect.properties = { b = 2 }";
    assert_eq!(serde_json::json!(expect(text).properties).to_string(), r#"{"a":1,"b":2}"#);
}

#[test]
fn a_pattern_for_the_tests_of_a_file_lets_the_file_skip_as_a_whole() {
    let expect = expect("expect.skips = ['f::*', 'g::Class::*']");
    for (id, is_allowed) in [("f::a", true), ("f", true), ("fg", false), ("g::Class", false)] {
        assert_eq!(expect.allows_skip(&TestId::new(id)), is_allowed, "{id}");
    }
}

#[test]
fn a_bad_expectation_is_named_with_its_line() {
    for (line, words) in [
        ("tests = ['a', 'a']", "listed twice"),
        ("properties = { a = { mx = 1 } }", "`max`"),
        ("properties = { a = {} }", "a property is"),
        ("properties = { a = { max = nan } }", "finite"),
        ("properties = { a = { min = 2, max = 1 } }", "no value could pass"),
        ("properties = { a = { worse_by = 1 } }", "needs `min` or `max`"),
        ("properties = { a = { min = 1, worse_by = -1 } }", "negative"),
        ("properties = { a = { regex = '(' } }", "unclosed"),
        ("properties = { a = { regex = 'a)|(b' } }", "unopened"),
        ("coverage = { file = 'a', min = 0.9 }", "percent"),
    ] {
        let error = config::parse(&format!("[expect]\n{line}")).expect_err(line);
        assert!(error.contains("line 2") && error.contains(words), "{error}");
    }
}

#[test]
fn a_list_with_a_repeated_test_or_of_a_later_format_is_refused() {
    for (text, words) in [
        ("a\nb\na", "line 3 repeats"),
        ("# sealrun test list, format 4", "newer"),
        ("# sealrun test list, format 3\n0 cases of a", "line 2 must have at least one case"),
        ("# sealrun test list, format 3\n1 case (2 may skip) of a", "line 2 lets more cases skip"),
        ("# sealrun test list, format 3\n2 cases of f::a[1]", "line 2 must name a function"),
        ("# sealrun test list, format 3\n2 cases of a\n3 cases of a", "line 3 repeats"),
        ("# sealrun test list, format 2\n0x a", "line 2 cannot ask for 0"),
    ] {
        assert!(list::parse(text).is_err_and(|error| error.contains(words)), "{text}");
    }
}

#[test]
fn new_tests_are_allowed_only_on_request_and_the_default_changes_no_digest() {
    let digest = |text: &str| {
        let settings = config::resolve(&config::parse(text).expect("valid keys"), "cpu");
        settings.expect("a profile").terms(".".into(), Vec::new()).digest
    };
    assert!(!expect("").allow_new_tests);
    assert_eq!(digest("expect.allow_new_tests = false"), digest(""));
    assert_ne!(digest("expect.allow_new_tests = true"), digest(""));
    let stored = serde_json::json!(expect("")).to_string();
    assert!(!stored.contains("allow_new_tests") && !stored.contains("pinned_cases"), "{stored}");
}
