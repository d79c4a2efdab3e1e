//! The log that `-v` and `SEALRUN_LOG` turn on.
//!
//! Users paste it into bug reports, so no stage logs a variable's value or the suite's command.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use common::{Error, Result};

/// `verbose` is how often `-v` was given. With neither that nor the variable, this does nothing.
pub fn start(verbose: u8) -> Result<()> {
    let wanted = std::env::var_os("SEALRUN_LOG").filter(|value| !value.is_empty());
    let filter = match (verbose, wanted) {
        (0, None) => return Ok(()),
        (0, Some(text)) => parse(&text.to_string_lossy())?,
        (1, _) => Targets::new().with_target("sealrun", LevelFilter::DEBUG),
        _ => Targets::new().with_target("sealrun", LevelFilter::TRACE),
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_timer(tracing_subscriber::fmt::time::uptime())
        .log_internal_errors(false);
    tracing_subscriber::registry().with(filter).with(lines).init();
    Ok(())
}

fn parse(text: &str) -> Result<Targets> {
    // Any other word parses as the name of a module, and would silently log nothing.
    let is_useful = |filter: &Targets| {
        filter.default_level().is_some()
            || filter.iter().any(|(name, _)| name.starts_with("sealrun"))
    };
    // Users name a part as `sealrun::sandbox`, and its crate is `sealrun_sandbox`.
    let both = format!("{text},{}", text.replace("sealrun::", "sealrun_"));
    both.parse().ok().filter(is_useful).ok_or_else(|| {
        Error::usage(format!("SEALRUN_LOG={text:?} selects nothing to log")).cure(
            "set it to a level such as `debug`, or to a filter such as `sealrun::sandbox=trace`",
        )
    })
}
