//! Lets only one of a program's forked or spawned processes write each warning.
//!
//! Spawned workers share no memory, may not overlap in time, and may have a parent that records
//! nothing. So the first to give a warning leaves an empty file, named for the tree and the text.

use std::hash::{Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io::ErrorKind, process};

use crate::os::{self, stderr};

const PREFIX: &str = "inferometer-warned-";
/// After this long a file is removed by the next process that has a warning to give.
const LIFETIME: Duration = Duration::from_secs(3600);

pub(super) struct ProcessTree {
    /// The id and the start time of its first process.
    root: (i32, u64),
    /// A container with a read-only root can still write to the first.
    folders: [PathBuf; 2],
}

impl ProcessTree {
    pub(super) fn of_this_process() -> Self {
        Self {
            root: root().unwrap_or_else(|| (process::id() as i32, os::random())),
            folders: ["/dev/shm".into(), env::temp_dir()],
        }
    }

    /// Whether no process of the tree has yet written `warning` where this one would write it.
    pub(super) fn is_first_to_say(&self, warning: &str) -> bool {
        let mut hasher = fnv::FnvHasher::default();
        (self.root, stderr::original(), warning).hash(&mut hasher);
        let name = format!("{PREFIX}{:016x}", hasher.finish());
        for folder in &self.folders {
            remove_old_files(folder);
            match fs::File::create_new(folder.join(&name)) {
                Ok(_) => return true,
                Err(error) if error.kind() == ErrorKind::AlreadyExists => return false,
                Err(_) => {}
            }
        }
        true
    }
}

/// The oldest ancestor in an unbroken line that runs this executable.
fn root() -> Option<(i32, u64)> {
    let executable = |pid: i32| {
        let file = fs::metadata(format!("/proc/{pid}/exe")).ok()?;
        Some((file.dev(), file.ino()))
    };
    let mut pid = process::id() as i32;
    let (ours, mut stat) = (executable(pid), os::process_stat(pid)?);
    while let Some(parent) = os::process_stat(stat.ppid)
        // A worker that has changed its user may not see its parent's executable.
        && executable(stat.ppid).map_or(os::is_fork(&stat), |theirs| Some(theirs) == ours)
    {
        (pid, stat) = (stat.ppid, parent);
    }
    Some((pid, stat.starttime))
}

fn remove_old_files(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().to_string_lossy().starts_with(PREFIX) && age() > Some(LIFETIME) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn a_process_tree_gives_each_warning_once_an_hour_and_removes_only_its_own_kind_of_file() {
        let folder = tempfile::tempdir().unwrap();
        let tree = |pid| ProcessTree {
            root: (pid, 500),
            folders: [folder.path().join("missing"), folder.path().into()],
        };
        assert!(tree(7).is_first_to_say("down"));
        assert!(!tree(7).is_first_to_say("down"));
        assert!(tree(7).is_first_to_say("refused"));
        assert!(tree(8).is_first_to_say("down"));

        fs::write(folder.path().join("data"), "").unwrap();
        let files = || fs::read_dir(folder.path()).unwrap();
        for entry in files() {
            let file = fs::File::open(entry.unwrap().path()).unwrap();
            let long_ago = SystemTime::now() - Duration::from_secs(3700);
            file.set_modified(long_ago).unwrap();
        }
        assert!(tree(7).is_first_to_say("down"));
        assert_eq!(files().count(), 2);
        assert!(folder.path().join("data").exists());
    }
}
