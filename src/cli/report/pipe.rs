//! Looks at the start of a pipe without using it up, and without storing the rest.

use std::fs::File;
use std::io::{self, Cursor, PipeReader, Read};
use std::os::{fd::AsRawFd, unix::fs::FileTypeExt};
use std::path::{Path, PathBuf};
use std::thread;

pub(super) fn is_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|of| of.file_type().is_fifo())
}

/// A pipe whose start has been read, and a second one that gives all its bytes again.
pub(super) struct Peeked {
    pub(super) head: Vec<u8>,
    again: PipeReader,
}

impl Peeked {
    pub(super) fn open(path: &Path, head_bytes: u64) -> io::Result<Self> {
        let (rest, mut head) = (File::open(path)?, Vec::new());
        (&rest).take(head_bytes).read_to_end(&mut head)?;
        let mut all = Cursor::new(head.clone()).chain(rest);
        let (again, mut writer) = io::pipe()?;
        thread::Builder::new().spawn(move || io::copy(&mut all, &mut writer))?;
        Ok(Self { head, again })
    }

    /// Where the second pipe can be opened, for as long as this value lives.
    pub(super) fn path(&self) -> PathBuf {
        format!("/dev/fd/{}", self.again.as_raw_fd()).into()
    }
}
