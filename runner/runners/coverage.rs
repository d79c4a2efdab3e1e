//! Reads which lines ran from a Cobertura or LCOV report.

use std::collections::BTreeMap;
use std::io::BufRead;

use quick_xml::Reader;
use quick_xml::events::Event;

use super::junit::{DEEPEST, attribute};
use crate::model::Coverage;

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// Whether each line of each file ran. A line that several reports or records list counts once.
#[derive(Default)]
pub struct Lines(BTreeMap<String, BTreeMap<u64, bool>>);

impl Lines {
    /// `name` is what messages call the report.
    pub fn add(&mut self, mut report: impl BufRead, name: &str) -> Result<(), String> {
        let mut read = || -> Outcome {
            let head = report.fill_buf()?;
            let bom = if head.starts_with(b"\xef\xbb\xbf") { 3 } else { 0 };
            let is_xml = head[bom..].trim_ascii_start().starts_with(b"<");
            report.consume(bom);
            if is_xml { self.cobertura(&mut report) } else { self.lcov(&mut report) }
        };
        read().map_err(|cause| format!("{name} is not a whole Cobertura or LCOV report: {cause}"))
    }

    fn note(&mut self, file: &str, number: &str, hits: &str) -> Outcome {
        let (number, hits) = (number.trim().parse()?, hits.trim().parse::<f64>()?);
        *self.0.entry(file.to_owned()).or_default().entry(number).or_default() |= hits > 0.0;
        Ok(())
    }

    fn cobertura(&mut self, xml: impl BufRead) -> Outcome {
        let mut reader = Reader::from_reader(xml);
        let (mut buffer, mut file) = (Vec::new(), None);
        let mut depth = 0usize;
        loop {
            let event = reader.read_event_into(&mut buffer)?;
            depth = (depth + usize::from(matches!(event, Event::Start(_))))
                .saturating_sub(matches!(event, Event::End(_)).into());
            match event {
                _ if depth > DEEPEST => {
                    return Err(format!("its elements nest more than {DEEPEST} deep").into());
                }
                Event::Start(element) | Event::Empty(element) => match element.name().0 {
                    "class" => file = attribute(&element, "filename")?,
                    "line" => {
                        let line = attribute(&element, "number")?.zip(attribute(&element, "hits")?);
                        let (file, (number, hits)) =
                            file.as_ref().zip(line).ok_or("a <line> lacks its file or its hits")?;
                        self.note(file, &number, &hits)?;
                    }
                    _ => {}
                },
                Event::End(element) if element.name().0 == "coverage" => return Ok(()),
                Event::Eof => return Err("no <coverage> ends in it".into()),
                _ => {}
            }
            buffer.clear();
        }
    }

    fn lcov(&mut self, text: impl BufRead) -> Outcome {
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
