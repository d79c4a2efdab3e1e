//! `sealrun doctor`'s findings, for people.

use super::{BAD, GOOD, WARN, plain, print, size};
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
    let rows = [
        (Subject::Isolation, "isolation", level),
        (
            Subject::Workspace,
            "workspace",
            Vec::from_iter(isolation.workspace.map(|workspace| workspace.to_string())),
        ),
        (
            Subject::Capture,
            "capture",
            Vec::from_iter(diagnosis.capture.map(|capture| capture.to_string())),
        ),
        (
            Subject::Limits,
            "limits",
            Vec::from_iter(isolation.limits.are_set().then(|| "enforced".into())),
        ),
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
            lines.push(format!("{style}{word}:{style:#} {}", plain(&limitation.message)));
            lines.extend(
                limitation.paths.iter().take(LISTED).map(|path| format!("  {}", plain(path))),
            );
            if limitation.paths.len() > LISTED {
                lines.push(format!("  and {} more", limitation.paths.len() - LISTED));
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
    let device = |GpuDevice { name, uuid, memory, compute_capability, .. }: &GpuDevice| {
        let capability =
            compute_capability.iter().map(|version| format!("compute capability {version}"));
        let figures = memory.map(size).into_iter().chain(capability).chain([uuid.clone()]);
        format!("{label}{name} ({})", figures.collect::<Vec<_>>().join(", "))
    };
    let versions = [("driver", &gpu.driver), ("CUDA", &gpu.cuda)];
    let versions =
        versions.iter().filter_map(|(name, version)| Some(format!("{name} {}", version.as_ref()?)));
    let probed = gpu.cuda_devices.map(|_| "cuInit works in the sandbox".to_owned());
    let sign = gpu.probe.as_ref().filter(|probe| probe.after_context.is_some()).map(|probe| {
        let can = if probe.rules_out_observing() { "cannot" } else { "can" };
        format!("a context {can} be observed")
    });
    let driver = versions.chain(probed).chain(sign).collect::<Vec<_>>().join(", ");
    gpu.devices.iter().map(device).chain([driver]).collect()
}
