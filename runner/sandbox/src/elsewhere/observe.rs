//! Stands in for `observe` on a system other than Linux, where there is no sandbox to observe.

use std::convert::Infallible;

use crate::backend::Sandbox;
pub use crate::data::{DevicesSeen, Disturbance, MappedFile, Observed};
use crate::gpu::Passthrough;
use common::{Error, Result};
use model::Capture;
use model::plan::Plan;

pub struct Observer {
    pub capture: Capture,
    pub obstacle: Option<Error>,
    never: Infallible,
}

pub fn observe(
    _: &Plan,
    sandbox: &Sandbox,
    _: &Passthrough,
    _: Option<Capture>,
) -> Result<Observer> {
    match sandbox.never {}
}

impl Observer {
    pub(crate) fn devices_so_far(&mut self) -> Result<DevicesSeen> {
        match self.never {}
    }

    pub fn begin(&mut self) -> Result<()> {
        match self.never {}
    }

    pub fn suite_started(&mut self, _: i32) {
        match self.never {}
    }

    pub fn finish(self) -> Observed {
        match self.never {}
    }
}
