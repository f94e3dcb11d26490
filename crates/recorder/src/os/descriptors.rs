//! Keeps our descriptors apart from the program's.
//!
//! A program may close descriptors that it did not open, as a new worker or a daemon does, and its
//! next files get the same numbers. So a thread of ours that opens anything first takes a table of
//! its own, which the program cannot reach and a forked child does not inherit.

#![allow(unsafe_code, reason = "calls the C library")]

use std::fs::File;
use std::io::{self, Write};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{AsRawFd, RawFd};

/// What a thread takes along from the program's table.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keep {
    Nothing,
    Stderr,
}

/// Gives this thread a table of its own. The copies of the program's descriptors are closed, since
/// they would hold its pipes, sockets and locks open.
///
/// The thread stays with the program's table if the system refuses both ways, as a kernel before
/// 5.9 does under Docker's seccomp profile.
#[cfg(target_os = "linux")]
pub(crate) fn leave_shared_table(keep: Keep) {
    use std::ffi::c_uint;
    use std::os::fd::IntoRawFd;

    let first: c_uint = if keep == Keep::Stderr { 3 } else { 0 };
    let flags = libc::CLOSE_RANGE_UNSHARE;
    // SAFETY: descriptors are closed only in a new table, in which nothing owns them.
    unsafe {
        if libc::syscall(libc::SYS_close_range, first, c_uint::MAX, flags) != 0 {
            if libc::unshare(libc::CLONE_FILES) != 0 {
                return;
            }
            // Listing the others needs a free number.
            libc::close(libc::STDIN_FILENO);
            for number in open_numbers().filter(|&number| number >= first as RawFd) {
                libc::close(number);
            }
        }
        libc::close(libc::STDIN_FILENO);
        libc::close(libc::STDOUT_FILENO);
    }
    // A panic's message goes to number 2, which must not be our socket or the event log.
    while let Ok(null) = File::open("/dev/null")
        && null.as_raw_fd() <= libc::STDERR_FILENO
    {
        let _ = null.into_raw_fd();
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn leave_shared_table(_: Keep) {}

/// The numbers in this thread's table, or without `/proc` all that it could have.
#[cfg(target_os = "linux")]
fn open_numbers() -> Box<dyn Iterator<Item = RawFd>> {
    let Ok(entries) = std::fs::read_dir("/proc/thread-self/fd") else {
        // SAFETY: it takes no pointer.
        let limit = unsafe { libc::sysconf(libc::_SC_OPEN_MAX) };
        return Box::new(0..limit.clamp(1 << 10, 1 << 20) as RawFd);
    };
    let numbers = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    Box::new(Vec::from_iter(numbers).into_iter())
}

/// Tells one file, pipe, socket or terminal from another.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(crate) struct FileId(libc::dev_t, libc::ino_t);

impl FileId {
    pub(crate) fn of(number: RawFd) -> Option<Self> {
        let mut status = MaybeUninit::uninit();
        // SAFETY: the call fills `status` if it succeeds.
        let status = unsafe {
            (libc::fstat(number, status.as_mut_ptr()) == 0).then(|| status.assume_init())
        }?;
        Some(Self(status.st_dev, status.st_ino))
    }
}

/// A file that stays open for long, and is written and closed only while its number still leads to
/// it. That protects the program where a thread could not leave the shared table.
pub(crate) struct CheckedFile {
    file: ManuallyDrop<File>,
    id: Option<FileId>,
}

impl CheckedFile {
    pub(crate) fn new(file: File) -> Self {
        Self {
            id: FileId::of(file.as_raw_fd()),
            file: ManuallyDrop::new(file),
        }
    }

    fn is_ours(&self) -> bool {
        FileId::of(self.file.as_raw_fd()) == self.id
    }
}

impl Write for CheckedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_ours() {
            return Err(io::Error::other("the program has closed the file"));
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for CheckedFile {
    fn drop(&mut self) {
        if self.is_ours() {
            // SAFETY: the file is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}
