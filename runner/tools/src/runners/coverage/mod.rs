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
mod tests;
