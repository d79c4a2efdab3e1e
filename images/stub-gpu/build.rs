//! Compiles the stub GPU driver, which the binary carries so that no run needs a compiler.

use std::path::Path;

/// The driver of Colab's T4.
const VERSION: &str = "580.82.07";
/// How sealrun knows its stub wherever it turns up.
const UUID: &str = "GPU-57ab57ab-57ab-57ab-57ab-57ab57ab57ab";

fn main() {
    let out = std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    for (source, library) in [("nvml.c", "libnvidia-ml.so.1"), ("cuda.c", "libcuda.so.1")] {
        let source = Path::new("images/stub-gpu").join(source);
        let mut compiler = cc::Build::new().debug(false).opt_level(2).get_compiler().to_command();
        compiler.args(["-shared", "-fPIC", &format!("-Wl,-soname,{library}")]);
        compiler
            .args([format!("-DDRIVER_VERSION=\"{VERSION}\""), format!("-DDEVICE_UUID=\"{UUID}\"")]);
        let status = compiler.arg(&source).arg("-o").arg(Path::new(&out).join(library)).status();
        assert!(status.is_ok_and(|status| status.success()), "cannot compile {}", source.display());
        println!("cargo::rerun-if-changed={}", source.display());
    }
    println!("cargo::rustc-env=STUB_DRIVER_VERSION={VERSION}");
    println!("cargo::rustc-env=STUB_DEVICE_UUID={UUID}");
}
