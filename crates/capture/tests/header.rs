//! The header in the repository is the one that the source gives.

use std::{env, fs, path::Path};

#[test]
fn the_header_is_up_to_date() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut generated = Vec::new();
    cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap())
        .with_src(root.join("src/c/mod.rs"))
        .generate()
        .unwrap()
        .write(&mut generated);

    let path = root.join("include/inferometer.h");
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(
        fs::read(&path).unwrap() == generated,
        "include/inferometer.h is out of date; run this test with UPDATE_DOCS=1"
    );
}
