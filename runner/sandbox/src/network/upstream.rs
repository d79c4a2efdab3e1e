//! The caller's own proxy, through which sealrun's proxy goes out.

use std::sync::LazyLock;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use common::{Error, Result};
use model::network::Openings;

static CALLERS: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

/// The proxy that the caller's variables give for this request, if any.
pub fn proxy_for(scheme: &str, host: &str, port: u16) -> Option<Intercept> {
    CALLERS.intercept(&format!("{scheme}://{host}:{port}/").parse().ok()?)
}

/// Fails if a listed host would have to be reached through a kind of proxy that is not supported.
pub fn check_upstream(openings: &Openings) -> Result<()> {
    let hosts = openings
        .hosts
        .iter()
        .filter_map(|entry| entry.split(':').next())
        .map(|name| name.replace('*', "a"));
    let proxies = hosts.filter_map(|host| proxy_for("https", &host, 443));
    match proxies
        .filter_map(|proxy| proxy.uri().scheme_str().map(String::from))
        .find(|scheme| scheme != "http")
    {
        Some(scheme) => Err(Error::host(format!(
            "your proxy is a `{scheme}://` one, and sealrun's can go only through an `http://` one"
        ))
        .cure("set `https_proxy` to such a proxy, or use `network = true`")),
        None => Ok(()),
    }
}
