//! Landlock, which keeps the host read-only where there are no namespaces.

use landlock::{
    ABI, AccessFs, LandlockStatus, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    RulesetStatus, path_beneath_rules,
};

use super::channel::RawPath;
use common::{Error, Result};

/// Binds this process and all that it starts. Returns Landlock's version, if the host has it.
pub fn forbid_writes_outside(writable: &[RawPath]) -> Result<Option<u32>> {
    // Later versions add `ioctl` on devices, which is how a GPU is used.
    let writing = AccessFs::from_write(ABI::V3);
    let restrict = || -> Result<_, RulesetError> {
        let rules = path_beneath_rules(writable.iter().map(|path| &**path), writing);
        Ruleset::default().handle_access(writing)?.create()?.add_rules(rules)?.restrict_self()
    };
    let status =
        restrict().map_err(|cause| Error::host(format!("cannot apply Landlock: {cause}")))?;
    let LandlockStatus::Available { effective_abi, .. } = status.landlock else { return Ok(None) };
    Ok(if status.ruleset == RulesetStatus::NotEnforced { None } else { Some(effective_abi as u32) })
}
