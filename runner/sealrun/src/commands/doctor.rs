//! `sealrun doctor`: tries what a run would need of this host and project, without the suite.

use checkout::{Audit, Thoroughness};
use common::{Error, Result, shell_word, status};
use files::state::Locations;
use files::{OrCannot, disk, path, privacy, state};
use golden::{Access, Remote};
use model::config::Settings;
use model::diagnosis::{Diagnosis, GoldenState, GoldenStatus, Secret, Subject};
use model::facts::HOW_TO_GET;
use model::plan::Variables;
use project::{Context, configuration};
use sandbox::host;
use sandbox::image::Images;
use tools::toolchains::variables;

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
    // The host can be examined from anywhere, even from the home folder, where no run may start.
    let (context, locations) = (Context::here(), Locations::find()?);
    let project = context.as_ref().ok();
    let settings =
        configuration::load(project.and_then(|context| context.config.as_deref()), profile)?;
    let caller: Variables = std::env::vars_os().collect();
    let mut diagnosis = Diagnosis::new(profile);

    let scratch =
        privacy::create(&locations.runs).and_then(|()| files::temporary_folder_in(&locations.runs));
    let scratch = scratch.cannot_at("write in", &locations.runs);
    let scratch = scratch
        .map_err(|error| error.cure("point SEALRUN_HOME at a folder that you can write to"))?;
    let checkout = project.map(|context| context.checkout.root.as_path());
    host::examine(&settings, &caller, scratch.path(), checkout, &mut diagnosis)?;
    if let Some((name, context)) = settings.image.as_ref().zip(project)
        && let Err(error) = Images(&locations.images).find(name, &context.project)
    {
        diagnosis.lacks(Subject::Image, &error, Some(status::REFUSED));
    }

    match &context {
        Ok(context) => {
            golden(context, settings.remote.as_deref(), &mut diagnosis)?;
            shared_paths(&settings, context, &mut diagnosis);
        }
        Err(error) => diagnosis.lacks(Subject::Checkout, error, Some(status::REFUSED)),
    }
    secrets(&settings, &caller, &mut diagnosis);
    Ok(diagnosis)
}

fn golden(context: &Context, remote: Option<&str>, diagnosis: &mut Diagnosis) -> Result<()> {
    let store = context.store()?;
    let repository = context.checkout.repository.as_ref();
    let audit = repository.map(|git| Audit::of(git, Thoroughness::TrustIndex)).transpose();
    let audit =
        audit.inspect_err(|error| diagnosis.lacks(Subject::Checkout, error, Some(status::REFUSED)));
    let audit = audit.unwrap_or_default();
    for mut artifact in context.project().artifacts(&store)? {
        let location = artifact.location.clone();
        artifact.leave_to_git(audit.iter().flat_map(|audit| audit.committed.below(&location)));
        let condition = artifact.condition()?;
        // Where the store has the only copy, a run would read all of it, and so does this.
        let is_stored =
            || artifact.manifest.entries.files().all(|(.., hash)| store.is_intact(hash));
        let (name, path) = (artifact.name.clone(), context.name(&artifact.location));
        let is_absent = session::is_absent(&artifact, &condition, audit.as_ref());
        let is_replaceable = is_absent
            || !condition.differences.is_empty()
                && artifact.saved_version(&condition.scan.listing, &store).is_some();
        let mut is_in_remote = || {
            let ask = |address| {
                Remote::open(address, &context.project, Access::Read)?
                    .has_version(&name, &artifact.manifest.entries.digest())
            };
            let answer = remote
                .map(ask)
                .transpose()
                .inspect_err(|error| diagnosis.lacks(Subject::Golden, error, None));
            matches!(answer, Ok(Some(true)))
        };
        let state = match (condition.differences.is_empty(), is_absent) {
            (true, _) => GoldenState::Present,
            _ if is_replaceable && is_stored() => GoldenState::InStore,
            _ if is_replaceable && is_in_remote() => GoldenState::InRemote,
            (false, true) => GoldenState::Missing,
            (false, false) => GoldenState::Differs,
        };
        let refusal = match state {
            GoldenState::Missing => Some(
                Error::refused(format!("`{name}` is neither at {path} nor intact in the store"))
                    .cure(HOW_TO_GET),
            ),
            GoldenState::Differs => {
                Some(Error::refused(format!("`{name}` differs from its manifest")).cure(format!(
                    "`sealrun golden add {}` accepts this version; `sealrun golden restore {}` \
                     brings the saved one back",
                    shell_word(&context.as_typed(path.as_ref())),
                    shell_word(&name)
                )))
            }
            GoldenState::Present | GoldenState::InStore | GoldenState::InRemote => None,
        };
        refusal.inspect(|error| diagnosis.lacks(Subject::Golden, error, Some(status::REFUSED)));
        diagnosis.golden.push(GoldenStatus { name, path, state });
    }
    if let Some(why) = disk::will_vanish(&store.root).filter(|_| !diagnosis.golden.is_empty()) {
        let error = Error::host(format!("the store {} {why}", store.root.display()))
            .cure("point SEALRUN_STORE at a disk that lasts, such as a mounted Drive");
        diagnosis.lacks(Subject::Golden, &error, None);
    }
    Ok(())
}

fn shared_paths(settings: &Settings, context: &Context, diagnosis: &mut Diagnosis) {
    for text in &settings.share {
        if !context.project.join(path::expand_home(text, state::home().as_deref())).exists() {
            let error = Error::refused(format!("{text}, in `host.share`, does not exist here"))
                .cure("put it there, or take it out of `host.share` in sealrun.toml");
            diagnosis.lacks(Subject::Checkout, &error, Some(status::REFUSED));
        }
    }
}

fn secrets(settings: &Settings, caller: &Variables, diagnosis: &mut Diagnosis) {
    let ci = variables::ci_variable(caller).filter(|_| settings.is_live && !settings.allow_ci);
    if let Some(problem) = ci.map(verdict::live_in_ci) {
        let error = Error::refused(problem.message).with_cure(problem.cure);
        diagnosis.lacks(Subject::Secrets, &error, Some(status::REFUSED));
    }
    let missing = variables::missing_secrets(settings, caller);
    for name in &settings.secrets {
        let is_set = !missing.contains(&name.as_str());
        if !is_set {
            let error = Error::refused(format!("{name} is not set")).cure(format!("export {name}"));
            diagnosis.lacks(Subject::Secrets, &error, settings.is_live.then_some(status::REFUSED));
        }
        diagnosis.secrets.push(Secret { name: name.clone(), is_set });
    }
}
