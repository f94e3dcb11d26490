//! Makes `dlclose` leave the library in place, since its threads and exit handlers outlive a client.
//! Its `soname` is how a second copy in a process finds the first.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libinferometer_capture.so");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
