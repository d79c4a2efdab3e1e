//! Reads which lines and branches ran from a Cobertura or LCOV report.

use std::collections::{BTreeMap, HashMap};
use std::io::BufRead;

use super::xml::{self, Node, Parsed};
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
    pub fn add(&mut self, mut report: impl BufRead, name: &str) -> Result<(), String> {
        let mut read = || -> Parsed {
            let head = report.fill_buf()?;
            let bom = if head.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 };
            // LCOV is ASCII, so a report that starts as UTF-16 does is XML too.
            let is_xml = matches!(head[bom..].trim_ascii_start(), [b'<' | 0xfe | 0xff, ..]);
            report.consume(bom);
            if is_xml { self.cobertura(&mut report) } else { self.lcov(&mut report) }
        };
        read().map_err(|cause| format!("{name} is not a whole Cobertura or LCOV report: {cause}"))
    }

    fn note(&mut self, file: &str, number: &str, hits: &str) -> Parsed {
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

    fn cobertura(&mut self, report: impl BufRead) -> Parsed {
        let (mut claimed, mut listed, mut sources) = (None, 0, 0);
        let (mut package, mut file, mut classes) = (String::new(), None, HashMap::new());
        xml::read(report, |node| {
            let Node::Open(element) = node else { return Ok(()) };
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
                    if let Some(file) = file.as_mut().filter(|_| sources > 1) {
                        *file = format!("{package}\0{file}");
                        let times =
                            classes.entry((file.clone(), element.get("name")?)).or_insert(0);
                        *times += 1;
                        *file = format!("{file}\0{times}");
                    }
                }
                "line" => {
                    let line = element.get("number")?.zip(element.get("hits")?);
                    let (file, (number, hits)) =
                        file.as_ref().zip(line).ok_or("a <line> lacks its file or its hits")?;
                    listed += 1;
                    self.note(file, &number, &hits)?;
                    // This is written as `50% (1/2)`.
                    if let Some(text) = element.get("condition-coverage")? {
                        let counts =
                            text.split(['(', ')']).nth(1).and_then(|part| part.split_once('/'));
                        let (taken, all) =
                            counts.ok_or("a `condition-coverage` lacks its counts")?;
                        self.note_branches(
                            file,
                            &number,
                            taken.trim().parse()?,
                            all.trim().parse()?,
                        )?;
                    }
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
                    let (file, (number, hits)) = file
                        .as_ref()
                        .zip(fields.next().zip(fields.next()))
                        .ok_or("a DA line lacks its file or its hits")?;
                    self.note(file, number, hits)?;
                }
                Some(("BRDA", rest)) => {
                    let branch = file.as_ref().zip(rest.rsplit_once(','));
                    let (file, (name, times)) =
                        branch.ok_or("a BRDA line lacks its file or its count")?;
                    // A dash stands for a branch whose condition was never reached.
                    let is_taken = times != "-" && times.parse::<f64>()? > 0.0;
                    self.note_branches(file, name, is_taken.into(), 1)?;
                }
                None if line == "end_of_record" => file = None,
                _ => {}
            }
        }
        file.map_or(Ok(()), |_| Err("it is cut short".into()))
    }

    pub fn totals(&self) -> Coverage {
        let all = || self.ran.values().flat_map(BTreeMap::values);
        let (lines, covered) = (all().count(), all().filter(|ran| **ran).count());
        let error = (lines == 0).then(|| "the coverage report lists no line of code".to_owned());
        let covered_branches = self.branches.values().map(|(taken, _)| taken).sum();
        let branches = self.branches.values().map(|(_, all)| all).sum();
        Coverage {
            covered,
            lines,
            covered_branches,
            branches,
            measures_branches: self.measures_branches,
            error,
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
}
