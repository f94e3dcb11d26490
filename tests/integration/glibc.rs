//! Built on Debian 12, the command must start on RHEL 9, whose glibc is 2.34.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::{fs::File, io::Read};

/// The names of the symbol versions that a binary needs come before its code.
const HEAD_BYTES: u64 = 256 << 10;

#[test]
fn the_command_needs_nothing_that_came_with_glibc_2_35_or_2_36() {
    let mut head = Vec::new();
    let binary = File::open(env!("CARGO_BIN_EXE_inferometer")).unwrap();
    binary.take(HEAD_BYTES).read_to_end(&mut head).unwrap();
    let names = head.split(|&byte| byte == 0);
    let versions = Vec::from_iter(names.filter_map(|name| name.strip_prefix(b"GLIBC_2.")));

    assert!(!versions.is_empty(), "the versions were not found");
    for newer in ["35", "36"] {
        let way_out = format!("objdump -T shows which symbol needs GLIBC_2.{newer}");
        assert!(!versions.contains(&newer.as_bytes()), "{way_out}");
    }
}
