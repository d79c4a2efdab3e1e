//! Compiles the stub GPU driver, which the binary carries so that no run needs a compiler.
//! It also sets `cfg(has_sandbox)`, for Linux.

use std::path::Path;

/// The driver of Colab's T4.
const VERSION: &str = "580.82.07";
/// How sealrun knows its stub wherever it turns up.
const MARK: &str = "sealrun's stub driver";
/// Stands where sealrun writes the list of devices into the compiled files.
const PLACEHOLDER: &str = "@the devices go here@";
/// The bytes that the list of devices may take.
const CAPACITY: usize = 16384;

fn main() {
    let out = std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    let has_sandbox = std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux")
        && std::env::var_os("CARGO_FEATURE_AS_IF_NOT_LINUX").is_none();
    println!("cargo::rustc-check-cfg=cfg(has_sandbox)");
    if has_sandbox {
        println!("cargo::rustc-cfg=has_sandbox");
    }
    let folder = Path::new("../../images/stub-gpu");
    let products: [(&str, &[&str]); 3] = [
        ("libnvidia-ml.so.1", &["nvml.c"]),
        ("libcuda.so.1", &["cuda.c"]),
        ("nvidia-smi", &["smi.c", "nvml.c"]),
    ];
    for (product, sources) in products {
        if !has_sandbox {
            // Only a sandbox loads these files, and they are made for Linux's linker.
            std::fs::write(Path::new(&out).join(product), []).expect("OUT_DIR can be written");
            continue;
        }
        let mut compiler = cc::Build::new().debug(false).opt_level(2).get_compiler().to_command();
        if product.starts_with("lib") {
            compiler.args(["-shared", "-fPIC", &format!("-Wl,-soname,{product}")]);
        }
        compiler.args([
            "-s".to_owned(),
            format!("-DDRIVER_VERSION=\"{VERSION}\""),
            format!("-DMARK=\"{MARK}\""),
            format!("-DDEVICES=\"{PLACEHOLDER}\""),
            format!("-DROOM={CAPACITY}"),
        ]);
        compiler.args(sources.iter().map(|source| folder.join(source)));
        let status = compiler.arg("-o").arg(Path::new(&out).join(product)).status();
        assert!(status.is_ok_and(|status| status.success()), "cannot compile {product}");
    }
    println!("cargo::rerun-if-changed={}", folder.display());
    println!("cargo::rustc-env=STUB_DRIVER_VERSION={VERSION}");
    println!("cargo::rustc-env=STUB_MARK={MARK}");
    println!("cargo::rustc-env=STUB_PLACEHOLDER={PLACEHOLDER}");
    println!("cargo::rustc-env=STUB_CAPACITY={CAPACITY}");
}
