//! Reads a Cobertura report.
//!
//! Most writers list a class's lines, and some of them again under each `<method>`. Istanbul adds a
//! function's first line there, with its calls for hits. So a method's line counts only where the
//! class's own lines are not the whole: where it has none, or where the report's total needs more.

use std::collections::{HashMap, HashSet};
use std::io::BufRead;

use super::Lines;
use crate::runners::xml::{self, Element, Parsed, XmlItem};

struct ListedLine {
    file: String,
    number: String,
    hits: String,
    /// Such as `50% (1/2)`.
    branches: Option<String>,
}

impl ListedLine {
    fn of(file: Option<&String>, line: &Element) -> Parsed<Self> {
        let (Some(file), Some(number), Some(hits)) = (file, line.get("number")?, line.get("hits")?)
        else {
            return Err("a <line> lacks its file or its hits".into());
        };
        Ok(Self { file: file.clone(), number, hits, branches: line.get("condition-coverage")? })
    }

    fn add_to(&self, lines: &mut Lines) -> Parsed {
        lines.note_line(&self.file, &self.number, &self.hits)?;
        let Some(text) = &self.branches else { return Ok(()) };
        let counts = text.split(['(', ')']).nth(1).and_then(|part| part.split_once('/'));
        let (taken, all) = counts.ok_or("a `condition-coverage` lacks its counts")?;
        lines.note_branches(&self.file, &self.number, taken.trim().parse()?, all.trim().parse()?)
    }
}

#[derive(Default)]
struct CoberturaParser {
    /// How many lines the report counts, and how many have been taken from it.
    claimed: Option<usize>,
    listed: usize,
    sources: usize,
    package: String,
    /// How often each class has come.
    classes: HashMap<(String, String, Option<String>), usize>,
    file: Option<String>,
    is_in_methods: bool,
    /// The numbers of the open class's own lines, and the lines of its methods.
    own: HashSet<String>,
    of_methods: Vec<ListedLine>,
    /// The lines that only a method lists, in classes that have lines of their own.
    spare: Vec<ListedLine>,
}

impl CoberturaParser {
    fn open(&mut self, element: &Element, lines: &mut Lines) -> Parsed {
        match element.tag() {
            "coverage" => {
                self.claimed = Some(element.count("lines-valid")?);
                // For code with no branch, coverage.py writes a rate of 1 if it looked, and else 0.
                lines.measures_branches |= element.count("branches-valid")? == 0
                    && element.get("branch-rate")?.is_some_and(|rate| rate == "1");
            }
            "source" => self.sources += 1,
            "package" => self.package = element.get("name")?.unwrap_or_default(),
            "class" => self.open_class(element)?,
            "methods" | "method" => self.is_in_methods = true,
            "line" => {
                let line = ListedLine::of(self.file.as_ref(), element)?;
                if self.is_in_methods {
                    self.of_methods.push(line);
                } else {
                    self.take(&line, lines)?;
                    self.own.insert(line.number);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn open_class(&mut self, element: &Element) -> Parsed {
        self.file = element.get("filename")?;
        // A file's name is relative to one of the sources, and the report does not say to which. A
        // class that comes again is then of another file.
        if self.sources > 1
            && let Some(file) = &mut self.file
        {
            let class = (self.package.clone(), file.clone(), element.get("name")?);
            let times = self.classes.entry(class).or_insert(0);
            *times += 1;
            *file = format!("{}\0{file}\0{times}", self.package);
        }
        Ok(())
    }

    fn close(&mut self, tag: &str, lines: &mut Lines) -> Parsed {
        if matches!(tag, "methods" | "method") {
            self.is_in_methods = false;
        } else if tag == "class" {
            let own = std::mem::take(&mut self.own);
            for line in std::mem::take(&mut self.of_methods) {
                if own.is_empty() {
                    self.take(&line, lines)?;
                } else if !own.contains(&line.number) {
                    self.spare.push(line);
                }
            }
        }
        Ok(())
    }

    fn take(&mut self, line: &ListedLine, lines: &mut Lines) -> Parsed {
        self.listed += 1;
        line.add_to(lines)
    }
}

pub fn read(report: impl BufRead, lines: &mut Lines) -> Parsed {
    let mut parser = CoberturaParser::default();
    xml::read(report, |item| match item {
        XmlItem::Open(element) => parser.open(element, lines),
        XmlItem::Close(tag) => parser.close(tag, lines),
        XmlItem::Text(_) => Ok(()),
    })?;
    let claimed = parser.claimed.ok_or("it has no <coverage>")?;
    if claimed > parser.listed {
        for line in std::mem::take(&mut parser.spare) {
            parser.take(&line, lines)?;
        }
    }
    let listed = parser.listed;
    if claimed > listed {
        return Err(format!(
            "it counts {claimed} lines and lists {listed}, as when two files get one name; measure \
             from the folder above both"
        )
        .into());
    }
    Ok(())
}
