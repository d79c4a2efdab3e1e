//! Pairs each mutation with the tests that reach it, and puts the most telling ones first.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::sources::Source;
use common::{Error, Result};
use model::{MutantKind, Outcome, Run, Test};
use tools::runners::{ExtraResults, Mutation};

pub struct Candidate<'a> {
    pub mutation: &'a Mutation,
    pub original: &'a [u8],
}

impl Candidate<'_> {
    /// The file's content with this mutation.
    pub fn content(&self) -> Vec<u8> {
        let mut content = self.original.to_vec();
        for (start, end, text) in self.mutation.edits.iter().rev() {
            content.splice(start..end, text.bytes());
        }
        content
    }

    /// As `prove --patch` takes it.
    pub fn patch(&self) -> Vec<u8> {
        let (name, content) = (&self.mutation.place.file, self.content());
        diffy::DiffOptions::new()
            .set_original_filename(format!("a/{name}"))
            .set_modified_filename(format!("b/{name}"))
            .create_patch_bytes(self.original, &content)
            .to_bytes()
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
            index.filter(|_| !reach.has_gaps).map(|index| map.with_gaps.remove(&index));
            for (file, lines) in &reach.lines {
                lines
                    .iter()
                    .for_each(|line| map.lines.entry((file, *line)).or_default().push(index));
            }
        }
        map
    }

    /// The tests that were seen to depend on the code of `mutation`.
    pub fn reaching(&self, mutation: &'a Mutation) -> BTreeSet<usize> {
        // A function on one line has that line run when it is defined.
        let is_definition = mutation.reach.0 == mutation.function;
        let found =
            Vec::from_iter(self.visitors(mutation).filter(|test| test.is_some() || !is_definition));
        if found.contains(&&None) || mutation.is_cached && !found.is_empty() {
            return (0..self.tests.len()).collect();
        }
        found.into_iter().flatten().copied().collect()
    }

    /// Whether the code of `mutation` ran before any test did.
    pub fn runs_at_load(&self, mutation: &'a Mutation) -> bool {
        self.visitors(mutation).any(Option::is_none)
    }

    fn visitors(&self, mutation: &'a Mutation) -> impl Iterator<Item = &Option<usize>> {
        let (file, (first, last)) = (mutation.place.file.as_str(), mutation.reach);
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
    sources: &'a BTreeMap<String, Source>,
    extra_results: &'a ExtraResults,
    map: &LineMap<'a>,
) -> Result<Vec<Candidate<'a>>> {
    let mut all = Vec::new();
    for (name, (size, mutations)) in &extra_results.mutations {
        let Some(source) = sources.get(name) else { continue };
        let fits = |mutation: &Mutation| {
            let bounds = mutation.edits.iter().flat_map(|(start, end, _)| [start, end]);
            mutation.place.file == *name && bounds.chain([size]).is_sorted()
        };
        if *size != source.content.len() || !mutations.iter().all(fits) {
            return Err(
                Error::refused(format!("{name} changed while the suite ran")).cure("run it again")
            );
        }
        let is_used = || mutations.iter().any(|mutation| !map.reaching(mutation).is_empty());
        let is_changed = |mutation: &&Mutation| {
            let (first, last) = if mutation.kind == MutantKind::Body {
                mutation.reach
            } else {
                (mutation.place.line, mutation.place.line)
            };
            source
                .changed
                .as_ref()
                .is_none_or(|lines| lines.range(first..=last.max(first)).next().is_some())
        };
        if source.needs_tests || is_used() {
            all.extend(
                mutations
                    .iter()
                    .filter(is_changed)
                    .map(|mutation| Candidate { mutation, original: &source.content }),
            );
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
