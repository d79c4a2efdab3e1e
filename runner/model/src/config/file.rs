//! The keys of `sealrun.toml`. Their comments are the descriptions in its JSON Schema.

use std::collections::BTreeMap;
use std::num::NonZero;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Settings;
use super::stub::StubDevices;
use super::values::{
    CommandWords, Cpus, Lock, Name, Patterns, ReportPaths, Size, Tests, Timeout, UpwardPatterns,
    Word,
};
use crate::expect::{Floor, Property};
use crate::network::Network;
use crate::{Level, Workspace};

/// The keys of the file's top level, or of one profile.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Keys {
    /// What to run when the command line names nothing.
    command: Option<CommandWords>,
    /// Where a runner other than pytest writes its reports: a file, a folder or a glob, or a list.
    junit: Option<ReportPaths>,
    /// The limit for each run, such as "30m".
    timeout: Option<Timeout>,
    /// Whether the suite shares the host's network, or else the ports and hosts that it may reach.
    network: Option<Network>,
    /// The least isolation to accept.
    isolation: Option<Level>,
    /// How the checkout is made copy-on-write. Without it, sealrun uses an overlay where that works.
    workspace: Option<Workspace>,
    /// The image to run on: an imported name or a path, with `@sha256:...` to pin it.
    image: Option<Word>,
    /// Whether a `live` profile may run under CI.
    allow_ci: Option<bool>,
    setup: SetupKeys,
    env: EnvKeys,
    checkout: CheckoutKeys,
    golden: GoldenKeys,
    gpu: GpuKeys,
    host: HostKeys,
    python: PythonKeys,
    limits: LimitKeys,
    stub: StubKeys,
    expect: ExpectKeys,
    /// The profile that this one builds on.
    pub extends: Option<String>,
    pub profile: BTreeMap<String, Keys>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct SetupKeys {
    /// What builds the project in the sandbox, before the suite.
    command: Option<CommandWords>,
    /// The network that this command gets. It takes the same values as `network`.
    network: Option<Network>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct EnvKeys {
    /// The caller's variables to pass in.
    pass: Option<Vec<Name>>,
    /// Variables to set.
    set: BTreeMap<Name, String>,
    /// Variables never to pass in, and that `verify` does not refuse.
    drop: Option<Vec<Name>>,
    /// Variables to pass in, whose values are kept out of the evidence.
    secrets: Option<Vec<Name>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct CheckoutKeys {
    /// Ignored files that `verify` shows.
    keep: Option<UpwardPatterns>,
    /// Tracked files that the suite does not see, so that a change to them needs no new evidence.
    omit: Option<UpwardPatterns>,
    /// What `run` writes here is not kept. A pattern that starts with `~/` is for the home folder.
    discard: Option<Patterns>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct GoldenKeys {
    /// Where the team keeps its artifacts: a folder, `s3://BUCKET/PREFIX`, or a read-only `https://` address.
    remote: Option<Word>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct GpuKeys {
    /// Whether the suite gets the nodes of all GPUs, so that CUDA_VISIBLE_DEVICES alone selects.
    all_nodes: Option<bool>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct HostKeys {
    /// Files and folders of the host to show, copy-on-write.
    share: Option<Vec<Word>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct PythonKeys {
    /// Start-up files to accept though no package owns them.
    allow_startup: Option<Vec<String>>,
    /// Patched files of installed packages to accept, as `PATH` or `PATH@SHA256`.
    allow_modified: Option<Vec<String>>,
    /// Whether the `nvidia-*` wheels' libraries go on the loader's path.
    cuda_wheels: Option<bool>,
    /// The pytest plugins that must load. No other does.
    plugins: Option<Vec<String>>,
    /// The lock or requirements file that the environment must agree with, or false for none.
    lock: Option<Lock>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct LimitKeys {
    /// Such as "8GiB".
    memory: Option<Size>,
    /// Processes and threads at one time.
    processes: Option<NonZero<u32>>,
    /// How many CPUs' worth of time, such as 1.5.
    cpus: Option<Cpus>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct StubKeys {
    /// The GPUs that the stub driver claims to have.
    devices: Option<StubDevices>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct ExpectKeys {
    /// The tests that must run. No other may, unless `allow_new_tests` is true.
    tests: Option<Tests>,
    /// Whether a test that `tests` does not list may run and pass.
    allow_new_tests: Option<bool>,
    /// The tests that may skip or xfail.
    skips: Option<Vec<String>>,
    /// The tests that may pass on a retry.
    retries: Option<Vec<String>>,
    /// The tests whose threads or finalizers are known to fail.
    thread_failures: Option<Vec<String>>,
    /// What the tests must report.
    properties: BTreeMap<String, Property>,
    /// Libraries that the suite must load.
    libraries: Option<Vec<String>>,
    /// Libraries that it must not load.
    forbid_libraries: Option<Vec<String>>,
    coverage: Option<Floor>,
    /// Files of golden artifacts or `host.share` that the suite must open, as `PATH` or `PATH@SHA256`.
    reads: Option<Vec<String>>,
    /// With this key, `verify` audits the tests. The ones that it lists may be hollow.
    hollow: Option<Vec<String>>,
}

/// serde's message quotes the unknown word, and then each valid one.
fn nearest_key(message: &str) -> Option<&str> {
    let mut quoted = message.strip_prefix("unknown ")?.split('`').skip(1).step_by(2);
    let unknown = quoted.next()?;
    quoted.min_by_key(|key| strsim::damerau_levenshtein(unknown, key))
}

pub fn parse(text: &str) -> Result<Keys, String> {
    let keys: Keys = toml::from_str(text).map_err(|error| {
        let guess = nearest_key(error.message()).map(|key| format!("\ndid you mean `{key}`?"));
        error.to_string().trim_end().to_owned() + &guess.unwrap_or_default()
    })?;
    if keys.extends.is_some() {
        return Err("`extends` belongs in a [profile.NAME] table".into());
    }
    match keys.profile.iter().find(|(_, profile)| !profile.profile.is_empty()) {
        Some((name, _)) => Err(format!("profile `{name}` holds a profile; use `extends` instead")),
        None => Ok(keys),
    }
}

impl Keys {
    /// Whether these keys themselves say which tests to expect.
    pub(super) fn has_test_list(&self) -> bool {
        self.expect.tests.is_some()
    }

    /// A value or list replaces the earlier one; `env.set` and `expect.properties` add to it.
    pub(super) fn apply(&self, settings: &mut Settings) {
        fn replace<T>(slot: &mut T, value: Option<impl Into<T>>) {
            if let Some(value) = value {
                *slot = value.into();
            }
        }
        let names = |list: &Vec<Name>| Vec::from_iter(list.iter().map(|name| name.0.clone()));
        let words = |list: &Vec<Word>| Vec::from_iter(list.iter().map(|word| word.0.clone()));
        let Self { env, checkout, python, limits, .. } = self;
        replace(&mut settings.command, self.command.as_ref().map(|words| words.0.clone()));
        replace(&mut settings.junit, self.junit.as_ref().map(ReportPaths::paths));
        replace(&mut settings.timeout, self.timeout.as_ref().map(|timeout| timeout.0));
        if let Some(network) = &self.network {
            settings.set_network(network.clone());
        }
        replace(&mut settings.isolation, self.isolation);
        replace(&mut settings.workspace, self.workspace);
        replace(&mut settings.image, self.image.as_ref().map(|image| image.0.clone()));
        replace(&mut settings.allow_ci, self.allow_ci);
        replace(&mut settings.setup_command, self.setup.command.as_ref().map(|it| it.0.clone()));
        replace(&mut settings.setup_network, self.setup.network.clone());
        replace(&mut settings.env_pass, env.pass.as_ref().map(names));
        replace(&mut settings.env_drop, env.drop.as_ref().map(names));
        replace(&mut settings.secrets, env.secrets.as_ref().map(names));
        settings.env_set.extend(env.set.iter().map(|(name, text)| (name.0.clone(), text.clone())));
        replace(&mut settings.keep, checkout.keep.as_ref().map(|list| list.0.clone()));
        replace(&mut settings.omit, checkout.omit.as_ref().map(|list| list.0.clone()));
        replace(&mut settings.discard, checkout.discard.as_ref().map(|list| list.0.clone()));
        replace(&mut settings.remote, self.golden.remote.as_ref().map(|word| word.0.clone()));
        replace(&mut settings.all_gpu_nodes, self.gpu.all_nodes);
        replace(&mut settings.share, self.host.share.as_ref().map(words));
        replace(&mut settings.allow_startup, python.allow_startup.clone());
        replace(&mut settings.allow_modified, python.allow_modified.clone());
        replace(&mut settings.cuda_wheels, python.cuda_wheels);
        replace(&mut settings.plugins, python.plugins.clone());
        replace(&mut settings.lock, python.lock.clone());
        replace(&mut settings.limits.memory, limits.memory.map(|size| size.0));
        replace(&mut settings.limits.processes, limits.processes.map(NonZero::get));
        replace(&mut settings.limits.cpus, limits.cpus.map(|cpus| cpus.0));
        replace(&mut settings.stub_devices, self.stub.devices.as_ref().map(|list| list.0.clone()));

        let (expect, keys) = (&mut settings.expect, &self.expect);
        match keys.tests.clone() {
            Some(Tests::File(path)) => (settings.tests_file, expect.tests) = (Some(path), None),
            Some(Tests::Listed(ids)) => (settings.tests_file, expect.tests) = (None, Some(ids)),
            None => {}
        }
        replace(&mut expect.allow_new_tests, keys.allow_new_tests);
        replace(&mut expect.skips, keys.skips.clone());
        replace(&mut expect.retries, keys.retries.clone());
        replace(&mut expect.thread_failures, keys.thread_failures.clone());
        replace(&mut expect.reads, keys.reads.clone());
        replace(&mut expect.hollow, keys.hollow.clone());
        expect.properties.extend(keys.properties.clone());
        replace(&mut expect.libraries, keys.libraries.clone());
        replace(&mut expect.forbid_libraries, keys.forbid_libraries.clone());
        replace(&mut expect.coverage, keys.coverage.clone());
    }
}
