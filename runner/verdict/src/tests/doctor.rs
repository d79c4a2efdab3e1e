//! `doctor` is ready exactly where `verify` could be complete.

use super::*;
use common::status;
use model::diagnosis::{Diagnosis, Subject};
use model::locks::LockStage;
use model::{GpuDevice, GpuProbe};

fn diagnosis(case: &Case) -> Diagnosis {
    let mut diagnosis = Diagnosis::new("cpu");
    diagnose(&case.rules(), &case.facts.preflight, &mut diagnosis);
    diagnosis
}

#[test]
fn doctor_is_ready_exactly_where_verify_would_start_and_names_the_same_problems() {
    let changes = PROBLEMS.iter().map(|(_, change)| change).chain(HONEST);
    for (row, change) in changes.enumerate() {
        let mut case = Case::complete();
        change(&mut case);
        let found = diagnosis(&case);
        let is_refused = refuses(&case.rules(), &case.facts.preflight);
        let status = if is_refused { status::REFUSED } else { status::DONE };
        assert_eq!((found.ready, found.status), (!is_refused, status), "row {row}");
        if is_refused {
            let told =
                found.limitations.into_iter().map(|it| (it.code, it.message, it.paths, it.cure));
            let problems = case.verdict().problems.into_iter();
            assert!(told.eq(problems.map(|it| (Some(it.code), it.message, it.paths, it.cure))));
        }
    }
}

#[test]
fn each_limitation_has_its_subject_and_says_whether_it_blocks() {
    use Subject::{Checkout, Environment, Golden, Secrets};
    #[rustfmt::skip]
    let rows: [(Subject, bool, Change); 10] = [
        (Checkout, true, |case| case.preflight().checkout.edited.push("a".into())),
        (Checkout, true, |case| case.preflight().missing_shares.push("/data".into())),
        (Golden, true, |case| case.preflight().golden_mismatches.push(mismatch())),
        (Environment, true, |case| case.preflight().overrides.push("LD_PRELOAD".into())),
        (Environment, true, |case| case.preflight().lock_mismatches.push(stale_lock(true))),
        (Environment, false, |case| {
            let mismatch = LockMismatch { stage: LockStage::BeforeWrapper, ..stale_lock(true) };
            case.preflight().lock_mismatches.push(mismatch);
        }),
        (Environment, true, |case| case.preflight().stray_startup_files.push("a.pth".into())),
        (Secrets, true, |case| (case.is_live, case.preflight().ci_variable) = (true, Some("CI"))),
        (Secrets, true, |case| {
            case.is_live = true;
            case.preflight().missing_secrets.push("KEY".into());
        }),
        (Secrets, false, |case| case.preflight().missing_secrets.push("KEY".into())),
    ];
    for (row, (subject, blocks, change)) in rows.into_iter().enumerate() {
        let mut case = Case::complete();
        change(&mut case);
        let found = diagnosis(&case);
        let [only] = &found.limitations[..] else { panic!("row {row} has not one limitation") };
        assert!(only.subject == subject && only.cure.is_some(), "row {row}");
        assert_eq!((only.blocks, found.ready), (blocks, !blocks), "row {row}");
    }
}

#[test]
fn without_a_sign_of_a_context_the_required_device_must_be_able_to_name_the_gpu() {
    // Each row has the required property, the best value that it accepts, and whether that counts.
    for (required, reported, counts) in [
        (json!("cuda"), "cuda", true),
        (json!("/GPU:0"), "/GPU:0", true),
        (json!("Tesla T4"), "Tesla T4", true),
        (json!("Tesla V100"), "Tesla V100", false),
        (json!("auto"), "auto", false),
        (json!("cpu"), "cpu", false),
        (json!("CPU (no CUDA)"), "CPU (no CUDA)", false),
        (json!(true), "true", false),
        (json!(0), "0", false),
        (json!({ "min": 0 }), "0", false),
        (json!({ "max": 1, "pattern": "*" }), "0", false),
        (json!({ "pattern": "*" }), "cuda", true),
        (json!({ "pattern": "Tesla *" }), "Tesla T4", true),
        (json!({ "pattern": "cpu*" }), "cpu cuda", false),
        (json!({ "pattern": "mps" }), "mps", false),
        (json!({ "regex": "cuda:[0-9]" }), "cuda:0", true),
        (json!({ "regex": "cpu|cuda" }), "cuda", true),
        (json!({ "regex": "cpu|mps" }), "mps", false),
    ] {
        let mut case = Case::complete();
        case.report_device(CudaContext::Unobservable, None, reported);
        let property = serde_json::from_value(required.clone()).expect("a property");
        case.terms.expect.properties.insert("device".into(), property);
        let t4: GpuDevice =
            serde_json::from_value(json!({ "name": "Tesla T4", "uuid": "" })).expect("a device");
        case.preflight().gpu.devices.push(t4);
        assert_eq!(case.verdict().is_complete, counts, "{required}");

        let (gpu, expect) = (&case.facts.preflight.gpu, &case.terms.expect);
        let blind = GpuProbe { after_context: Some([].into()), ..GpuProbe::default() };
        assert_eq!(gpu::obstacle(gpu, &blind, expect).is_none(), counts, "{required}");
        assert!(gpu::obstacle(gpu, &blind, &Default::default()).is_some());
        assert!(gpu::obstacle(gpu, &GpuProbe::default(), expect).is_none());
    }
}
