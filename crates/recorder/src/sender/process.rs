//! Names this process, so that the exporter can tell which recorders share one.
//!
//! Under `inferometer run` a program's own recorder has the steps, and the capture library's has
//! their GPU work. The two share no memory, and may come from different releases or compilers.

use std::hash::Hasher;
use std::os::unix::fs::MetadataExt;
use std::{env, fs, process};

/// Whether the CUDA driver may load the capture library, and with it a second recorder.
pub(super) fn may_be_shared() -> bool {
    env::var_os("CUDA_INJECTION64_PATH").is_some()
}

/// A hash of what any process on the host could read. Without `/proc` there is none.
pub(super) fn id() -> Option<u64> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::metadata("/proc/self/ns/pid").ok()?.ino();
    let stat = fs::read("/proc/self/stat").ok()?;
    hash(&boot, namespace, process::id(), &stat)
}

/// Containers share pids, hosts share namespaces' numbers, and both are used again in time.
fn hash(boot: &str, namespace: u64, pid: u32, stat: &[u8]) -> Option<u64> {
    // The second field is the name, which may hold anything. The 22nd is when the process began.
    let stat = String::from_utf8_lossy(stat);
    let started = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?;
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(format!("{} {namespace} {pid} {started}", boot.trim()).as_bytes());
    Some(hasher.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stat(name: &[u8], threads: u32, started: u32) -> Vec<u8> {
        let rest =
            format!(") S 0 1 1 0 -1 4194560 9 0 0 0 5 2 0 0 20 0 {threads} 0 {started} 4096");
        [b"1 (", name, rest.as_bytes()].concat()
    }

    #[test]
    fn a_process_keeps_its_id_across_releases_names_and_threads() {
        // FNV-1a of "boot 7 1 500".
        let id = Some(0xf1e7_28f9_4fea_418c);
        assert_eq!(hash("boot\n", 7, 1, &stat(b"python", 1, 500)), id);
        assert_eq!(hash("boot\n", 7, 1, &stat(b"rank (0) \xff", 9, 500)), id);
    }

    #[test]
    fn another_host_container_fork_or_later_process_has_another_id() {
        let id = |boot, namespace, pid, started| hash(boot, namespace, pid, &stat(b"", 1, started));
        let others = [
            id("b", 7, 1, 500),
            id("a", 8, 1, 500),
            id("a", 7, 2, 500),
            id("a", 7, 1, 501),
        ];
        assert!(!others.contains(&id("a", 7, 1, 500)));
    }
}
