//! The caller's own proxy, through which sealrun's proxy goes out.

use std::sync::LazyLock;

use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use common::{Error, Result};
use model::network::Openings;

static PROXIES: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

/// The proxy that the caller's variables give for this request, if any.
pub fn proxy_for(scheme: &str, host: &str, port: u16) -> Option<Intercept> {
    PROXIES.intercept(&format!("{scheme}://{host}:{port}/").parse().ok()?)
}

/// Fails if a listed host would have to be reached through a kind of proxy that is not supported.
pub fn check_upstream(openings: &Openings) -> Result<()> {
    for entry in &openings.hosts {
        let host = entry.split(':').next().unwrap_or_default().replace('*', "a");
        let Some(proxy) = proxy_for("https", &host, 443) else { continue };
        if let Some(scheme) = proxy.uri().scheme_str().filter(|scheme| *scheme != "http") {
            return Err(Error::host(format!(
            "your proxy is a `{scheme}://` one, and sealrun's can go only through an `http://` one"
        ))
        .cure("set `https_proxy` to such a proxy, or use `network = true`"));
        }
    }
    Ok(())
}
