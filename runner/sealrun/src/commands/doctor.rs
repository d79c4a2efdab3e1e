//! `sealrun doctor`: tries what `verify` would need of this host and project, without the suite.

use common::{Result, status};
use files::state::Locations;
use files::{OrCannot, privacy};
use model::Mode;
use model::diagnosis::{Diagnosis, Subject};
use project::{Context, configuration};
use sandbox::host;
use session::{Options, Request};

pub fn run(profile: &str, json: bool) -> Result<u8> {
    let diagnosis = diagnose(profile)?;
    if json {
        report::json(&diagnosis);
    } else {
        report::doctor(&diagnosis);
    }
    Ok(diagnosis.status)
}

fn diagnose(profile: &str) -> Result<Diagnosis> {
    sandbox::require_linux()?;
    // The host can be examined from anywhere, even from the home folder, where no run may start.
    let context = Context::here();
    let project = context.as_ref().ok();
    let settings =
        configuration::load(project.and_then(|context| context.config.as_deref()), profile)?;
    let runs = Locations::find()?.runs;
    let scratch = privacy::create(&runs)
        .and_then(|()| files::temporary_folder_in(&runs))
        .cannot_at("write in", &runs)
        .map_err(|error| error.cure("point SEALRUN_HOME at a folder that you can write to"))?;
    let checkout = project.map(|context| context.checkout.root.as_path());
    let caller = std::env::vars_os().collect();
    let mut diagnosis = Diagnosis::new(profile);
    let abilities = host::examine(&settings, &caller, scratch.path(), checkout, &mut diagnosis)?;
    match &context {
        Ok(_) => {
            let options = Options { profile: profile.to_owned(), ..Options::default() };
            session::diagnose(Request::new(Mode::Verify, options), abilities, &mut diagnosis);
        }
        Err(error) => diagnosis.lacks(Subject::Checkout, error, Some(status::REFUSED)),
    }
    Ok(diagnosis)
}
