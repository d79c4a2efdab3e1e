//! Holds the rule that a verdict on a real GPU means that the suite used it.
//!
//! A process of the suite must have made a CUDA context. Only where the probe has shown that this
//! host gives no sign of one does the suite's own word count, as a required `device` property.

use super::run::SAMPLED;
use super::{Problem, Rules, expectations};
use common::Error;
use model::expect::{Expect, Property};
use model::{Capture, Code, CudaContext, Gpu, GpuMode, GpuProbe, GpuUse, Run, Terms};

const DEVICE: &str = "device";
const NO_SIGN: &str = "this host gives no sign of a CUDA context";
const REQUIRE_DEVICE: &str = "have a test report the device that it computed on as the property \
                              `device`, and require it with `profile.gpu.expect.properties.device \
                              = \"cuda\"` in sealrun.toml";
const CHOOSE_GPU: &str = "check that the tests compute on the GPU under this profile, which \
                          `profile.gpu.env.set` in sealrun.toml can tell them to do";

/// How it is known that `run` used a real GPU.
pub(super) fn use_in(terms: Option<&Terms>, gpu: &Gpu, run: &Run) -> GpuUse {
    match run.cuda_context {
        _ if gpu.mode != GpuMode::Real => GpuUse::None,
        Some(CudaContext::Seen) => GpuUse::Context,
        Some(CudaContext::Unobservable) | None if reports_gpu(terms, gpu, run) => GpuUse::Reported,
        _ => GpuUse::None,
    }
}

/// Whether the required property holds, with a value that names a GPU. A profile may well have
/// inherited `device = "cpu"`.
fn reports_gpu(terms: Option<&Terms>, gpu: &Gpu, run: &Run) -> bool {
    let Some(expected) = terms.and_then(|terms| terms.expect.properties.get(DEVICE)) else {
        return false;
    };
    expectations::wrong_property(DEVICE, expected, run).is_none()
        && run.values_of(DEVICE).any(|(_, value)| names_gpu(value, gpu))
        && loaded_cuda(gpu, run)
}

/// True of `cuda:0`, `/GPU:0` and the GPU's own name, and false of `cpu (no cuda)`.
fn names_gpu(value: &str, gpu: &Gpu) -> bool {
    let value = value.to_lowercase();
    let names = gpu.devices.iter().map(|device| device.name.to_lowercase());
    let mut words = ["cuda", "gpu", "nvidia"].map(String::from).into_iter().chain(names);
    !value.contains("cpu") && words.any(|word| value.contains(&word))
}

/// CUDA toolkits ship copies of libcuda that belong to no running driver.
pub(super) fn loaded_cuda(gpu: &Gpu, run: &Run) -> bool {
    let drivers = gpu.libcuda.as_ref().and_then(|libcuda| libcuda.sha256.as_ref());
    drivers.is_some() && run.libraries.iter().any(|library| library.sha256.as_ref() == drivers)
}

pub(super) fn stub(gpu: &Gpu, run: &Run) -> Option<Problem> {
    let stubs: Vec<_> =
        run.libraries.iter().filter(|library| library.stub).map(|library| &library.path).collect();
    if gpu.mode != GpuMode::Real || stubs.is_empty() {
        return None;
    }
    let message = "this profile needs a real GPU, and the suite loaded sealrun's stub";
    let cure = "remove that copy of the stub, or use `--profile stub-gpu`";
    Some(Problem::new(Code::Gpu, message).paths(stubs).cure(cure))
}

/// The problem of a whole suite that passed, if nothing shows that it used the GPU.
pub(super) fn unused(rules: &Rules, gpu: &Gpu, run: &Run) -> Option<Problem> {
    if gpu.mode != GpuMode::Real {
        return None;
    }
    let look_again = match run.capture {
        Capture::Sample => format!("{CHOOSE_GPU}; if they do, {SAMPLED}"),
        Capture::Perf | Capture::Seccomp => CHOOSE_GPU.to_owned(),
    };
    let problem = |message: &str, cure: &str| Some(Problem::new(Code::Gpu, message).cure(cure));
    if !loaded_cuda(gpu, run) {
        let message = "the suite never loaded the driver's libcuda, so it used no GPU";
        return problem(message, &look_again);
    }
    if rules.predates_gpu_use || use_in(rules.terms, gpu, run) != GpuUse::None {
        return None;
    }
    match run.cuda_context {
        Some(CudaContext::Seen) => None,
        Some(CudaContext::NotSeen) => problem(
            "the suite loaded libcuda, but no process made a CUDA context, so it used no GPU",
            &look_again,
        ),
        Some(CudaContext::Unknown) => problem(
            "no CUDA context was seen, and some of the suite's mappings were missed",
            &format!("{CHOOSE_GPU}; if they do, run it again, or with another `--capture`"),
        ),
        Some(CudaContext::Unobservable) => problem(
            &format!("{NO_SIGN}, and no required `{DEVICE}` property says that the GPU was used"),
            REQUIRE_DEVICE,
        ),
        None => problem(
            "the sealrun that ran the suite did not look for a CUDA context",
            "verify again with this sealrun",
        ),
    }
}

/// Why no suite could be complete with `gpu` on this host under `expect`, if none could.
pub fn obstacle(gpu: &Gpu, probe: &GpuProbe, expect: &Expect) -> Option<Error> {
    let device = expect.properties.get(DEVICE);
    if !probe.rules_out_observing() || device.is_some_and(|device| may_name_gpu(device, gpu)) {
        return None;
    }
    let message = format!("{NO_SIGN}, and the profile requires no GPU as the `{DEVICE}`");
    Some(Error::refused(message).cure(REQUIRE_DEVICE))
}

/// Whether `required` may accept a value of which [`names_gpu`] is true. A regular expression that is
/// more than a choice of plain texts is taken to do so.
fn may_name_gpu(required: &Property, gpu: &Gpu) -> bool {
    let fits = |choice: &str| regex::escape(choice) != choice || names_gpu(choice, gpu);
    match required {
        Property::Flag(_) | Property::Number(_) => false,
        Property::Text(text) => names_gpu(text, gpu),
        Property::Rule(rule) => {
            // Only a number can be within a bound.
            rule.min.or(rule.max).is_none()
                && rule.pattern.iter().all(|pattern| names_gpu(&pattern.replace('*', "cuda"), gpu))
                && rule.regex.iter().all(|regex| regex.split('|').any(fits))
        }
    }
}
