//! Writes to standard error, unless the program has put a file of its own at that number.

#![allow(unsafe_code, reason = "calls the C library")]

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::mpsc::{self, SendError, SyncSender};
use std::time::Duration;

use crate::os;
use crate::os::descriptors::{self, FileId, Keep};

/// How long a warning is waited for. The pipe may be full, or the caller may hold the loader's lock.
const WRITE_TIMEOUT: Duration = Duration::from_millis(500);

#[cfg(target_os = "linux")]
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn remember() {
        original();
    }
    remember
};

/// What standard error was when this code was loaded.
pub(crate) fn original() -> Option<FileId> {
    static ORIGINAL: OnceLock<Option<FileId>> = OnceLock::new();
    *ORIGINAL.get_or_init(present)
}

/// A descriptor that was inherited or set by `dup2` is never marked close-on-exec. One that Python,
/// Rust or Go has opened always is, and so it only has this number because the number was free.
fn present() -> Option<FileId> {
    // SAFETY: it takes no pointer.
    let flags = unsafe { libc::fcntl(libc::STDERR_FILENO, libc::F_GETFD) };
    FileId::of(libc::STDERR_FILENO).filter(|_| flags & libc::FD_CLOEXEC == 0)
}

/// Standard error, for as long as it is one given file. It does without the standard library's
/// lock, which a fork could leave held.
pub(crate) struct Stderr(Option<FileId>);

impl Stderr {
    pub(crate) fn as_it_is_now() -> Self {
        Self(present())
    }
}

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.is_none() || self.0 != present() {
            return Err(io::Error::other("the program has closed standard error"));
        }
        // SAFETY: the pointer and the length are those of `bytes`.
        let count = unsafe { libc::write(libc::STDERR_FILENO, bytes.as_ptr().cast(), bytes.len()) };
        usize::try_from(count).map_err(|_| io::Error::last_os_error())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A thread that waits to write one warning for a thread with its own descriptor table. That one
/// must not keep a copy of standard error, or whoever reads the pipe would never see it close.
/// Writing on a thread of ours also keeps a closed pipe from raising `SIGPIPE` in the program.
pub(crate) struct WarningThread(SyncSender<(String, SyncSender<()>)>);

impl WarningThread {
    /// Call it on a thread that shares the program's table.
    pub(crate) fn start() -> Self {
        let (lines, line) = mpsc::sync_channel::<(String, SyncSender<()>)>(1);
        let _ = os::spawn("inferometer-err", move || {
            if let Ok((line, _written)) = line.recv() {
                descriptors::leave_shared_table(Keep::Stderr);
                write(&line);
            }
        });
        Self(lines)
    }

    pub(crate) fn warn(self, message: &str) {
        let (written, wait) = mpsc::sync_channel(0);
        match self.0.send((format!("inferometer: {message}\n"), written)) {
            Ok(()) => _ = wait.recv_timeout(WRITE_TIMEOUT),
            // The system had no thread to give, which may be what the warning is about.
            Err(SendError((line, _))) => write(&line),
        }
    }
}

/// Writes one line to standard error. It cannot panic, and waits at most half a second.
pub fn warn(message: std::fmt::Arguments<'_>) {
    WarningThread::start().warn(&message.to_string());
}

fn write(line: &str) {
    let _ = Stderr(original()).write_all(line.as_bytes());
}
