//! Reads which lines and branches ran from a Cobertura or LCOV report.

use std::collections::{BTreeMap, HashMap};
use std::io::BufRead;

use super::xml::{self, Element, Parsed, XmlItem};
use model::Coverage;

/// Whether each line of each file ran. A line that several reports or records list counts once.
#[derive(Default)]
pub struct Lines {
    ran: BTreeMap<String, BTreeMap<u64, bool>>,
    /// By file and name, how many of some branches were taken and how many there are. LCOV names each
    /// branch. Cobertura only counts those of a line, so of several counts the best one stands.
    branches: HashMap<(String, String), (usize, usize)>,
    measures_branches: bool,
}

impl Lines {
    /// `name` is what messages call the report.
    pub fn add(&mut self, report: impl BufRead, name: &str) -> Result<(), String> {
        self.read(report)
            .map_err(|cause| format!("{name} is not a whole Cobertura or LCOV report: {cause}"))
    }

    fn read(&mut self, mut report: impl BufRead) -> Parsed {
        let head = report.fill_buf()?;
        let bom = if head.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 };
        // LCOV is ASCII, so a report that starts as UTF-16 does is XML too.
        let is_xml = matches!(head[bom..].trim_ascii_start(), [b'<' | 0xfe | 0xff, ..]);
        report.consume(bom);
        if is_xml { self.cobertura(report) } else { self.lcov(report) }
    }

    fn note_line(&mut self, file: &str, number: &str, hits: &str) -> Parsed {
        let (number, hits) = (number.trim().parse()?, hits.trim().parse::<f64>()?);
        *self.ran.entry(file.to_owned()).or_default().entry(number).or_default() |= hits > 0.0;
        Ok(())
    }

    fn note_branches(&mut self, file: &str, name: &str, taken: usize, all: usize) -> Parsed {
        if taken > all || all > 1 << 20 {
            return Err(format!("it says that {taken} of {all} branches were taken").into());
        }
        let known = self.branches.entry((file.to_owned(), name.to_owned())).or_default();
        *known = (known.0.max(taken), known.1.max(all));
        self.measures_branches = true;
        Ok(())
    }

    fn cobertura_line(&mut self, file: Option<&str>, line: &Element) -> Parsed {
        let (Some(file), Some(number), Some(hits)) = (file, line.get("number")?, line.get("hits")?)
        else {
            return Err("a <line> lacks its file or its hits".into());
        };
        self.note_line(file, &number, &hits)?;
        // The branches are written as `50% (1/2)`.
        let Some(text) = line.get("condition-coverage")? else { return Ok(()) };
        let counts = text.split(['(', ')']).nth(1).and_then(|part| part.split_once('/'));
        let (taken, all) = counts.ok_or("a `condition-coverage` lacks its counts")?;
        self.note_branches(file, &number, taken.trim().parse()?, all.trim().parse()?)
    }

    fn cobertura(&mut self, report: impl BufRead) -> Parsed {
        let mut claimed = None;
        let (mut listed, mut sources) = (0, 0);
        let mut package = String::new();
        let mut file = None;
        let mut classes = HashMap::new();
        xml::read(report, |item| {
            let XmlItem::Open(element) = item else { return Ok(()) };
            match element.tag() {
                "coverage" => {
                    claimed = Some(element.count("lines-valid")?);
                    // For code with no branch, coverage.py writes a rate of 1 if it looked, and else 0.
                    self.measures_branches |= element.count("branches-valid")? == 0
                        && element.get("branch-rate")?.is_some_and(|rate| rate == "1");
                }
                "source" => sources += 1,
                "package" => package = element.get("name")?.unwrap_or_default(),
                "class" => {
                    file = element.get("filename")?;
                    // A file's name is relative to one of the sources, and the report does not say
                    // to which. A class that comes again is then of another file.
                    if sources > 1
                        && let Some(file) = &mut file
                    {
                        let class = (package.clone(), file.clone(), element.get("name")?);
                        let times = classes.entry(class).or_insert(0);
                        *times += 1;
                        *file = format!("{package}\0{file}\0{times}");
                    }
                }
                "line" => {
                    listed += 1;
                    self.cobertura_line(file.as_deref(), element)?;
                }
                _ => {}
            }
            Ok(())
        })?;
        match claimed {
            None => Err("it has no <coverage>".into()),
            Some(claimed) if claimed > listed => Err(format!(
                "it counts {claimed} lines and lists {listed}, as when two files get one name; \
                 measure from the folder above both"
            )
            .into()),
            Some(_) => Ok(()),
        }
    }

    fn lcov(&mut self, text: impl BufRead) -> Parsed {
        let mut file = None;
        for line in text.split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(line.trim_ascii());
            match line.split_once(':') {
                Some(("SF", name)) => file = Some(name.to_owned()),
                Some(("DA", rest)) => {
                    let mut fields = rest.split(',');
                    let (Some(file), Some(number), Some(hits)) =
                        (&file, fields.next(), fields.next())
                    else {
                        return Err("a DA line lacks its file or its hits".into());
                    };
                    self.note_line(file, number, hits)?;
                }
                Some(("BRDA", rest)) => {
                    let (Some(file), Some((name, times))) = (&file, rest.rsplit_once(',')) else {
                        return Err("a BRDA line lacks its file or its count".into());
                    };
                    // A dash stands for a branch whose condition was never reached.
                    let is_taken = times != "-" && times.parse::<f64>()? > 0.0;
                    self.note_branches(file, name, is_taken.into(), 1)?;
                }
                None if line == "end_of_record" => file = None,
                _ => {}
            }
        }
        if file.is_some() { Err("it is cut short".into()) } else { Ok(()) }
    }

    pub fn totals(&self) -> Coverage {
        let all = || self.ran.values().flat_map(BTreeMap::values);
        let lines = all().count();
        let no_lines = "the coverage report lists no line of code";
        Coverage {
            covered: all().filter(|ran| **ran).count(),
            lines,
            covered_branches: self.branches.values().map(|(taken, _)| taken).sum(),
            branches: self.branches.values().map(|(_, all)| all).sum(),
            measures_branches: self.measures_branches,
            error: if lines == 0 { Some(no_lines.into()) } else { None },
        }
    }
}

#[cfg(test)]
mod tests {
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
        let lcov =
            "SF:a\nDA:1,1\nDA:2,0\nDA:3,0\nend_of_record\nSF:a\nDA:2,5,hash\nend_of_record\n";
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
}
