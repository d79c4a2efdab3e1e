//! Which of the caller's variables reach the suite, with all the tools that sealrun knows.

use std::ffi::OsStr;
use std::path::Path;

use sealrun_project::TOOLS;

use model::Mode;
use model::config::Settings;
use model::plan::Variables;
use model::policy::Policy;
use tools::toolchains::variables::{self, SuiteVariables};

fn build(caller: &[(&str, &str)], settings: &Settings, image: Option<Variables>) -> SuiteVariables {
    let caller = caller.iter().map(|(name, value)| (name.into(), value.into())).collect();
    let identity = ("me", Path::new("/home/me"));
    variables::build(&caller, settings, &[], Policy::of(Mode::Run), &TOOLS, identity, image)
}

fn value<'a>(built: &'a SuiteVariables, name: &str) -> Option<&'a str> {
    built.env.get(OsStr::new(name))?.to_str()
}

#[test]
fn a_sites_settings_are_passed_unless_they_load_code_or_need_an_absent_network() {
    for (name, network, reason) in [
        ("CUDA_DEVICE_ORDER", false, None),
        ("NCCL_P2P_DISABLE", false, None),
        ("OMP_NUM_THREADS", false, None),
        ("OPENBLAS_NUM_THREADS", false, None),
        ("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", false, None),
        ("TF_FORCE_GPU_ALLOW_GROWTH", false, None),
        ("NCCL_NET_PLUGIN", true, Some("it loads code")),
        ("NCCL_TUNER_PLUGIN", true, Some("it loads code")),
        ("NCCL_CONF_FILE", true, Some("it loads code")),
        ("NCCL_SOCKET_IFNAME", true, None),
        ("NCCL_SOCKET_IFNAME", false, Some("the network is off")),
    ] {
        let built = build(&[(name, "1")], &Settings { network, ..Settings::default() }, None);
        assert_eq!(value(&built, name), if reason.is_none() { Some("1") } else { None }, "{name}");
        assert_eq!(built.withheld, Vec::from_iter(reason.map(|reason| (name.to_owned(), reason))));
    }
}

#[test]
fn the_configuration_outranks_the_sites_settings() {
    let settings = Settings {
        env_drop: vec!["MKL_*".into()],
        env_pass: vec!["NCCL_NET_PLUGIN".into()],
        env_set: [("OMP_NUM_THREADS".into(), "1".into())].into(),
        ..Settings::default()
    };
    let caller = [("MKL_NUM_THREADS", "3"), ("NCCL_NET_PLUGIN", "mine"), ("OMP_NUM_THREADS", "3")];
    let built = build(&caller, &settings, None);
    assert_eq!(caller.map(|(name, _)| value(&built, name)), [None, Some("mine"), Some("1")]);
    assert_eq!(built.withheld, []);
}

#[test]
fn ci_is_passed_unless_it_is_dropped_and_a_services_own_variables_are_not() {
    let caller = [("CI", "true"), ("GITHUB_ACTIONS", "true")];
    for (dropped, image, expected) in [
        ("OTHER", None, Some("true")),
        ("OTHER", Some(Variables::new()), Some("true")),
        ("CI", None, None),
    ] {
        let settings = Settings { env_drop: vec![dropped.into()], ..Settings::default() };
        let built = build(&caller, &settings, image);
        assert_eq!(caller.map(|(name, _)| value(&built, name)), [expected, None]);
    }
}

#[test]
fn an_override_is_passed_only_where_it_is_named() {
    for (pass, is_passed) in [("OTHER", false), ("LD_*", false), ("LD_PRELOAD", true)] {
        let settings = Settings { env_pass: vec![pass.into()], ..Settings::default() };
        let built = build(&[("LD_PRELOAD", "a.so")], &settings, None);
        assert_eq!(value(&built, "LD_PRELOAD").is_some(), is_passed, "{pass}");
        assert_eq!(built.overrides.is_empty(), is_passed, "{pass}");
    }
}

#[test]
fn an_image_gets_the_callers_identity_and_none_of_the_hosts_paths() {
    let image = [("HOME".into(), "/root".into()), ("USER".into(), "root".into())].into();
    let caller = [("PATH", "/mine"), ("LOCPATH", "/mine"), ("TZ", "UTC")];
    let built = build(&caller, &Settings::default(), Some(image));
    let found = ["HOME", "USER", "LOCPATH", "TZ"].map(|name| value(&built, name));
    assert_eq!(found, [Some("/home/me"), Some("me"), None, Some("UTC")]);
    assert!(value(&built, "PATH").is_some_and(|path| path.starts_with("/usr/local/sbin:")));
}
