//! Prints what `sealrun doctor` has found.

use super::{BAD, GOOD, WARN, labelled, plain, print, size};
use model::diagnosis::{Diagnosis, GoldenState, Subject};
use model::{Gpu, GpuDevice, GpuMode};

/// How many of a problem's paths are shown.
const LISTED: usize = 5;

pub fn doctor(diagnosis: &Diagnosis) {
    let isolation = &diagnosis.isolation;
    let mut level = Vec::from_iter(isolation.level.map(|level| level.to_string()));
    level.extend(isolation.unprotected.iter().map(|gap| format!("not protected: {gap}")));
    let golden = diagnosis.golden.iter().map(|golden| {
        let state = match golden.state {
            GoldenState::Present => "as its manifest has it",
            GoldenState::InRemote => "a run will fetch it from the remote",
            GoldenState::InStore => "supplied by the store",
            GoldenState::Differs => "changed",
            GoldenState::Missing => "missing",
        };
        format!("{}: {state}", golden.name)
    });
    let secrets = diagnosis.secrets.iter().map(|secret| {
        format!("{}: {}", secret.name, if secret.is_set { "set" } else { "missing" })
    });
    let workspace = isolation.workspace.iter().map(ToString::to_string);
    let capture = diagnosis.capture.iter().map(ToString::to_string);
    let limits = if isolation.limits.are_set() { vec!["enforced".into()] } else { Vec::new() };
    let rows = [
        (Subject::Isolation, "isolation", level),
        (Subject::Workspace, "workspace", workspace.collect()),
        (Subject::Capture, "capture", capture.collect()),
        (Subject::Limits, "limits", limits),
        (Subject::Image, "image", Vec::new()),
        (Subject::Gpu, "gpu", gpu(&diagnosis.gpu)),
        (Subject::Checkout, "checkout", Vec::new()),
        (Subject::Environment, "suite", Vec::new()),
        (Subject::Golden, "golden", golden.collect()),
        (Subject::Secrets, "secrets", secrets.collect()),
    ];
    for (subject, label, facts) in rows {
        let mut lines: Vec<_> = facts.iter().map(|fact| plain(fact)).collect();
        for limitation in diagnosis.limitations.iter().filter(|found| found.subject == subject) {
            let (style, word) =
                if limitation.blocks { (BAD, "problem") } else { (WARN, "warning") };
            lines.push(labelled(style, word, &limitation.message));
            let paths = &limitation.paths;
            lines.extend(paths.iter().take(LISTED).map(|path| format!("  {}", plain(path))));
            if paths.len() > LISTED {
                lines.push(format!("  and {} more", paths.len() - LISTED));
            }
            lines.extend(limitation.cure.iter().map(|cure| format!("cure: {}", plain(cure))));
        }
        for (number, line) in lines.iter().enumerate() {
            print(&format!("{:<11}{line}", if number == 0 { label } else { "" }));
        }
    }
    let (style, word) = if diagnosis.ready { (GOOD, "ready") } else { (BAD, "not ready") };
    print(&format!("{style}{word}{style:#} for profile {}", plain(&diagnosis.profile)));
}

pub fn gpu(gpu: &Gpu) -> Vec<String> {
    if gpu.mode == GpuMode::None {
        return vec!["none".into()];
    }
    let label = if gpu.mode == GpuMode::Stub { "stub " } else { "" };
    let mut lines = Vec::new();
    for GpuDevice { name, uuid, memory, compute_capability, .. } in &gpu.devices {
        let mut figures = Vec::from_iter(memory.map(size));
        figures.extend(compute_capability.iter().map(|it| format!("compute capability {it}")));
        figures.push(uuid.clone());
        lines.push(format!("{label}{name} ({})", figures.join(", ")));
    }
    let mut driver = Vec::from_iter(gpu.driver.iter().map(|version| format!("driver {version}")));
    driver.extend(gpu.cuda.iter().map(|version| format!("CUDA {version}")));
    if gpu.cuda_devices.is_some() {
        driver.push("cuInit works in the sandbox".into());
    }
    if let Some(probe) = gpu.probe.as_ref().filter(|probe| probe.after_context.is_some()) {
        let can = if probe.rules_out_observing() { "cannot" } else { "can" };
        driver.push(format!("a context {can} be observed"));
    }
    lines.push(driver.join(", "));
    lines
}
