//! Reads which lines and branches ran from a Cobertura or LCOV report.

mod cobertura;

use std::collections::{BTreeMap, HashMap};
use std::io::BufRead;

use super::xml::Parsed;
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
        if is_xml { cobertura::read(report, self) } else { self.lcov(report) }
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
mod tests;
