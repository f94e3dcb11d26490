//! Opens a file as the bytes that the profiler wrote, and tells its format from the first of them.

use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;

use super::error::Cause;

const HEAD_BYTES: u64 = 64 << 10;

/// An open file, unzipped and without a byte-order mark. It is read once, so a pipe will do.
pub(super) struct Input {
    bytes: Peeked,
    pub(super) is_gzipped: bool,
}

/// What a file's first bytes say it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Json,
    Sqlite,
    /// Anything else, which may be CSV.
    Other,
}

type Peeked = io::Chain<Cursor<Vec<u8>>, Box<dyn Read>>;

fn peek(mut source: impl Read + 'static) -> io::Result<Peeked> {
    let mut head = Vec::new();
    source.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(Cursor::new(head).chain(Box::new(source)))
}

fn head(bytes: &Peeked) -> &[u8] {
    bytes.get_ref().0.get_ref()
}

impl Input {
    pub(super) fn open(path: &Path, progress: &ProgressBar) -> Result<Self, Cause> {
        let mut bytes = peek(progress.wrap_read(File::open(path)?))?;
        let is_gzipped = head(&bytes).starts_with(b"\x1f\x8b");
        if is_gzipped {
            bytes = peek(Unzipped(MultiGzDecoder::new(bytes)))?;
        }
        let text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(bytes);
        Ok(Self {
            bytes: peek(text)?,
            is_gzipped,
        })
    }

    /// The first 64 KiB. Looking at them consumes nothing.
    pub(super) fn head(&self) -> &[u8] {
        head(&self.bytes)
    }

    pub(super) fn format(&self) -> Result<Format, Cause> {
        let head = self.head();
        let starts = |magic: &[u8]| head.starts_with(magic);
        match head.trim_ascii_start() {
            [] => Err(Cause::Empty),
            _ if starts(b"SQLite format 3\0") => Ok(Format::Sqlite),
            _ if starts(b"NVIDIA Tegra Profiler Report") => Err(Cause::NsysRep),
            _ if starts(b"PK\x03\x04") => Err(Cause::Archive("a zip archive")),
            _ if starts(b"\x28\xb5\x2f\xfd") => Err(Cause::Archive("a zstd file")),
            _ if starts(b"\xfd7zXZ") => Err(Cause::Archive("an xz file")),
            _ if head.get(257..262) == Some(b"ustar") => Err(Cause::Archive("a tar archive")),
            _ if is_perfetto(head) => Err(Cause::Perfetto),
            [b'{', rest @ ..] if matches!(rest.trim_ascii_start(), [] | [b'"', ..]) => {
                Ok(Format::Json)
            }
            [b'[', rest @ ..] if matches!(rest.trim_ascii_start(), [] | [b'{', ..]) => {
                Ok(Format::Json)
            }
            _ => Ok(Format::Other),
        }
    }
}

/// Perfetto's files have no magic: they are a run of protobuf field 1, whose tag is a line feed.
fn is_perfetto(head: &[u8]) -> bool {
    let after_packet = || {
        let mut rest = head.strip_prefix(b"\n")?;
        let length = prost::decode_length_delimiter(&mut rest).ok()?;
        rest.split_at_checked(length)
    };
    let is_binary = |packet: &[u8]| packet.iter().any(|&byte| byte < b'\t');
    after_packet().is_some_and(|(_, rest)| matches!(rest, [] | [b'\n', ..]) && is_binary(head))
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(buffer)
    }
}

/// Tells the faults of the gzip data from those of the disk.
struct Unzipped(MultiGzDecoder<Peeked>);

impl Read for Unzipped {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => io::Error::other(Cause::TruncatedGzip),
            ErrorKind::InvalidInput | ErrorKind::InvalidData => {
                io::Error::other(Cause::DamagedGzip(error))
            }
            _ => error,
        })
    }
}
