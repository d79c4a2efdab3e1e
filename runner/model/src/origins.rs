//! Where the files that a suite used came from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Origins {}

impl Origins {
    /// Takes in those of another shard.
    pub fn add(&mut self, _other: &Self) {}
}
