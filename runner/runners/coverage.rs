//! Reads which lines ran from a Cobertura or LCOV report.

use std::collections::{BTreeMap, HashMap};
use std::io::BufRead;

use super::xml::{self, Node, Parsed};
use crate::model::Coverage;

/// Whether each line of each file ran. A line that several reports or records list counts once.
#[derive(Default)]
pub struct Lines(BTreeMap<String, BTreeMap<u64, bool>>);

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
        *self.0.entry(file.to_owned()).or_default().entry(number).or_default() |= hits > 0.0;
        Ok(())
    }

    fn cobertura(&mut self, report: impl BufRead) -> Parsed {
        let (mut claimed, mut listed, mut sources) = (None, 0, 0);
        let (mut package, mut file, mut classes) = (String::new(), None, HashMap::new());
        xml::read(report, |node| {
            let Node::Open(element) = node else { return Ok(()) };
            match element.tag() {
                "coverage" => claimed = Some(element.count("lines-valid")?),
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
                None if line == "end_of_record" => file = None,
                _ => {}
            }
        }
        file.map_or(Ok(()), |_| Err("it is cut short".into()))
    }

    pub fn totals(&self) -> Coverage {
        let all = || self.0.values().flat_map(BTreeMap::values);
        let (lines, covered) = (all().count(), all().filter(|ran| **ran).count());
        let error = (lines == 0).then(|| "the coverage report lists no line of code".to_owned());
        Coverage { covered, lines, error }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::random_input::{for_each_seed, mangled};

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
