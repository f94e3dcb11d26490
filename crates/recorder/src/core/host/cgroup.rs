//! How long CPU limits have throttled this process's cgroup, under cgroups v1 or v2.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, mem};

use procfs_core::{FromBufRead, ProcessCGroups, process::MountInfo};

#[derive(Default)]
pub(super) struct Throttling {
    /// The text of `/proc/self/cgroup`, which changes if the process is moved.
    membership: String,
    /// Its cgroup and the ancestors that can be seen, nearest first.
    folders: Vec<PathBuf>,
    /// Tells this host's cgroups from another's with the same inode.
    boot: u64,
    /// Nanoseconds, by a number that is the same in every namespace.
    pub(super) totals: BTreeMap<u64, u64>,
}

impl Throttling {
    /// Nanoseconds since the last call. What a cgroup had when it was first seen is not counted.
    pub(super) fn rise(&mut self) -> Option<u64> {
        let membership = fs::read_to_string("/proc/self/cgroup").ok()?;
        if membership != self.membership {
            let mounts = fs::read("/proc/self/mountinfo").ok()?;
            self.folders = folders(&membership, &String::from_utf8_lossy(&mounts))?;
            self.boot = boot().unwrap_or_default();
            self.membership = membership;
        }
        self.advance()
    }

    fn advance(&mut self) -> Option<u64> {
        let total =
            |folder: &PathBuf, nanos| Some((self.boot ^ folder.metadata().ok()?.ino(), nanos));
        // From Linux 6.6 on one file has every ancestor's throttling, even outside the namespace.
        let local = (self.folders.iter())
            .find_map(|folder| total(folder, throttled(&folder.join("cpu.stat.local"))?));
        let totals = match local {
            Some(total) => [total].into(),
            None => (self.folders.iter())
                .filter_map(|folder| total(folder, throttled(&folder.join("cpu.stat"))?))
                .collect(),
        };
        let before = mem::replace(&mut self.totals, totals);
        let rise = |(id, now): (&u64, &u64)| now.saturating_sub(*before.get(id).unwrap_or(now));
        self.totals.iter().map(rise).reduce(u64::saturating_add)
    }
}

fn boot() -> Option<u64> {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let id = u128::from_str_radix(&id.trim().replace('-', ""), 16).ok()?;
    Some(id as u64)
}

fn throttled(file: &Path) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| match line.split_once(' ')? {
        ("throttled_time", nanos) => nanos.parse().ok(),
        ("throttled_usec", micros) => Some(micros.parse::<u64>().ok()?.saturating_mul(1000)),
        _ => None,
    })
}

/// Where both versions are mounted, the CPU controller belongs to version 1 if that names it.
fn folders(membership: &str, mounts: &str) -> Option<Vec<PathBuf>> {
    let groups = ProcessCGroups::from_buf_read(membership.as_bytes()).ok()?.0;
    let v1 = (groups.iter()).find(|group| group.controllers.iter().any(|name| name == "cpu"));
    let group = v1.or_else(|| groups.iter().find(|group| group.hierarchy == 0));
    let mounts = mounts
        .lines()
        .filter_map(|line| MountInfo::from_line(line).ok());
    let chains = mounts.filter_map(|mount| {
        let has_cpu = match v1 {
            Some(_) => mount.fs_type == "cgroup" && mount.super_options.contains_key("cpu"),
            None => mount.fs_type == "cgroup2",
        };
        // A container may have only its own part of the tree mounted.
        let inner = Path::new(&group?.pathname).strip_prefix(&mount.root).ok()?;
        let is_inside = inner.components().all(|part| part != Component::ParentDir);
        let chain = inner.ancestors().map(|path| mount.mount_point.join(path));
        (has_cpu && is_inside).then(|| Vec::from_iter(chain))
    });
    Some(chains.max_by_key(Vec::len).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2: &str = "35 24 0:30 / /cg rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate";
    const V1: &str = "\
        36 24 0:31 /docker/ab /cg/cpuset ro - cgroup cgroup rw,cpuset\n\
        37 24 0:32 /docker/ab /cg/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n\
        38 24 0:33 / /cg/unified ro - cgroup2 cgroup2 rw";

    #[test]
    fn the_cgroup_is_found_on_a_host_and_in_both_kinds_of_container() {
        let check = |membership, mounts, expected: &[&str]| {
            let expected = Vec::from_iter(expected.iter().map(PathBuf::from));
            assert_eq!(folders(membership, mounts), Some(expected));
        };
        check("0::/pod/app\n", V2, &["/cg/pod/app", "/cg/pod", "/cg"]);
        check("0::/\n", V2, &["/cg"]);
        check("0::/../other\n", V2, &[]);
        let hybrid = "3:cpuset:/docker/ab\n2:cpu,cpuacct:/docker/ab\n0::/\n";
        check(hybrid, V1, &["/cg/cpu,cpuacct"]);
        check(hybrid, V2, &[]);
    }

    #[test]
    fn an_ancestors_limit_counts_once_and_only_from_the_first_reading() {
        let pod = tempfile::tempdir().unwrap();
        let app = pod.path().join("app");
        fs::create_dir(&app).unwrap();
        let mut throttling = Throttling {
            folders: vec![app.clone(), pod.path().into()],
            ..Throttling::default()
        };
        let mut after = |folder: &Path, file, text| {
            fs::write(folder.join(file), text).unwrap();
            throttling.advance()
        };
        assert_eq!(after(&app, "cpu.stat", "usage_usec 5\n"), None);
        assert_eq!(
            after(pod.path(), "cpu.stat", "throttled_usec 70\n"),
            Some(0)
        );
        let later = "nr_throttled 2\nthrottled_usec 75\n";
        assert_eq!(after(pod.path(), "cpu.stat", later), Some(5000));

        assert_eq!(after(&app, "cpu.stat.local", "throttled_time 9\n"), Some(0));
        fs::write(pod.path().join("cpu.stat"), "throttled_usec 99\n").unwrap();
        assert_eq!(
            after(&app, "cpu.stat.local", "throttled_time 12\n"),
            Some(3)
        );
    }
}
