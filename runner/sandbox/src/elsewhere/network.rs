//! Stands in for `network` on a system other than Linux, where there is no sandbox to connect.

#[path = "../network/servers.rs"]
mod servers;
#[path = "../network/variables.rs"]
mod variables;

use std::convert::Infallible;
use std::io;

pub use self::servers::listening_ports;
pub use self::variables::add_variables;
use crate::backend::{Sandbox, refusal};
pub use crate::data::Relayed;
use common::Result;
use model::config::Settings;
use model::network::Openings;
use model::plan::Plan;

pub fn check_inward_port(_: u16, _: &Settings) -> Result<()> {
    Err(refusal())
}

pub struct Listeners {
    never: Infallible,
}

pub struct Relay {
    never: Infallible,
}

impl Relay {
    pub fn start(listeners: &Listeners, _: &Openings) -> io::Result<Option<Self>> {
        match listeners.never {}
    }

    pub fn finish(self) -> Relayed {
        match self.never {}
    }
}

pub struct InwardPort {
    never: Infallible,
}

impl InwardPort {
    pub fn open(_: Option<u16>, _: &Plan, sandbox: &Sandbox) -> Result<Self> {
        match sandbox.never {}
    }

    pub fn suite_started(&mut self) {
        match self.never {}
    }
}
