//! The parts of the network that a suite may reach, and what it did reach.

use std::collections::BTreeSet;
use std::num::NonZero;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ContactOutcome;
use common::pattern::wildcard;

/// The value of `network` in `sealrun.toml`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged, try_from = "toml::Value")]
#[schemars(!try_from)]
pub enum Network {
    Whole(bool),
    Only(Openings),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Openings {
    /// TCP ports of the host's loopback, which appear on the sandbox's.
    pub ports: BTreeSet<NonZero<u16>>,
    /// Hosts to reach through sealrun's proxy, such as `*.hf.co` or `pypi.org:443`.
    pub hosts: BTreeSet<String>,
}

impl TryFrom<toml::Value> for Network {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        const FORMS: &str = "`network` is true, false, or a table such as `{ ports = [5432], hosts = [\"*.hf.co\"] }`";
        if let toml::Value::Boolean(is_on) = value {
            return Ok(Self::Whole(is_on));
        }
        let Openings { ports, hosts } =
            value.try_into().map_err(|error| format!("{FORMS}: {}", error.message()))?;
        if ports.len() > MOST_PORTS {
            return Err(format!("`network` can name at most {MOST_PORTS} ports"));
        }
        let hosts = hosts.iter().map(|host| host_pattern(host)).collect::<Result<_, _>>()?;
        Ok(Self::Only(Openings { ports, hosts }))
    }
}

const MOST_PORTS: usize = 256;

/// An entry of `hosts` as its name and its port. An IPv6 address is in brackets.
fn split(entry: &str) -> (&str, Option<&str>) {
    match entry.rsplit_once(':') {
        Some((name, port)) if !port.ends_with(']') => (name, Some(port)),
        _ => (entry, None),
    }
}

/// A host's name in the form in which names are compared.
pub fn plain_host(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

pub fn host_pattern(text: &str) -> Result<String, String> {
    let (name, port) = split(text.trim());
    let in_brackets = name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let is_address = in_brackets.is_some_and(|text| text.parse::<std::net::Ipv6Addr>().is_ok());
    let is_name = !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"*.-_".contains(&byte));
    match port.map(str::parse::<NonZero<u16>>).transpose() {
        Ok(port) if is_name || is_address => {
            Ok(plain_host(name) + &port.map_or(String::new(), |port| format!(":{port}")))
        }
        _ => Err(format!(
            "{text:?} is not a host; write a name such as `huggingface.co` or `*.hf.co:443`, with no scheme or path"
        )),
    }
}

fn covers(entry: &str, other: &str) -> bool {
    let ((name, port), (other_name, other_port)) = (split(entry), split(other));
    wildcard(name, other_name) && port.is_none_or(|port| other_port == Some(port))
}

impl Openings {
    pub fn is_empty(&self) -> bool {
        self.ports.is_empty() && self.hosts.is_empty()
    }

    /// The names in the entries that allow this `host` and `port`.
    pub fn allowing(&self, host: &str, port: u16) -> Vec<&str> {
        let wanted = format!("{host}:{port}");
        let entries = self.hosts.iter().filter(|entry| covers(entry, &wanted));
        entries.map(|entry| split(entry).0).collect()
    }

    pub fn names(&self, host: &str) -> bool {
        self.hosts.iter().any(|entry| split(entry).0 == host)
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.ports.is_subset(&other.ports)
            && self.hosts.iter().all(|host| other.hosts.iter().any(|entry| covers(entry, host)))
    }

    /// The port of sealrun's proxy in the sandbox. It lies below the ports that the kernel hands out.
    pub fn proxy_port(&self) -> Option<u16> {
        let is_free = |port: &u16| self.ports.iter().all(|named| named.get() != *port);
        if self.hosts.is_empty() { None } else { (31_280..).find(is_free) }
    }
}

/// As it is written in `sealrun.toml`.
impl std::fmt::Display for Openings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (ports, hosts) = (Vec::from_iter(&self.ports), Vec::from_iter(&self.hosts));
        match (ports.is_empty(), hosts.is_empty()) {
            (true, true) => write!(f, "{{  }}"),
            (false, true) => write!(f, "{{ ports = {ports:?} }}"),
            (true, false) => write!(f, "{{ hosts = {hosts:?} }}"),
            (false, false) => write!(f, "{{ ports = {ports:?}, hosts = {hosts:?} }}"),
        }
    }
}

/// The suite's connections to one place that had one outcome.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Contact {
    /// `localhost` for a named port, and `*` for all beyond the first 1,000 places.
    pub host: String,
    pub port: u16,
    pub outcome: ContactOutcome,
    pub connections: u64,
}
