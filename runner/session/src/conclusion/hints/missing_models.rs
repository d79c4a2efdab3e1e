//! Names the Hugging Face repositories that a failed run wanted and this machine lacks.

use std::ffi::OsStr;

use crate::preflight::Inputs;
use common::shell_word;
use files::path;
use model::plan::Plan;
use report::hints::MissingModels;
use tools::{hub, model_caches};

/// `reads` are the entries of `expect.reads` that the command was held to.
pub fn find(inputs: &Inputs, plan: &Plan, reads: &[String], output: &str) -> Option<MissingModels> {
    let Inputs { invocation, suite, .. } = inputs;
    let is_set = |name: &str| plan.env.contains_key(OsStr::new(name));
    let is_offline = is_set("HF_HUB_OFFLINE") || is_set("TRANSFORMERS_OFFLINE");
    // A suite that may download a model did not fail for want of it in the cache.
    if !is_offline && (plan.network || !plan.openings.allowing("huggingface.co", 443).is_empty()) {
        return None;
    }
    let home = &suite.identity.home;
    // The caller's variables are passed in once their folder is shared.
    let mut variables = invocation.caller.clone();
    variables.extend(plan.env.clone());
    let (folder, cache) = model_caches::hub_folders(&variables, home);
    let (folder, cache) = (plan.cwd.join(folder), plan.cwd.join(cache));
    let mut wanted = hub::wanted(reads, output);
    wanted.retain(|repository| !repository.is_in(&cache));
    if wanted.is_empty() {
        return None;
    }

    let has_program = |name: &str| {
        let mut folders =
            plan.env.get(OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths);
        folders.any(|folder| folder.join(name).is_file())
    };
    // Before version 0.34, the library's program had only its longer name.
    let program =
        if has_program("huggingface-cli") && !has_program("hf") { "huggingface-cli" } else { "hf" };
    let mut elsewhere = String::new();
    if cache != model_caches::hub_folders(&invocation.caller, home).1 {
        elsewhere = format!(" --cache-dir {}", shell_word(&path::text(&cache)));
    }
    let commands = wanted.into_iter().map(|repository| {
        let command = format!("{program} {}{elsewhere}", repository.download_arguments());
        (format!("{} at revision {}", repository.name, repository.revision()), command)
    });
    let real = path::resolve(&cache).real;
    let is_shared =
        suite.shared.iter().any(|shared| real.starts_with(shared) || shared.starts_with(&real));
    let is_in_sight = is_shared || real.starts_with(invocation.root());
    Some(MissingModels {
        commands: commands.collect(),
        folder_to_share: if is_in_sight { None } else { Some(folder) },
        is_offline,
    })
}
