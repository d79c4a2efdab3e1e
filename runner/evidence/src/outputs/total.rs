//! A running count of what one checkout's runs hold.

use std::{fs, io};

use crate::{Runs, locks};
use files::tree;

/// In a checkout's folder. It spares each run from counting the held files.
const TOTAL: &str = "held-total";

/// Equal bytes count once.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct HeldTotal {
    pub files: usize,
    pub bytes: u64,
}

impl Runs {
    pub fn held_total(&self) -> HeldTotal {
        let text = fs::read_to_string(self.folder.join(TOTAL)).unwrap_or_default();
        let (files, bytes) = text.split_once(' ').unwrap_or_default();
        HeldTotal { files: files.parse().unwrap_or(0), bytes: bytes.parse().unwrap_or(0) }
    }

    pub(super) fn set_total(&self, total: HeldTotal) -> io::Result<()> {
        let file = self.folder.join(TOTAL);
        match total.files {
            0 => tree::remove(&file),
            count => files::write_atomically(&file, format!("{count} {}", total.bytes).as_bytes()),
        }
    }

    pub(super) fn add_to_total(&self, added: HeldTotal) -> io::Result<()> {
        if added.files == 0 {
            return Ok(());
        }
        let _lock = locks::lock_folder(&self.folder)?;
        let before = self.held_total();
        let bytes = before.bytes.saturating_add(added.bytes);
        self.set_total(HeldTotal { files: before.files + added.files, bytes })
    }
}
