//! Where to look for libcupti. Two copies in one process fight over the driver, so the one that
//! the program has, or would load later, comes before any other.

use std::path::{Path, PathBuf};

/// CUPTI's folder from that of the CUDA runtime: the same one, in CUDA 12's wheels, and in a
/// toolkit's `lib64` and `targets/*/lib`.
const BESIDE_RUNTIME: [&str; 4] = [
    "",
    "../../cuda_cupti/lib",
    "../extras/CUPTI/lib64",
    "../../../extras/CUPTI/lib64",
];
const IN_TOOLKIT: [&str; 2] = ["lib64", "extras/CUPTI/lib64"];
const RELEASES: [u32; 2] = [13, 12];

/// The files to try, best first. `maps` is the text of `/proc/self/maps`.
pub(super) fn candidates(
    maps: &str,
    chosen: Option<PathBuf>,
    toolkit: &Path,
    driver_release: Option<u32>,
) -> Vec<PathBuf> {
    let loaded = mapped(maps, "libcupti").map(|(path, _)| path.to_owned());
    if let Some(only) = loaded.or(chosen) {
        return vec![only];
    }

    let file = |release| format!("libcupti.so.{release}");
    let mut paths = Vec::new();
    if let Some((runtime, version)) = mapped(maps, "libcudart")
        && let Some(release) = version.split('.').next().and_then(|n| n.parse().ok())
    {
        let folders = BESIDE_RUNTIME.map(|folder| runtime.with_file_name(folder));
        paths.extend(folders.map(|folder| folder.join(file(release))));
        paths.push(file(release).into());
    }
    // A driver serves no CUPTI of a later major release than its own.
    let is_served = |release: &u32| driver_release.is_none_or(|driver| *release <= driver);
    for release in RELEASES.into_iter().filter(is_served) {
        paths.push(file(release).into());
        paths.extend(IN_TOOLKIT.map(|folder| toolkit.join(folder).join(file(release))));
    }
    paths
}

/// A mapped library and the version after its `.so.`. Wheels may put a hash after the name.
fn mapped<'a>(maps: &'a str, library: &str) -> Option<(&'a Path, &'a str)> {
    maps.lines().find_map(|line| {
        let path = &line[line.find('/')?..];
        let rest = path.rsplit('/').next()?.strip_prefix(library)?;
        let (hash, version) = rest.split_once(".so")?;
        (hash.is_empty() || hash.starts_with('-'))
            .then(|| (Path::new(path), version.trim_start_matches('.')))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tried(files: &[&str], chosen: Option<&str>, driver: u32) -> Vec<PathBuf> {
        let line = |file| format!("7f00-7f10 r-xp 00000000 08:01 42      {file}\n");
        let maps = String::from_iter(files.iter().map(line));
        candidates(
            &maps,
            chosen.map(Into::into),
            "/cuda".as_ref(),
            Some(driver),
        )
    }

    #[test]
    fn a_loaded_cupti_is_the_only_one_tried() {
        let loaded = "/my env/torch/lib/libcupti-ae79a72e.so.12";
        let files = ["[heap]", "/lib/libcupti_tool.so", loaded];
        assert_eq!(tried(&files, Some("/other.so"), 13), [Path::new(loaded)]);
    }

    #[test]
    fn the_runtimes_own_release_comes_before_the_systems() {
        let paths = tried(&["/nvidia/cu13/lib/libcudart.so.13.0.96"], None, 13);
        assert_eq!(paths[0], Path::new("/nvidia/cu13/lib/libcupti.so.13"));
    }

    #[test]
    fn a_release_past_the_drivers_is_not_tried() {
        let expected = [
            "libcupti.so.12",
            "/cuda/lib64/libcupti.so.12",
            "/cuda/extras/CUPTI/lib64/libcupti.so.12",
        ];
        assert_eq!(tried(&[], None, 12), expected.map(Path::new));
    }
}
