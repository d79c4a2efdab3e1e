//! Pairs each mutation with the tests that reach it, and puts those first that are likeliest to survive.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::edits;
use super::sources::SourceFiles;
use common::{Error, Result};
use model::{MutantKind, Outcome, Run, Test};
use tools::runners::{ExtraResults, Mutation};

pub struct Candidate<'a> {
    pub mutation: &'a Mutation,
    pub original: &'a [u8],
}

impl<'a> Candidate<'a> {
    /// Whether it empties a whole function.
    pub fn is_body(&self) -> bool {
        self.mutation.kind == MutantKind::Body
    }

    /// The file and the first line of the function that it is in.
    pub fn function(&self) -> (&'a str, u32) {
        (&self.mutation.place.file, self.mutation.function)
    }

    /// The file's content with this mutation.
    pub fn content(&self) -> Vec<u8> {
        edits::applied(self.original, &self.mutation.edits)
    }

    pub fn patch(&self) -> Vec<u8> {
        edits::patch(&self.mutation.place.file, self.original, &self.content())
    }
}

/// Which of the tests that passed in the baseline ran each line. A test is known by its index.
pub struct LineMap<'a> {
    pub tests: Vec<&'a Test>,
    /// None stands for the time before any test.
    lines: BTreeMap<(&'a str, u32), Vec<Option<usize>>>,
    /// The tests that may have run any line unseen.
    with_gaps: BTreeSet<usize>,
}

impl<'a> LineMap<'a> {
    pub fn new(baseline: &'a Run, extra_results: &'a ExtraResults) -> Self {
        let tests =
            Vec::from_iter(baseline.tests.iter().filter(|test| test.outcome == Outcome::Passed));
        let indices: HashMap<_, _> =
            tests.iter().enumerate().map(|(index, test)| (&test.id, index)).collect();
        let mut map = Self { with_gaps: (0..tests.len()).collect(), tests, lines: BTreeMap::new() };
        for reach in &extra_results.reach {
            let index = reach.id.as_ref().and_then(|id| indices.get(id)).copied();
            if index.is_none() && reach.id.is_some() {
                continue;
            }
            if !reach.has_gaps
                && let Some(index) = index
            {
                map.with_gaps.remove(&index);
            }
            for (file, lines) in &reach.lines {
                for line in lines {
                    map.lines.entry((file, *line)).or_default().push(index);
                }
            }
        }
        map
    }

    /// The tests that were seen to depend on the code of `mutation`.
    pub fn reaching(&self, mutation: &'a Mutation) -> BTreeSet<usize> {
        // A function on one line has that line run when it is defined.
        let is_definition = mutation.reach.0 == mutation.function;
        let mut found = Vec::from_iter(self.tests_on_lines(mutation));
        found.retain(|test| test.is_some() || !is_definition);
        if found.contains(&&None) || mutation.is_cached && !found.is_empty() {
            return (0..self.tests.len()).collect();
        }
        found.into_iter().flatten().copied().collect()
    }

    /// Whether the code of `mutation` ran before any test did.
    pub fn runs_at_load(&self, mutation: &'a Mutation) -> bool {
        self.tests_on_lines(mutation).any(Option::is_none)
    }

    /// The tests that ran any line of `mutation`.
    fn tests_on_lines(&self, mutation: &'a Mutation) -> impl Iterator<Item = &Option<usize>> {
        let file = mutation.place.file.as_str();
        let (first, last) = mutation.reach;
        self.lines.range((file, first)..=(file, last.max(first))).flat_map(|(_, tests)| tests)
    }

    /// The tests that could notice `mutation`, the likeliest first.
    pub fn tests_for(&self, mutation: &'a Mutation) -> Vec<usize> {
        let reaching = self.reaching(mutation);
        reaching.iter().chain(self.with_gaps.difference(&reaching)).copied().collect()
    }

    pub fn seconds(&self, tests: &[usize]) -> f64 {
        tests.iter().map(|test| self.tests[*test].seconds).sum()
    }
}

pub fn list<'a>(
    sources: &'a SourceFiles,
    extra_results: &'a ExtraResults,
    map: &LineMap<'a>,
) -> Result<Vec<Candidate<'a>>> {
    let mut all = Vec::new();
    for (name, (size, mutations)) in &extra_results.mutations {
        let Some(source) = sources.get(name) else { continue };
        let fits = |it: &Mutation| it.place.file == *name && edits::fit(&it.edits, *size);
        if *size != source.content.len() || !mutations.iter().all(fits) {
            return Err(
                Error::refused(format!("{name} changed while the suite ran")).cure("run it again")
            );
        }
        let is_used = || mutations.iter().any(|mutation| !map.reaching(mutation).is_empty());
        if !source.needs_tests && !is_used() {
            continue;
        }
        for mutation in mutations {
            let candidate = Candidate { mutation, original: &source.content };
            let line = mutation.place.line;
            let (first, last) = if candidate.is_body() { mutation.reach } else { (line, line) };
            let touches =
                |changed: &BTreeSet<_>| changed.range(first..=last.max(first)).next().is_some();
            if source.changed.as_ref().is_none_or(touches) {
                all.push(candidate);
            }
        }
    }
    // Code that few tests reach is the quickest to try, and the likeliest to be poorly tested.
    all.sort_by_cached_key(|Candidate { mutation, .. }| {
        let reaching = Vec::from_iter(map.reaching(mutation));
        let cost = map.seconds(&reaching) + 0.005 * reaching.len() as f64;
        (reaching.is_empty(), mutation.kind, cost.max(0.0).to_bits())
    });
    Ok(all)
}
