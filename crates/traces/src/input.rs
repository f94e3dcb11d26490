//! Opens a file, unzips it, and keeps its first bytes at hand so that its format can be identified.

use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::{error::Cause, progress::Progress};

const HEAD_BYTES: u64 = 64 << 10;

/// An open file, unzipped and without a byte-order mark. It is read once, so a pipe will do.
pub(super) struct Input {
    bytes: Peeked,
    pub(super) path: PathBuf,
    pub(super) is_gzipped: bool,
    pub(super) progress: Progress,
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
    pub(super) fn open(path: &Path, progress: &Progress) -> Result<Self, Cause> {
        let mut bytes = peek(Counted(File::open(path)?, progress.clone()))?;
        let is_gzipped = head(&bytes).starts_with(b"\x1f\x8b");
        if is_gzipped {
            bytes = peek(Unzipped(MultiGzDecoder::new(bytes)))?;
        }
        let text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(bytes);
        let bytes = peek(text)?;
        refuse_unsupported(head(&bytes))?;
        Ok(Self {
            bytes,
            path: path.into(),
            is_gzipped,
            progress: progress.clone(),
        })
    }

    /// The first 64 KiB. Looking at them consumes nothing.
    pub(super) fn head(&self) -> &[u8] {
        head(&self.bytes)
    }

    /// Whether the file starts as a JSON object, or an array of objects, does.
    pub(super) fn is_json(&self) -> bool {
        match self.head().trim_ascii_start() {
            [b'{', rest @ ..] => matches!(rest.trim_ascii_start(), [] | [b'"', ..]),
            [b'[', rest @ ..] => matches!(rest.trim_ascii_start(), [] | [b'{', ..]),
            _ => false,
        }
    }
}

/// Names the formats that users are likely to try and that we cannot read.
fn refuse_unsupported(head: &[u8]) -> Result<(), Cause> {
    Err(match head {
        _ if head.trim_ascii_start().is_empty() => Cause::Empty,
        _ if head.starts_with(b"NVIDIA Tegra Profiler Report") => Cause::NsysRep,
        _ if head.starts_with(b"PK\x03\x04") => Cause::Archive("a zip archive"),
        _ if head.starts_with(b"\x28\xb5\x2f\xfd") => Cause::Archive("a zstd file"),
        _ if head.starts_with(b"\xfd7zXZ") => Cause::Archive("an xz file"),
        _ if head.get(257..262) == Some(b"ustar") => Cause::Archive("a tar archive"),
        _ if is_perfetto(head) => Cause::Perfetto,
        _ => return Ok(()),
    })
}

/// Perfetto's files have no magic number. They repeat protobuf field 1, whose tag is a line feed.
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

/// Counts the bytes read from a file as progress.
struct Counted(File, Progress);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.0.read(buffer)?;
        self.1.advance(bytes as u64);
        Ok(bytes)
    }
}

/// Reports damaged gzip data as such, and not as a failure to read the disk.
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
