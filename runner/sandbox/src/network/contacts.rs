//! Counts the suite's connections, for the record.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::threads::lock;
use model::ContactOutcome;
use model::network::Contact;

const MOST_CONTACTS: usize = 1000;

#[derive(Default)]
pub struct ContactCounts(Mutex<BTreeMap<(String, u16, ContactOutcome), u64>>);

impl ContactCounts {
    pub fn note(&self, host: &str, port: u16, outcome: ContactOutcome) {
        let mut counts = lock(&self.0);
        let key = (host.to_owned(), port, outcome);
        let fits = counts.len() < MOST_CONTACTS || counts.contains_key(&key);
        *counts.entry(if fits { key } else { ("*".into(), 0, outcome) }).or_default() += 1;
    }

    pub fn begin<'a>(&'a self, host: &'a str, port: u16) -> PendingContact<'a> {
        PendingContact { counts: self, host, port, outcome: ContactOutcome::Unreachable }
    }

    pub fn list(&self) -> Vec<Contact> {
        let mut contacts = Vec::new();
        for ((host, port, outcome), connections) in lock(&self.0).clone() {
            contacts.push(Contact { host, port, outcome, connections });
        }
        contacts
    }
}

/// A connection that counts as unreachable unless it is settled, as when the run ends first.
pub struct PendingContact<'a> {
    counts: &'a ContactCounts,
    host: &'a str,
    port: u16,
    outcome: ContactOutcome,
}

impl PendingContact<'_> {
    pub fn settle(mut self, outcome: ContactOutcome) {
        self.outcome = outcome;
    }
}

impl Drop for PendingContact<'_> {
    fn drop(&mut self) {
        self.counts.note(self.host, self.port, self.outcome);
    }
}
