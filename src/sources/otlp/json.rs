//! Turns OTLP/JSON into the protobuf of the same request, so that one decoder reads both.
//!
//! It streams, keeps only the fields in use, and writes no more bytes than it reads. The serde
//! types of opentelemetry-proto would hold the whole request as a tree outside the memory budget,
//! and they take neither `snake_case` fields nor the names of enum values.

use std::{cell::Cell, fmt};

use prost::encoding::{WireType, encode_key, encode_varint};
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::protobuf::{MAX_DEPTH, too_deep};
use super::schema::{self, Field, Type};
use crate::net::refusal::{Reason, Refusal};

pub(super) fn to_protobuf(json: &[u8], out: &mut Vec<u8>) -> Result<(), Refusal> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    let mut parser = serde_json::Deserializer::from_slice(json);
    let refusal = Cell::new(None);
    let request = Writer {
        field: &schema::REQUEST,
        in_list: false,
        depth: 0,
        out,
        refusal: &refusal,
    };
    (request.deserialize(&mut parser).and_then(|()| parser.end())).map_err(|error| {
        refusal.take().unwrap_or_else(|| {
            Reason::Malformed.because(format!("the body is not OTLP traces in JSON: {error}"))
        })
    })
}

/// Writes the JSON value of one field.
struct Writer<'a> {
    field: &'static Field,
    /// The value is one item of a repeated field.
    in_list: bool,
    /// The lists and maps of an attribute that are open around it.
    depth: usize,
    out: &'a mut Vec<u8>,
    /// A refusal with a reason of its own, which serde's error cannot carry.
    refusal: &'a Cell<Option<Refusal>>,
}

impl Writer<'_> {
    fn child(&mut self, field: &'static Field, in_list: bool) -> Writer<'_> {
        Writer {
            field,
            in_list,
            depth: self.depth,
            out: self.out,
            refusal: self.refusal,
        }
    }

    fn refuse<E: de::Error>(&self, refusal: Refusal) -> E {
        self.refusal.set(Some(refusal));
        E::custom("refused")
    }

    /// serde's own message would quote the value, which may be a prompt.
    fn mismatch<E: de::Error>(&self) -> E {
        E::custom(format_args!("expected {}", self as &dyn de::Expected))
    }

    fn varint(self, number: u32, value: u64) {
        encode_key(number, WireType::Varint, self.out);
        encode_varint(value, self.out);
    }

    fn fixed64(self, number: u32, value: u64) {
        encode_key(number, WireType::SixtyFourBit, self.out);
        self.out.extend(value.to_le_bytes());
    }

    fn length(&mut self, number: u32, length: usize) {
        encode_key(number, WireType::LengthDelimited, self.out);
        encode_varint(length as u64, self.out);
    }

    fn bytes(mut self, number: u32, bytes: &[u8]) {
        self.length(number, bytes.len());
        self.out.extend_from_slice(bytes);
    }

    fn integer<E: de::Error>(self, value: i128) -> Result<(), E> {
        let number = self.field.number;
        match (&self.field.kind, i64::try_from(value)) {
            (Type::Time, _) => self.fixed64(number, value.try_into().unwrap_or(NOT_A_TIME)),
            (Type::Enum(_), Ok(value @ 0..=0xffff)) => self.varint(number, value as u64),
            (Type::Flags, Ok(value)) => {
                encode_key(number, WireType::ThirtyTwoBit, self.out);
                self.out.extend((value as u32).to_le_bytes());
            }
            (Type::Scalar, Ok(value)) if number != schema::DOUBLE => {
                self.varint(schema::INTEGER, value as u64);
            }
            (Type::Scalar, _) => self.fixed64(schema::DOUBLE, (value as f64).to_bits()),
            _ => return Err(self.mismatch()),
        }
        Ok(())
    }

    fn fields<'de, A: MapAccess<'de>>(
        &mut self,
        fields: &'static [Field],
        mut map: A,
    ) -> Result<(), A::Error> {
        while let Some(field) = map.next_key_seed(Key(fields))? {
            match field {
                Some(field) => map.next_value_seed(self.child(field, false))?,
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

/// Stands for an invalid time. The decoder rejects that span and keeps the others.
const NOT_A_TIME: u64 = u64::MAX;

impl<'de> DeserializeSeed<'de> for Writer<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        match self.field.kind {
            Type::OtherSignal => Err(self.refuse(super::wrong_signal())),
            Type::Text | Type::Hex => parser.deserialize_option(self),
            _ => parser.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Writer<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let form = match self.field.kind {
            Type::List(_) if self.in_list => "a list of objects",
            Type::List(_) => "a list",
            Type::Message(_) | Type::Nested(_) | Type::OtherSignal => "an object",
            Type::Text => "a string",
            Type::Hex => "hex digits, not base64",
            Type::Enum(_) => "a number or the name of one",
            Type::Time | Type::Flags => "a number",
            Type::Scalar => "a single value",
        };
        write!(f, "{} to be {form}", self.field.name)
    }

    /// In protobuf's JSON, null means that a field is not set.
    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_none<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    /// As bytes, because a prompt that JavaScript has cut short may end in half a surrogate pair.
    fn visit_some<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_bytes(self)
    }

    fn visit_bytes<E: de::Error>(mut self, text: &[u8]) -> Result<(), E> {
        let number = self.field.number;
        if let Type::Text = self.field.kind {
            self.bytes(number, text);
            return Ok(());
        }
        self.length(number, text.len() / 2);
        for pair in text.chunks(2) {
            let digit = |index| char::from(*pair.get(index)?).to_digit(16);
            let (high, low) = digit(0).zip(digit(1)).ok_or_else(|| self.mismatch())?;
            self.out.push((high << 4 | low) as u8);
        }
        Ok(())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        if let Ok(integer) = text.trim().parse() {
            return self.integer(integer);
        }
        if let Ok(float) = text.trim().parse() {
            return self.visit_f64(float);
        }
        match self.field.kind {
            Type::Enum(names) => match schema::enum_value(names, text) {
                Some(value) => self.integer(value as i128),
                None => Err(self.mismatch()),
            },
            Type::Time => self.integer(NOT_A_TIME.into()),
            Type::Scalar => {
                self.bytes(schema::TEXT, text.as_bytes());
                Ok(())
            }
            _ => Err(self.mismatch()),
        }
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.integer(value.into())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.integer(value.into())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        match self.field.kind {
            Type::Scalar => {
                self.fixed64(schema::DOUBLE, value.to_bits());
                Ok(())
            }
            _ if value.fract() == 0.0 => self.integer(value as i128),
            Type::Time => self.integer(NOT_A_TIME.into()),
            _ => Err(self.mismatch()),
        }
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        let Type::Scalar = self.field.kind else {
            return Err(self.mismatch());
        };
        self.varint(schema::FLAG, value.into());
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        let (Type::List(_), false) = (&self.field.kind, self.in_list) else {
            return Err(self.mismatch());
        };
        while (items.next_element_seed(self.child(self.field, true))?).is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, map: A) -> Result<(), A::Error> {
        let fields = match self.field.kind {
            Type::Message(fields) if self.field.number == 0 => return self.fields(fields, map),
            Type::Message(fields) => fields,
            Type::List(fields) if self.in_list => fields,
            Type::Nested(_) if self.depth == MAX_DEPTH => return Err(self.refuse(too_deep())),
            Type::Nested(fields) => {
                self.depth += 1;
                fields
            }
            _ => return Err(self.mismatch()),
        };
        // Most messages have a length of one byte. The others are moved up to make room for theirs.
        self.length(self.field.number, 0);
        let start = self.out.len();
        self.fields(fields, map)?;
        let length = self.out.len() - start;
        if length < 0x80 {
            self.out[start - 1] = length as u8;
        } else {
            let mut prefix = [0; 10];
            encode_varint(length as u64, &mut &mut prefix[..]);
            let prefix = &prefix[..prost::length_delimiter_len(length)];
            self.out.splice(start - 1..start, prefix.iter().copied());
        }
        Ok(())
    }
}

/// Finds the field that a key names.
struct Key(&'static [Field]);

impl<'de> DeserializeSeed<'de> for Key {
    type Value = Option<&'static Field>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_bytes(self)
    }
}

impl Visitor<'_> for Key {
    type Value = Option<&'static Field>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the name of a field")
    }

    fn visit_bytes<E: de::Error>(self, key: &[u8]) -> Result<Self::Value, E> {
        Ok(schema::find(self.0, key))
    }
}
