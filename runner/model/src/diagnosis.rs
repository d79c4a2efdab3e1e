//! What `sealrun doctor` finds. As JSON, its field names and values are a contract.

use serde::Serialize;

use crate::{Capture, Code, Gpu, Isolation};
use common::{Error, status};

#[derive(Default, Serialize)]
pub struct Diagnosis {
    pub schema: u32,
    pub profile: String,
    /// Whether nothing here would stop `verify`.
    pub ready: bool,
    pub isolation: Isolation,
    pub capture: Option<Capture>,
    pub gpu: Gpu,
    pub golden: Vec<GoldenStatus>,
    pub secrets: Vec<Secret>,
    #[serde(rename = "shortfalls")]
    pub limitations: Vec<Limitation>,
    #[serde(skip)]
    pub status: u8,
}

#[derive(Serialize)]
pub struct GoldenStatus {
    pub name: String,
    pub path: String,
    pub state: GoldenState,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum GoldenState {
    Present,
    /// The store will supply it.
    InStore,
    /// A run will fetch it.
    InRemote,
    Differs,
    Missing,
}

#[derive(Serialize)]
pub struct Secret {
    pub name: String,
    pub is_set: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Subject {
    Isolation,
    Workspace,
    Capture,
    Limits,
    Image,
    Gpu,
    Checkout,
    Environment,
    Golden,
    Secrets,
}

#[derive(Serialize)]
pub struct Limitation {
    pub subject: Subject,
    /// The problem for which `verify` would refuse the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    pub message: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    pub cure: Option<String>,
    /// Whether the profile cannot do without.
    pub blocks: bool,
}

impl Diagnosis {
    pub fn new(profile: &str) -> Self {
        Self { schema: 1, profile: profile.to_owned(), ready: true, ..Self::default() }
    }

    /// `stops_with` is the status that a run would give for it, if it stops one.
    pub fn lacks(&mut self, subject: Subject, error: &Error, stops_with: Option<u8>) {
        let (message, cure) = (error.message.clone(), error.cure.clone());
        let blocks = stops_with.is_some();
        let limitation =
            Limitation { subject, code: None, message, paths: Vec::new(), cure, blocks };
        self.add(limitation, stops_with.unwrap_or(status::DONE));
    }

    /// `status` is the one that a run would give for it.
    pub fn add(&mut self, limitation: Limitation, status: u8) {
        self.ready &= !limitation.blocks;
        self.status = self.status.max(status);
        self.limitations.push(limitation);
    }
}
