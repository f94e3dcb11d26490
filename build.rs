//! Links `src/capture_library.rs` as `crates/capture` links its shared library.

use std::{env, fs, io, path::Path};

const EXPORTS: &str = "{ global: inferometer_*; InitializeInjection*; local: *; };";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        let script = Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("exports.map");
        fs::write(&script, EXPORTS)?;
        let exports = format!("--version-script={}", script.display());
        let soname = "-Wl,-z,nodelete,-soname,libinferometer_capture.so";
        for argument in ["-shared", soname, "-Xlinker", &exports] {
            println!("cargo::rustc-link-arg-bin=inferometer-capture-library={argument}");
        }
    }
    Ok(())
}
