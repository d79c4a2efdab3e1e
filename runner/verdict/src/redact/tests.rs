//! A declared secret is found in each form that programs give it.

use super::*;
use crate::tests::runs::run;
use model::expect::Expect;

fn redactor(secret: &str) -> Redactor {
    Redactor::new(&[secret.as_bytes()]).expect("a short secret")
}

fn clean(redactor: &Redactor, text: &str, scope: Scope) -> String {
    let mut text = text.to_owned();
    redactor.text(&mut text, scope);
    text.replace(REDACTED, "#")
}

#[test]
fn a_secret_goes_in_any_letter_case_and_however_often_it_was_escaped() {
    let redactor = redactor("Zq<é \"\nz");
    for form in [
        "Zq<é \"\nz",
        "zQ<é \"\r\nZ",
        r#"Zq<\xe9 "\nz"#,
        r#"Zq<\u00e9 \"\nz"#,
        r#"Zq<\\u00e9 \\\"\\nz"#,
        "Zq&lt;&#233; &quot;&#xA;z",
        "Zq&amp;lt;é &amp;quot;&amp;#10;z",
        "Zq%3C%C3%A9+%22%0Az",
        "Zq%253C%25C3%25A9%2B%2522%250Az",
    ] {
        assert_eq!(clean(&redactor, &format!("({form})"), Scope::Values), "(#)", "{form}");
    }
}

#[test]
fn a_piece_of_a_secret_goes_only_where_text_gets_cut() {
    let redactor = redactor("Zqa0Zqb1Zqc2Zqd3Zqe4Zqf5");
    let cut = "'Zqa0Zqb1Zqc...d3Zqe4Zqf5' Zqa0Zqb1Z";
    assert_eq!(clean(&redactor, cut, Scope::Pieces), "'#...#' Zqa0Zqb1Z");
    assert_eq!(clean(&redactor, cut, Scope::Patterns), cut);
}

#[test]
fn the_word_after_a_secret_option_goes() {
    let mut words = ["--password", "a", "--token", "-v", "--name", "b"].map(String::from);
    Redactor::default().words(&mut words);
    assert_eq!(words, ["--password", REDACTED, "--token", "-v", "--name", "b"]);
}

#[test]
fn tests_that_differ_only_in_a_password_stay_apart() {
    let mut run = run("passed=t[a://b:1@c] passed=t[a://b:2@c]");
    let before = Redactor::default().run(&mut run, &Expect::default()).expect("the ids changed");
    assert_eq!(before.tests[0].id.as_str(), "t[a://b:1@c]");
    let ids: Vec<_> = run.tests.iter().map(|test| test.id.as_str()).collect();
    assert_eq!(ids, ["t[a://REDACTED@c]", "t[a://REDACTED@c] (2)"]);
}
