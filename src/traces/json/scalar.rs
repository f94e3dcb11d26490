//! Values as profilers write them: strings that need not be text, and numbers that `f64` would round.

use std::{borrow::Cow, fmt};

use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

/// A string's bytes, which serde_json checks neither for control characters nor for UTF-8.
#[derive(Clone, Default)]
pub(crate) struct Bytes<'a>(pub(crate) Cow<'a, [u8]>);

impl Bytes<'_> {
    pub(crate) fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.0)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Bytes<'a> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Bytes<'de>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
                Ok(Bytes(bytes.into()))
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
                Ok(Bytes(bytes.to_vec().into()))
            }
        }

        deserializer.deserialize_bytes(Visitor)
    }
}

/// The text of any value, without its quotes: releases differ in which numbers they quote.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scalar<'a>(pub(crate) &'a str);

impl<'de: 'a, 'a> Deserialize<'de> for Scalar<'a> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(deserializer).map(|raw| Self(raw.get().trim_matches('"')))
    }
}

impl Scalar<'_> {
    /// A whole number, which may have passed through a tool that writes `7` as `7.0`.
    pub(crate) fn integer<T: std::str::FromStr>(self) -> Option<T> {
        self.0.strip_suffix(".0").unwrap_or(self.0).parse().ok()
    }

    /// Microseconds as nanoseconds, with any further digits rounded.
    pub(crate) fn nanos(self) -> Option<i64> {
        let (sign, text) = match self.0.as_bytes() {
            [b'-', rest @ ..] => (-1, rest),
            text => (1, text),
        };
        let (whole, rest) = leading_digits(text);
        let (fraction, rest) = leading_digits(rest.strip_prefix(b".").unwrap_or(rest));
        let exponent: i16 = match rest {
            _ if whole.is_empty() => return None,
            [] => 0,
            [b'e' | b'E', exponent @ ..] => str::from_utf8(exponent).ok()?.parse().ok()?,
            _ => return None,
        };
        let Ok(places) = usize::try_from(whole.len() as isize + 3 + isize::from(exponent)) else {
            return Some(0);
        };
        let mut digits = whole
            .iter()
            .chain(fraction)
            .map(|digit| i64::from(digit - b'0'));
        let mut nanos = 0_i64;
        for _ in 0..places {
            nanos = nanos
                .checked_mul(10)?
                .checked_add(digits.next().unwrap_or(0))?;
        }
        Some(sign * nanos.checked_add(i64::from(digits.next() >= Some(5)))?)
    }
}

fn leading_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}
