//! Walks a JSON document of any size, and hands its small parts to serde from a bounded buffer.

mod scalar;
mod scanner;
#[cfg(test)]
mod tests;

use std::{io::Read, ops::Range};

use serde::Deserialize;

use super::error::Cause;
pub(super) use scalar::Scalar;
pub(super) use scanner::Scanner;

/// The longest value that is read in one piece, such as an event.
const MAX_VALUE_BYTES: usize = 8 << 20;
/// The deepest nesting of objects and arrays that is accepted.
const MAX_DEPTH: usize = 128;

/// A place in a document. Each method consumes one value: [`Self::object`] and [`Self::array`] a
/// large one, part by part, and [`Self::value`] a small one.
pub(super) struct Stream<'r> {
    source: Box<dyn Read + 'r>,
    buffer: Vec<u8>,
    next: usize,
    is_drained: bool,
    max_value_bytes: usize,
    depth: usize,
    /// The bytes and line feeds that have left the buffer.
    passed: (u64, u64),
}

impl<'r> Stream<'r> {
    pub(super) fn new(source: impl Read + 'r) -> Self {
        Self {
            source: Box::new(source),
            buffer: Vec::new(),
            next: 0,
            is_drained: false,
            max_value_bytes: MAX_VALUE_BYTES,
            depth: 0,
            passed: (0, 0),
        }
    }

    /// Calls `member` with each key. It must consume the value, if only with [`Self::skip`].
    pub(super) fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, &str) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        self.list(b'{', b'}', |stream| {
            let key: String = stream.value()?;
            stream.expect(b':')?;
            member(stream, &key)
        })
    }

    /// Calls `element` before each element, which it must consume.
    pub(super) fn array(
        &mut self,
        element: impl FnMut(&mut Self) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        self.list(b'[', b']', element)
    }

    pub(super) fn value<'a, T: Deserialize<'a>>(&'a mut self) -> Result<T, Cause> {
        let window = self.window()?;
        let window = &self.buffer[window];
        let mut values = serde_json::Deserializer::from_slice(window).into_iter();
        match values.next() {
            Some(Ok(value)) if values.byte_offset() <= self.max_value_bytes => {
                self.next += values.byte_offset();
                Ok(value)
            }
            Some(Err(error)) if !ran_out(&error, window) => Err(self.explain(&error)),
            _ => Err(self.unfinished()),
        }
    }

    /// Like [`Self::value`], where speed matters or the JSON may be sloppy.
    pub(super) fn scan<'a>(
        &'a mut self,
        read: impl FnOnce(&mut Scanner<'a>) -> Option<()>,
    ) -> Result<(), Cause> {
        let window = self.window()?;
        let mut scanner = Scanner {
            text: &self.buffer[window],
            at: 0,
        };
        match (read(&mut scanner), scanner.text.get(scanner.at)) {
            (Some(()), _) if scanner.at <= self.max_value_bytes => {
                self.next += scanner.at;
                Ok(())
            }
            (None, Some(byte)) => {
                let what = format!("unexpected `{}`", byte.escape_ascii());
                Err(self.invalid_at(self.next + scanner.at, what))
            }
            _ => Err(self.unfinished()),
        }
    }

    /// Passes over a value of any size.
    pub(super) fn skip(&mut self) -> Result<(), Cause> {
        match self.peek()? {
            Some(b'{') => self.object(|stream, _| stream.skip()),
            Some(b'[') => self.array(Self::skip),
            _ => self.scan(|scanner| scanner.value().map(drop)),
        }
    }

    /// Checks that the document is over, which also makes gzip verify its checksum.
    pub(super) fn end(&mut self) -> Result<(), Cause> {
        match self.peek()? {
            None => Ok(()),
            Some(_) => Err(self.invalid("there is more after the end of the JSON")),
        }
    }

    /// The first byte of what comes next, after white space.
    pub(super) fn peek(&mut self) -> Result<Option<u8>, Cause> {
        loop {
            let rest = self.buffer[self.next..].trim_ascii_start();
            self.next = self.buffer.len() - rest.len();
            if self.is_drained || rest.len() > self.max_value_bytes {
                return Ok(rest.first().copied());
            }
            self.refill()?;
        }
    }

    /// An error about what comes next.
    pub(super) fn invalid(&self, what: impl Into<String>) -> Cause {
        self.invalid_at(self.next, what.into())
    }

    fn invalid_at(&self, index: usize, what: String) -> Cause {
        let (byte, lines) = self.position(index);
        let around = &self.buffer[index.saturating_sub(40)..self.buffer.len().min(index + 20)];
        let near = Vec::from_iter(String::from_utf8_lossy(around).split_whitespace()).join(" ");
        Cause::Json {
            what,
            line: lines + 1,
            byte,
            near,
        }
    }

    /// serde_json counts lines from the start of the value, and not of the file.
    fn explain(&self, error: &serde_json::Error) -> Cause {
        let index = self.next + bytes_read(error, &self.buffer[self.next..]).saturating_sub(1);
        let message = error.to_string();
        let what = message
            .rsplit_once(" at line ")
            .map_or(&*message, |(what, _)| what);
        self.invalid_at(index, what.chars().take(200).collect())
    }

    /// Where in the buffer the next value must lie, and a byte more to show that it has ended.
    fn window(&mut self) -> Result<Range<usize>, Cause> {
        self.peek()?;
        Ok(self.next..self.buffer.len().min(self.next + self.max_value_bytes + 1))
    }

    /// Why the next value does not end within its window.
    fn unfinished(&self) -> Cause {
        if self.buffer.len() - self.next <= self.max_value_bytes {
            return self.truncated();
        }
        let limit = self.max_value_bytes;
        self.invalid(format!("a single value is longer than {limit} bytes"))
    }

    fn list(
        &mut self,
        open: u8,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        self.expect(open)?;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(self.invalid(format!("values are nested more than {MAX_DEPTH} deep")));
        }
        while !self.eat(close)? {
            item(self)?;
            if self.peek()? != Some(close) {
                self.expect(b',')?;
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn eat(&mut self, byte: u8) -> Result<bool, Cause> {
        let found = self.peek()? == Some(byte);
        self.next += usize::from(found);
        Ok(found)
    }

    fn expect(&mut self, byte: u8) -> Result<(), Cause> {
        match self.eat(byte)? {
            true => Ok(()),
            false if self.next == self.buffer.len() => Err(self.truncated()),
            false => Err(self.invalid(format!("expected `{}`", char::from(byte)))),
        }
    }

    /// The buffer always holds the longest value allowed, so that none is parsed twice.
    fn refill(&mut self) -> Result<(), Cause> {
        self.passed = self.position(self.next);
        self.buffer.drain(..std::mem::take(&mut self.next));
        let room = 3 * self.max_value_bytes - self.buffer.len();
        let read = self
            .source
            .by_ref()
            .take(room as u64)
            .read_to_end(&mut self.buffer)?;
        self.is_drained = read < room;
        Ok(())
    }

    fn position(&self, index: usize) -> (u64, u64) {
        let lines = memchr::memchr_iter(b'\n', &self.buffer[..index]).count();
        (self.passed.0 + index as u64, self.passed.1 + lines as u64)
    }

    fn truncated(&self) -> Cause {
        Cause::TruncatedJson(self.passed.0 + self.buffer.len() as u64)
    }
}

fn bytes_read(error: &serde_json::Error, text: &[u8]) -> usize {
    let lines = text
        .split_inclusive(|&byte| byte == b'\n')
        .take(error.line().saturating_sub(1));
    lines.map(<[u8]>::len).sum::<usize>() + error.column()
}

/// A number that is cut short may count as a bad number rather than as the end of the text.
fn ran_out(error: &serde_json::Error, text: &[u8]) -> bool {
    error.is_eof() || bytes_read(error, text) >= text.len()
}
