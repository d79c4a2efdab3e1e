//! `stub.devices`: the GPUs that the stub driver claims to have.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::Size;

const MOST_GPUS: usize = 16;
const MOST_INSTANCES: usize = 7;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StubDevice {
    pub name: String,
    pub memory: Size,
    pub compute_capability: String,
    /// Its index, unless given.
    pub minor: Option<u32>,
    pub mig: Vec<Slice>,
}

impl Default for StubDevice {
    /// Colab's T4.
    fn default() -> Self {
        Self {
            name: "Tesla T4".into(),
            memory: Size(15 << 30),
            compute_capability: "7.5".into(),
            minor: None,
            mig: Vec::new(),
        }
    }
}

/// One MIG instance.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Slice {
    pub name: String,
    pub memory: u64,
}

impl TryFrom<String> for Slice {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        let parts = name.strip_suffix("gb").and_then(|rest| rest.split_once("g."));
        match parts.map(|(share, size)| (share.parse::<u8>(), size.parse::<u16>())) {
            Some((Ok(_), Ok(size))) => Ok(Self { memory: u64::from(size) << 30, name }),
            _ => Err(r#"a MIG instance is named by its profile, such as "1g.5gb""#),
        }
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<StubDevice>")]
pub struct StubDevices(pub Vec<StubDevice>);

impl TryFrom<Vec<StubDevice>> for StubDevices {
    type Error = String;

    fn try_from(devices: Vec<StubDevice>) -> Result<Self, String> {
        if !(1..=MOST_GPUS).contains(&devices.len()) {
            return Err(format!("the stub has 1 to {MOST_GPUS} GPUs; `--profile cpu` has none"));
        }
        let mut minors = BTreeSet::new();
        for (index, device) in (0..).zip(&devices) {
            let StubDevice { name, compute_capability: version, minor, mig, .. } = device;
            let is_plain = name.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
            if !is_plain || name.trim().is_empty() || name.len() > 64 {
                return Err(format!("{name:?} is not a GPU's name of up to 64 ASCII characters"));
            }
            let is_number = |text: &str| text.parse::<u8>().is_ok();
            if !version.split_once('.').is_some_and(|(a, b)| is_number(a) && is_number(b)) {
                return Err(format!(r#"{version:?} is not a compute capability such as "8.0""#));
            }
            // 254 and 255 are nvidia-modeset and nvidiactl.
            let minor = minor.unwrap_or(index);
            if minor > 253 || !minors.insert(minor) {
                let rule = "each GPU needs its own minor from 0 to 253";
                return Err(format!("{rule}, and {minor} is not"));
            }
            if mig.len() > MOST_INSTANCES {
                return Err(format!("a GPU has at most {MOST_INSTANCES} MIG instances"));
            }
        }
        Ok(Self(devices))
    }
}
