//! The protobuf wire format, read in place. prost would copy or count a reference for each field.

/// Why bytes are not protobuf.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum WireError {
    #[error("it ends inside a field")]
    Truncated,
    #[error("a number is longer than 64 bits")]
    LongVarint,
    #[error("a field has an invalid number or wire type")]
    BadKey,
    #[error("a field has another type than OTLP gives it")]
    WrongType,
}

const VARINT: u32 = 0;
const FIXED64: u32 = 1;
const BYTES: u32 = 2;
const FIXED32: u32 = 5;

/// The fields of one message that are still to be read.
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

/// A field whose value comes next, and must be read or skipped.
#[must_use]
pub(super) struct Field<'f, 'a> {
    wire_type: u32,
    rest: &'f mut Fields<'a>,
}

impl<'a> Fields<'a> {
    /// The next field and its number.
    #[inline(always)]
    pub(super) fn next(&mut self) -> Result<Option<(u32, Field<'_, 'a>)>, WireError> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let Ok(key @ 8..) = u32::try_from(self.varint()?) else {
            return Err(WireError::BadKey);
        };
        let field = Field {
            wire_type: key & 7,
            rest: self,
        };
        Ok(Some((key >> 3, field)))
    }

    /// The bytes of the very next field, if it has this number and they are few. It is a shortcut
    /// for the order that encoders write in, and [`Self::next`] reads whatever it leaves.
    #[inline(always)]
    pub(super) fn expected(&mut self, number: u32) -> Option<&'a [u8]> {
        let [key @ ..0x80, length @ ..0x80, rest @ ..] = self.0 else {
            return None;
        };
        if u32::from(*key) != number << 3 | BYTES {
            return None;
        }
        let (bytes, rest) = rest.split_at_checked(usize::from(*length))?;
        self.0 = rest;
        Some(bytes)
    }

    /// The next field with this number, which is a message.
    #[inline(always)]
    pub(super) fn next_message(&mut self, wanted: u32) -> Result<Option<Self>, WireError> {
        while let Some((number, field)) = self.next()? {
            if number == wanted {
                return field.message().map(Some);
            }
            field.skip()?;
        }
        Ok(None)
    }

    #[inline(always)]
    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], WireError> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(WireError::Truncated)?;
        self.0 = rest;
        Ok(*bytes)
    }

    #[inline(always)]
    fn varint(&mut self) -> Result<u64, WireError> {
        let (value, rest) = match self.0 {
            [byte @ ..0x80, rest @ ..] => (u64::from(*byte), rest),
            [low, high @ ..0x80, rest @ ..] => {
                (u64::from(*low & 0x7f) | u64::from(*high) << 7, rest)
            }
            bytes => long_varint(bytes)?,
        };
        self.0 = rest;
        Ok(value)
    }
}

fn long_varint(bytes: &[u8]) -> Result<(u64, &[u8]), WireError> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().enumerate() {
        if index == 9 && byte > 1 {
            return Err(WireError::LongVarint);
        }
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok((value, &bytes[index + 1..]));
        }
    }
    Err(WireError::Truncated)
}

impl<'f, 'a> Field<'f, 'a> {
    #[inline(always)]
    fn of_type(self, wire_type: u32) -> Result<&'f mut Fields<'a>, WireError> {
        if self.wire_type == wire_type {
            return Ok(self.rest);
        }
        Err(refuse(self.wire_type))
    }

    #[inline(always)]
    pub(super) fn varint(self) -> Result<u64, WireError> {
        self.of_type(VARINT)?.varint()
    }

    #[inline(always)]
    pub(super) fn fixed64(self) -> Result<u64, WireError> {
        self.of_type(FIXED64)?.fixed().map(u64::from_le_bytes)
    }

    #[inline(always)]
    pub(super) fn fixed32(self) -> Result<u32, WireError> {
        self.of_type(FIXED32)?.fixed().map(u32::from_le_bytes)
    }

    #[inline(always)]
    pub(super) fn bytes(self) -> Result<&'a [u8], WireError> {
        let rest = self.of_type(BYTES)?;
        let length = usize::try_from(rest.varint()?).unwrap_or(usize::MAX);
        rest.0.split_off(..length).ok_or(WireError::Truncated)
    }

    #[inline(always)]
    pub(super) fn message(self) -> Result<Fields<'a>, WireError> {
        self.bytes().map(Fields)
    }

    #[inline(always)]
    pub(super) fn skip(self) -> Result<(), WireError> {
        match self.wire_type {
            VARINT => self.varint().map(drop),
            FIXED64 => self.fixed64().map(drop),
            FIXED32 => self.fixed32().map(drop),
            _ => self.bytes().map(drop),
        }
    }
}

/// Why a field cannot have this type. Groups, which proto3 cannot hold, are refused everywhere.
#[cold]
fn refuse(wire_type: u32) -> WireError {
    match wire_type {
        VARINT | FIXED64 | BYTES | FIXED32 => WireError::WrongType,
        _ => WireError::BadKey,
    }
}
