//! Plain data that every layer above shares.
//!
//! The types here that derive `JsonSchema` are parts of `record.json`. Their field names and values are a
//! contract: add to them, and never rename or remove one. A field that an earlier release did not
//! write needs `serde(default)`.

pub mod comparison;
pub mod config;
pub mod diagnosis;
mod enums;
pub mod expect;
pub mod explanation;
pub mod facts;
mod findings;
mod gpu;
mod ids;
pub mod locks;
pub mod lookups;
mod mounts;
pub mod network;
pub mod origins;
mod parts;
pub mod plan;
pub mod policy;
mod provenance;
mod run;
mod runner_wording;
mod sandbox_path;
mod setting;
pub mod setup;
pub mod ties;
pub mod written;

pub use self::enums::*;
pub use self::findings::*;
pub use self::gpu::*;
pub use self::ids::{RunId, TestId};
pub use self::parts::*;
pub use self::provenance::*;
pub use self::run::*;
pub use self::runner_wording::RunnerWording;
pub use self::sandbox_path::SandboxPath;
pub use self::setting::*;
