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

#[derive(Clone, Copy, Debug)]
pub(super) enum Field<'a> {
    Varint(u64),
    Fixed64(u64),
    Bytes(&'a [u8]),
    Fixed32(u32),
}

/// The fields of one message that are still to be read.
pub(super) struct Fields<'a>(pub(super) &'a [u8]);

impl<'a> Fields<'a> {
    /// The next field and its number. Groups, which proto3 cannot hold, are refused.
    #[inline(always)]
    pub(super) fn next(&mut self) -> Result<Option<(u32, Field<'a>)>, WireError> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let key = u32::try_from(self.varint()?).map_err(|_| WireError::BadKey)?;
        let field = match key & 7 {
            _ if key < 8 => return Err(WireError::BadKey),
            0 => Field::Varint(self.varint()?),
            1 => Field::Fixed64(u64::from_le_bytes(self.fixed()?)),
            2 => {
                let length = usize::try_from(self.varint()?).unwrap_or(usize::MAX);
                Field::Bytes(self.0.split_off(..length).ok_or(WireError::Truncated)?)
            }
            5 => Field::Fixed32(u32::from_le_bytes(self.fixed()?)),
            _ => return Err(WireError::BadKey),
        };
        Ok(Some((key >> 3, field)))
    }

    /// The next field with this number, which is a message.
    #[inline]
    pub(super) fn next_message(&mut self, wanted: u32) -> Result<Option<Self>, WireError> {
        while let Some((number, field)) = self.next()? {
            if number == wanted {
                return field.message().map(Some);
            }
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

impl<'a> Field<'a> {
    pub(super) fn varint(self) -> Result<u64, WireError> {
        match self {
            Self::Varint(value) => Ok(value),
            _ => Err(WireError::WrongType),
        }
    }

    pub(super) fn fixed64(self) -> Result<u64, WireError> {
        match self {
            Self::Fixed64(value) => Ok(value),
            _ => Err(WireError::WrongType),
        }
    }

    pub(super) fn fixed32(self) -> Result<u32, WireError> {
        match self {
            Self::Fixed32(value) => Ok(value),
            _ => Err(WireError::WrongType),
        }
    }

    pub(super) fn bytes(self) -> Result<&'a [u8], WireError> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            _ => Err(WireError::WrongType),
        }
    }

    pub(super) fn message(self) -> Result<Fields<'a>, WireError> {
        self.bytes().map(Fields)
    }
}
