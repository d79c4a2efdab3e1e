//! A resolved profile as the record has it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Lock, Settings};
use crate::Terms;
use crate::network::Network;
use common::digest;

/// Leaves out what is at its default, so that a key of a later release changes no digest.
fn pruned(value: Value) -> Value {
    let Value::Object(table) = value else { return value };
    let is_default = |value: &Value| match value {
        Value::Null | Value::Bool(false) => true,
        Value::Array(list) => list.is_empty(),
        Value::Object(table) => table.is_empty(),
        _ => false,
    };
    let kept = table.into_iter().map(|(key, value)| (key, pruned(value)));
    kept.filter(|(_, value)| !is_default(value)).collect()
}

impl Settings {
    /// `project` is the folder of `sealrun.toml`, from the checkout's root.
    pub fn terms(&self, project: String, departures: Vec<String>) -> Terms {
        let mut resolved = pruned(json!({
            "command": self.command,
            // One path is written without a list, so that its digest is the same in every release.
            "junit": if let [only] = &self.junit[..] { json!(only) } else { json!(self.junit) },
            "timeout": self.timeout.map(|limit| humantime::format_duration(limit).to_string()),
            "network": if self.openings.is_empty() { json!(self.network) } else { json!(self.openings) },
            "isolation": self.isolation,
            "workspace": self.workspace,
            "image": self.image,
            "limits": self.limits,
            "live": self.is_live,
            "allow_ci": self.allow_ci,
            "gpu": { "mode": self.gpu.mode, "model": self.gpu.model, "all_nodes": self.all_gpu_nodes },
            "env": {
                "pass": self.env_pass,
                "set": self.env_set,
                "drop": self.env_drop,
                "secrets": self.secrets,
            },
            "setup": {
                "command": self.setup_command,
                "network": match &self.setup_network {
                    Some(Network::Whole(is_on)) => json!(is_on),
                    Some(Network::Only(openings)) => json!(openings),
                    None => Value::Null,
                },
            },
            "checkout": { "keep": self.keep, "omit": self.omit },
            "host": { "share": self.share },
            "python": {
                "allow_startup": self.allow_startup,
                "allow_modified": self.allow_modified,
                "cuda_wheels": self.cuda_wheels,
                "lock": if let Lock::File(file) = &self.lock { Some(file) } else { None },
                "ignores_lock": matches!(self.lock, Lock::Usual(false)),
            },
            "stub": { "devices": self.stub_devices },
        }));
        resolved.sort_all_objects();
        // An empty list of plugins, and a property that must be false, are not defaults.
        let exact = json!([self.plugins, self.expect.tests, self.expect.properties]);
        let mut whole = json!([resolved, pruned(json!(self.expect)), exact]);
        if let Some(excused) = &self.expect.hollow {
            whole[1]["hollow"] = json!(excused);
        }
        whole.sort_all_objects();
        Terms {
            project,
            resolved,
            digest: digest::sha256_bytes(whole.to_string().as_bytes()),
            departures,
            gpu: self.gpu.mode,
            plugins: self.plugins.clone(),
            expect: self.expect.clone(),
        }
    }
}

impl Terms {
    /// Each value that is not at its default, by its key. The list of tests is left out.
    pub fn by_key(&self) -> BTreeMap<String, Value> {
        let mut all = self.resolved.as_object().cloned().unwrap_or_default();
        let mut expect = pruned(json!(self.expect));
        // A property that must be false, and an empty list of plugins, are not defaults.
        expect["properties"] = json!(self.expect.properties);
        all.insert("expect".into(), expect);
        let mut keys = BTreeMap::new();
        for (name, value) in all {
            match value {
                Value::Object(table) if name != "network" => {
                    keys.extend(table.into_iter().map(|(key, it)| (format!("{name}.{key}"), it)));
                }
                value => keys.extend([(name, value)]),
            }
        }
        keys.insert("python.plugins".into(), json!(self.plugins));
        keys.insert("expect.hollow".into(), json!(self.expect.hollow));
        if keys.remove("python.ignores_lock").is_some() {
            keys.insert("python.lock".into(), false.into());
        }
        keys.remove("expect.tests");
        keys.remove("expect.pinned_skips");
        keys.remove("expect.pinned_sessions");
        keys.remove("expect.pinned_cases");
        keys.retain(|_, value| !value.is_null() && *value != json!({}));
        keys
    }
}
