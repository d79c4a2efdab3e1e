//! Removes what sealrun made for its own use: temporary files, and folders that it has finished with.
//!
//! Nothing here knows of a user's file. The `project` crate decides which runs and caches go.

mod temporary;
pub mod trash;

pub use self::temporary::{
    TEMPORARY, TemporaryFolder, clear_folders_of_suites, suite_folder_in, temporary_folder_in,
    temporary_in,
};

/// Call this as a command starts, before it has started a thread.
pub fn at_start() {
    crate::privacy::tighten();
    temporary::clear_hidden();
}

/// Call this as a command ends, when its temporary files are gone.
pub fn at_end() {
    crate::hashes::save();
    temporary::close_journal();
    trash::finish();
}
