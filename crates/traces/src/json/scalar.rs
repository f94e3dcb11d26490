//! Values as profilers write them: strings that need not be text, and numbers that `f64` would round.

use std::borrow::Cow;

/// A value as it is written, without its quotes: releases differ in which numbers they quote.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scalar<'a>(pub &'a [u8]);

impl<'a> Scalar<'a> {
    /// Backslashes that are not JSON's escapes, as in a Windows path, stay as they are.
    pub(crate) fn text(self) -> Cow<'a, str> {
        // Checking is several times as fast as converting.
        let text =
            str::from_utf8(self.0).map_or_else(|_| String::from_utf8_lossy(self.0), Cow::from);
        if !text.contains('\\') {
            return text;
        }
        serde_json::from_str::<String>(&format!("\"{text}\"")).map_or(text, Cow::from)
    }

    /// A whole number, which may have passed through a tool that writes `7` as `7.0`.
    #[inline]
    pub(crate) fn integer<T: TryFrom<i64>>(self) -> Option<T> {
        let (sign, text) = sign(self.0);
        let (digits @ [_, ..], [] | b".0") = leading_digits(text) else {
            return None;
        };
        (sign * append(0, digits)?).try_into().ok()
    }

    /// Three whole numbers, as in `[128, 1, 1]`.
    pub(crate) fn triple(self) -> Option<[u32; 3]> {
        let list = self.0.strip_prefix(b"[")?.strip_suffix(b"]")?;
        let mut numbers = list.splitn(3, |&byte| byte == b',');
        let mut next = || match numbers.next()?.trim_ascii() {
            [b'"', number @ .., b'"'] | number => Scalar(number).integer(),
        };
        Some([next()?, next()?, next()?])
    }

    /// Microseconds as nanoseconds, with any further digits rounded.
    pub(crate) fn nanos(self) -> Option<i64> {
        let (sign, text) = sign(self.0);
        let (whole, rest) = leading_digits(text);
        let (fraction, rest) = leading_digits(rest.strip_prefix(b".").unwrap_or(rest));
        let exponent: i16 = match rest {
            _ if whole.is_empty() => return None,
            [] => 0,
            [b'e' | b'E', exponent @ ..] => str::from_utf8(exponent).ok()?.parse().ok()?,
            _ => return None,
        };
        let Some(mut places) = (whole.len() + 3).checked_add_signed(exponent.into()) else {
            return Some(0);
        };
        let mut nanos = 0;
        for digits in [whole, fraction] {
            let (kept, cut) = digits.split_at(places.min(digits.len()));
            (nanos, places) = (append(nanos, kept)?, places - kept.len());
            if let [next, ..] = cut {
                return Some(sign * nanos.checked_add((*next >= b'5').into())?);
            }
        }
        Some(sign * nanos.checked_mul(10_i64.checked_pow(places as u32)?)?)
    }
}

fn sign(text: &[u8]) -> (i64, &[u8]) {
    text.strip_prefix(b"-").map_or((1, text), |rest| (-1, rest))
}

fn leading_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

fn append(number: i64, digits: &[u8]) -> Option<i64> {
    digits.iter().try_fold(number, |number, digit| {
        number.checked_mul(10)?.checked_add((digit - b'0').into())
    })
}
