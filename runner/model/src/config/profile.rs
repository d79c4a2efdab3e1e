//! Layers the top-level keys, the built-in profiles and the user's own.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::file::Keys;
use super::{GpuRequirement, Settings};
use crate::network::Network;
use common::{Error, Result};

const BUILT_IN: [(&str, &str); 5] = [
    ("cpu", include_str!("../../../../profiles/cpu.toml")),
    ("gpu", include_str!("../../../../profiles/gpu.toml")),
    ("t4", include_str!("../../../../profiles/t4.toml")),
    ("stub-gpu", include_str!("../../../../profiles/stub-gpu.toml")),
    ("live", include_str!("../../../../profiles/live.toml")),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BuiltIn {
    extends: Option<String>,
    gpu: Option<GpuRequirement>,
    #[serde(default)]
    live: bool,
}

fn built_in(name: &str) -> Option<BuiltIn> {
    let (_, text) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
    Some(toml::from_str(text).expect("the built-in profiles are valid"))
}

pub fn is_built_in(name: &str) -> bool {
    BUILT_IN.iter().any(|(known, _)| *known == name)
}

pub fn resolve(file: &Keys, name: &str) -> Result<Settings> {
    // A mistake in any profile shows on every run, not on the day that someone has a GPU.
    for other in file.profile.keys() {
        lineage(file, other)?;
    }
    let mut settings = Settings::default();
    file.apply(&mut settings);
    for name in lineage(file, name)?.iter().rev() {
        if let Some(profile) = built_in(name) {
            settings.gpu = profile.gpu.unwrap_or(settings.gpu);
            if profile.live {
                settings.is_live = true;
                settings.set_network(Network::Whole(true));
            }
        }
        if let Some(keys) = file.profile.get(name) {
            keys.apply(&mut settings);
            if keys.has_test_list() {
                settings.tests_from = Some(name.clone());
            }
        }
    }
    let listing = file.profile.iter().filter(|(_, keys)| keys.has_test_list());
    settings.profiles_with_tests = listing.map(|(name, _)| name.clone()).collect();
    Ok(settings)
}

/// `name`, then the profile that it extends, and so on.
fn lineage(file: &Keys, name: &str) -> Result<Vec<String>> {
    let mut names = Vec::new();
    let mut next = Some(name.to_owned());
    while let Some(name) = next {
        if names.contains(&name) {
            let message =
                format!("profile `{name}` extends itself: {} -> {name}", names.join(" -> "));
            return Err(Error::usage(message).cure("remove one `extends` from sealrun.toml"));
        }
        let (own, built_in) = (file.profile.get(&name), built_in(&name));
        if own.is_none() && built_in.is_none() {
            let mut known = BTreeSet::from(BUILT_IN.map(|(name, _)| name));
            known.extend(file.profile.keys().map(String::as_str));
            return Err(Error::usage(format!("there is no profile `{name}`"))
                .cure(format!("choose one of: {}", Vec::from_iter(known).join(", "))));
        }
        next = own.and_then(|keys| keys.extends.clone()).or(built_in.and_then(|it| it.extends));
        names.push(name);
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::GpuMode;
    use common::random_input::{for_each_seed, mangled, text};

    fn settings(text: &str, name: &str) -> Result<Settings> {
        resolve(&crate::config::file::parse(text).expect("valid TOML"), name)
    }

    #[test]
    fn t4_builds_on_the_users_gpu_profile() {
        let text = "env.set = { A = '1', B = '1' }\n[profile.gpu]\nenv.set = { B = '2' }";
        let t4 = settings(text, "t4").expect("resolves");
        assert_eq!((t4.env_set["A"].as_str(), t4.env_set["B"].as_str()), ("1", "2"));
        assert_eq!((t4.gpu.mode, t4.gpu.model.as_deref()), (GpuMode::Real, Some("T4")));
    }

    #[test]
    fn any_text_arrives_unchanged_and_a_mangled_file_gets_an_error_with_words() {
        for_each_seed(|random| {
            let (word, value) = (text(random), text(random));
            let quoted = |text: &str| toml::Value::from(text).to_string();
            let file = format!(
                "command = [{}]\ntimeout = '9s'\n[profile.a]\nextends = 'gpu'\nenv.set.A = {}\n\
                 limits.memory = '1GiB'\nexpect.properties.wer = {{ max = 0.1 }}\n",
                quoted(&word),
                quoted(&value)
            );
            let read = settings(&file, "a").expect("resolves");
            assert_eq!((read.command, &read.env_set["A"]), (Some(vec![word]), &value));
            let edited = mangled(random, file.as_bytes());
            let keys = crate::config::file::parse(&String::from_utf8_lossy(&edited));
            let resolved = keys.and_then(|keys| resolve(&keys, "a").map_err(|error| error.message));
            assert!(resolved.err().is_none_or(|message| !message.is_empty()));
        });
    }

    #[test]
    fn gpu_stays_real_when_it_extends_the_stub() {
        let gpu = settings("[profile.gpu]\nextends = 'stub-gpu'", "gpu").expect("resolves");
        assert_eq!(gpu.gpu.mode, GpuMode::Real);
    }

    #[test]
    fn a_cycle_in_an_unused_profile_is_an_error() {
        let error = settings("[profile.a]\nextends = 'b'\n[profile.b]\nextends = 'a'", "cpu");
        assert_eq!(error.expect_err("a cycle").message, "profile `a` extends itself: a -> b -> a");
    }
}
