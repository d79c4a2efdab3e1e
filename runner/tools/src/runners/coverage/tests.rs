//! Reading coverage reports.

use super::*;
use common::random_input::{for_each_seed, mangled};

/// The same random lines as Cobertura and as LCOV, with how many ran and how many there are.
fn reports(random: &mut fastrand::Rng) -> ([String; 2], (usize, usize)) {
    let (mut xml, mut lcov, mut totals) = (String::new(), String::new(), (0, 0));
    for file in 0..random.usize(1..4) {
        xml += &format!("<class filename='f{file}'><lines>");
        lcov += &format!("SF:f{file}\n");
        for line in 1..random.usize(2..9) {
            let hits = random.usize(..3);
            xml += &format!("<line number='{line}' hits='{hits}'/>");
            lcov += &format!("DA:{line},{hits}\n");
            totals = (totals.0 + usize::from(hits > 0), totals.1 + 1);
        }
        xml += "</lines></class>";
        lcov += "end_of_record\n";
    }
    ([format!("<coverage>{xml}</coverage>"), lcov], totals)
}

fn figures(report: &[u8]) -> Option<(usize, usize)> {
    let mut lines = Lines::default();
    lines.add(report, "it").ok()?;
    Some((lines.totals().covered, lines.totals().lines))
}

#[test]
fn both_formats_give_the_figures_that_were_written() {
    for_each_seed(|random| {
        let (reports, totals) = reports(random);
        for report in reports {
            let as_on_windows = format!("\u{feff}{}", report.replace('\n', "\r\n"));
            assert_eq!(figures(report.as_bytes()), Some(totals));
            assert_eq!(figures(as_on_windows.as_bytes()), Some(totals));
            let found = figures(&mangled(random, report.as_bytes()));
            assert!(found.is_none_or(|(covered, lines)| covered <= lines));
        }
    });
}

#[test]
fn a_cobertura_report_that_is_cut_anywhere_is_refused() {
    for_each_seed(|random| {
        let ([xml, _], _) = reports(random);
        assert_eq!(figures(&xml.as_bytes()[..random.usize(1..xml.len())]), None);
    });
}

fn totals(report: &str) -> Result<Coverage, String> {
    let mut lines = Lines::default();
    lines.add(report.as_bytes(), "it")?;
    Ok(lines.totals())
}

/// Has one class of the same name for each of `hits`.
fn cobertura(hits: &[u8], sources: usize, attributes: &str) -> String {
    let class =
        |hits| format!("<class name='a' filename='a'><line number='1' hits='{hits}'/></class>");
    let classes: String = hits.iter().map(class).collect();
    let sources = "<source>/</source>".repeat(sources);
    format!("<coverage {attributes}>{sources}<package name='.'>{classes}</package></coverage>")
}

#[test]
fn a_line_that_is_listed_again_counts_once_unless_it_may_be_of_another_source() {
    let lcov = "SF:a\nDA:1,1\nDA:2,0\nDA:3,0\nend_of_record\nSF:a\nDA:2,5,hash\nend_of_record\n";
    for (report, expected) in [
        (lcov.to_owned(), (2, 3)),
        (cobertura(&[1, 0], 1, ""), (1, 1)),
        (cobertura(&[1, 0], 2, ""), (1, 2)),
        (cobertura(&[1, 1], 2, "lines-valid='2'"), (2, 2)),
    ] {
        assert_eq!(figures(report.as_bytes()), Some(expected), "{report}");
    }
}

#[test]
fn a_methods_line_counts_only_where_the_classs_own_lines_are_not_the_whole() {
    let listed = |lines: &[(u8, u8)]| -> String {
        lines.iter().map(|(line, hits)| format!("<line number='{line}' hits='{hits}'/>")).collect()
    };
    for (of_method, own, claimed, expected) in [
        (&[(2, 1), (3, 0)][..], &[(2, 1), (3, 0)][..], 2, Some((1, 2))),
        // Istanbul lists a function's first line, which may have a statement that never ran.
        (&[(1, 5)], &[(2, 1), (3, 0)], 2, Some((1, 2))),
        (&[(1, 5)], &[(2, 1), (3, 0)], 0, Some((1, 2))),
        (&[(3, 5)], &[(2, 1), (3, 0)], 2, Some((1, 2))),
        // grcov has left the methods' lines out of the class's.
        (&[(2, 0), (3, 0)], &[(1, 1)], 3, Some((1, 3))),
        (&[(2, 1), (3, 0)], &[], 0, Some((1, 2))),
        // Lines that come twice do not make up for those that are missing.
        (&[(2, 1), (3, 1)], &[(2, 1), (3, 1)], 4, None),
    ] {
        let (of_method, own) = (listed(of_method), listed(own));
        let report = format!(
            "<coverage lines-valid='{claimed}'><class filename='a'><methods><method><lines>\
             {of_method}</lines></method></methods><lines>{own}</lines></class></coverage>"
        );
        assert_eq!(figures(report.as_bytes()), expected, "{report}");
    }
}

#[test]
fn a_report_that_was_merged_or_cut_says_why_it_is_refused() {
    for (report, words) in [
        (cobertura(&[1], 2, "") + &cobertura(&[0], 2, ""), "a second document"),
        (cobertura(&[1], 2, "lines-valid='2'"), "counts 2 lines and lists 1"),
        ("SF:a\nDA:1,1\n".to_owned(), "it is cut short"),
        ("DA:1,1\n".to_owned(), "lacks its file"),
    ] {
        assert!(totals(&report).is_err_and(|error| error.contains(words)), "{report}");
    }
}

#[test]
fn branches_are_counted_where_they_were_measured() {
    let xml = |taken| {
        let line = format!("<line number='1' hits='1' condition-coverage='?% ({taken}/2)'/>");
        format!("<coverage><class filename='a'>{line}</class></coverage>")
    };
    let lcov = |times| {
        let branches = format!("BRDA:1,0,to 2,4\nBRDA:1,0,to 3,-\nBRDA:1,0,to 3,{times}");
        format!("SF:a\nDA:1,1\n{branches}\nend_of_record\n")
    };
    for (report, expected) in [
        (xml(2), (2, 2, true)),
        (xml(1), (1, 2, true)),
        (lcov(2), (2, 2, true)),
        (lcov(0), (1, 2, true)),
        (cobertura(&[1], 1, ""), (0, 0, false)),
        (cobertura(&[1], 1, "branch-rate='1'"), (0, 0, true)),
        ("SF:a\nDA:1,1\nend_of_record\n".to_owned(), (0, 0, false)),
    ] {
        let found = totals(&report).expect("a whole report");
        assert_eq!((found.covered_branches, found.branches, found.measures_branches), expected);
    }
}
