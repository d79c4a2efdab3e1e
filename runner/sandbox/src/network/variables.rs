//! The variables that lead a suite to sealrun's proxy.

use model::network::Openings;
use model::plan::Variables;

/// Offers the proxy to the suite, in place of any proxy of the caller's.
pub fn add_variables(env: &mut Variables, openings: &Openings) {
    let Some(port) = openings.proxy_port() else { return };
    let address = format!("http://127.0.0.1:{port}");
    // The suite's own servers are on the sandbox's loopback, unless the list means the host's.
    let local = [("localhost", "localhost"), ("127.0.0.1", "127.0.0.1"), ("[::1]", "::1")];
    let direct = local.into_iter().filter(|(entry, _)| !openings.names(entry));
    let direct = Vec::from_iter(direct.map(|(_, name)| name)).join(",");
    for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
        let value = if name == "no_proxy" { &direct } else { &address };
        env.insert(name.into(), value.into());
        env.insert(name.to_uppercase().into(), value.into());
    }
    env.insert("NODE_USE_ENV_PROXY".into(), "1".into());
}
