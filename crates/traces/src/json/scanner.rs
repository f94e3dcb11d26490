//! Finds an object's members without decoding them, for the events that make up most of a file.
//!
//! It is faster than serde, and takes what Kineto writes that is not JSON: `inf` and `nan`, missing
//! values, and strings with control characters, stray backslashes or invalid UTF-8.

use super::Scalar;

/// A method that returns `None` leaves the scanner at the fault, or at the end of the text.
pub(crate) struct Scanner<'a> {
    pub(super) text: &'a [u8],
    pub(super) at: usize,
}

impl<'a> Scanner<'a> {
    /// Calls `member` with each key, as it is written. It must consume the value.
    #[inline]
    pub(crate) fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, &'a [u8]) -> Option<()>,
    ) -> Option<()> {
        self.expect(b'{')?;
        while self.peek()? != b'}' {
            let key = self.string()?;
            self.expect(b':')?;
            member(self, key)?;
            if self.peek()? != b'}' {
                self.expect(b',')?;
            }
        }
        self.expect(b'}')
    }

    #[inline(always)]
    pub(crate) fn value(&mut self) -> Option<Scalar<'a>> {
        let text = match self.peek()? {
            b'"' => self.string(),
            b'[' | b'{' => self.nested(),
            _ => self.word(),
        };
        text.map(Scalar)
    }

    /// The first byte of what comes next, after white space.
    #[inline(always)]
    pub(crate) fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    #[inline(always)]
    fn string(&mut self) -> Option<&'a [u8]> {
        self.expect(b'"')?;
        let start = self.at;
        loop {
            let is_special = |word| bytes_equal(word, b'"') | bytes_equal(word, b'\\');
            if self.find(is_special)? == b'"' {
                self.at += 1;
                return Some(&self.text[start..self.at - 1]);
            }
            self.at = self.text.len().min(self.at + 2);
        }
    }

    /// A number, `true`, `inf` or the like, or nothing.
    #[inline(always)]
    fn word(&mut self) -> Option<&'a [u8]> {
        let start = self.at;
        self.find(|word| {
            let is_space_or_quote = bytes_below(word, b'"' + 1);
            let is_bracket = bytes_equal(word, b']') | bytes_equal(word, b'}');
            is_space_or_quote | is_bracket | bytes_equal(word, b',')
        })?;
        Some(&self.text[start..self.at])
    }

    fn nested(&mut self) -> Option<&'a [u8]> {
        let (start, mut depth) = (self.at, 0_usize);
        loop {
            match *self.text.get(self.at)? {
                b'[' | b'{' => depth += 1,
                b']' | b'}' if depth == 1 => {
                    self.at += 1;
                    return Some(&self.text[start..self.at]);
                }
                b']' | b'}' => depth -= 1,
                b'"' => {
                    self.string()?;
                    // After a stray quote, later events would otherwise pass as part of this value.
                    matches!(self.peek()?, b',' | b':' | b']' | b'}').then_some(())?;
                    continue;
                }
                _ => {}
            }
            self.at += 1;
        }
    }

    /// Stops at the first byte that `marks` flags, looking at eight at a time: most keys and
    /// numbers end before a call to `memchr` would have paid off.
    #[inline(always)]
    fn find(&mut self, marks: impl Fn(u64) -> u64) -> Option<u8> {
        while let Some(&chunk) = self.text[self.at..].first_chunk() {
            match marks(u64::from_le_bytes(chunk)) {
                0 => self.at += 8,
                found => {
                    self.at += found.trailing_zeros() as usize / 8;
                    return Some(self.text[self.at]);
                }
            }
        }
        while marks(u64::from(*self.text.get(self.at)?)) & 0x80 == 0 {
            self.at += 1;
        }
        Some(self.text[self.at])
    }
}

const EACH_BYTE: u64 = u64::MAX / 0xff;

/// Sets the top bit of the first byte that is below `limit`, and of none before it.
fn bytes_below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(EACH_BYTE * u64::from(limit)) & !word & (EACH_BYTE << 7)
}

fn bytes_equal(word: u64, byte: u8) -> u64 {
    bytes_below(word ^ (EACH_BYTE * u64::from(byte)), 1)
}
