//! Plain data that every layer above shares.
//!
//! The types that are exported here are parts of `record.json`. Their field names and values are a
//! contract: add to them, and never rename or remove one. A field that an earlier release did not
//! write needs `serde(default)`.

pub mod config;
pub mod diagnosis;
mod enums;
pub mod expect;
mod parts;
pub mod plan;
mod provenance;
mod run;
mod setting;

pub use self::enums::*;
pub use self::parts::*;
pub use self::provenance::*;
pub use self::run::*;
pub use self::setting::*;
