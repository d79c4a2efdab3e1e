//! Keeps other users out of sealrun's own folders, which hold copies of private models and files.
//!
//! A folder that is shared on purpose is left as it is: the one that `SEALRUN_STORE` names, one
//! that is a link, and one that has been opened to a team.

use std::fs::{DirBuilder, Metadata};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::{fs, io};

use rustix::fs::Mode;
use rustix::process::{getegid, geteuid, umask};

use crate::state::Locations;
use crate::{path, state};

const SET_GROUP_ID: u32 = 0o2000;

/// Whether a folder allows more than making it would have: by an access list, by write access that
/// the umask withholds, or by a team's group.
fn is_opened_to_a_team(folder: &Path, metadata: &Metadata) -> bool {
    let user = uzers::get_user_by_uid(geteuid().as_raw());
    let own_group = user.map_or(getegid().as_raw(), |user| user.primary_group_id());
    let mode = metadata.mode();
    let has_teams_group = mode & SET_GROUP_ID != 0 || metadata.gid() != own_group;
    let has_access_list =
        rustix::fs::lgetxattr(folder, "system.posix_acl_access", &mut [0; 0][..]).is_ok();
    mode & 0o022 & current_umask() != 0 || mode & 0o070 != 0 && has_teams_group || has_access_list
}

/// It can be read only by setting it, so no other thread may be making a file.
#[allow(clippy::useless_conversion, reason = "a mode has 16 bits on macOS")]
fn current_umask() -> u32 {
    let mask = umask(Mode::empty());
    umask(mask);
    mask.bits().into()
}

/// Closes the folders that exist. An earlier release made them open to all. Call this before any
/// thread is started.
pub fn tighten() {
    let Ok(locations) = Locations::as_named() else { return };
    for folder in locations.all() {
        let Ok(metadata) = fs::symlink_metadata(folder) else { continue };
        let is_open = metadata.is_dir() && metadata.mode() & 0o077 != 0;
        if is_open
            && metadata.uid() == geteuid().as_raw()
            && !state::is_named_store(folder)
            && !is_opened_to_a_team(folder, &metadata)
        {
            // A mounted Drive has no modes.
            let _ = crate::set_mode(folder, metadata.mode() & !0o077);
        }
    }
}

/// Makes one of the folders in [`Locations`], unless it exists.
pub fn create(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let parent = path::parent(folder);
    fs::create_dir_all(parent)?;
    let team_mode = SET_GROUP_ID | 0o020;
    let is_in_teams_folder = fs::metadata(parent)?.mode() & team_mode == team_mode;
    let mode = if is_in_teams_folder || state::is_named_store(folder) { 0o777 } else { 0o700 };
    DirBuilder::new().recursive(true).mode(mode).create(folder)
}
