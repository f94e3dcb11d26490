//! Reads numbers as rocprofv3 and spreadsheets write them, and notices digits that were lost.

use crate::recording::Interval;

/// The significant digits that a spreadsheet keeps.
const KEPT_DIGITS: u32 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    NotANumber,
    /// In scientific notation, without its last digits.
    Shortened,
    /// `1.000` is one or a thousand.
    Ambiguous,
}

pub(super) fn integer(text: &str) -> Result<u64, Fault> {
    if let Ok(number) = text.parse() {
        return Ok(number);
    }
    // Spreadsheets mark a number that is to stay text as `'1` or `="1"`.
    let text = text.trim_matches(['\'', '=', '"']);
    if let Some(hex) = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        return u64::from_str_radix(hex, 16).map_err(|_| Fault::NotANumber);
    }
    let digits = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => scientific(mantissa, exponent)?,
        None => {
            let (whole, fraction) = split(text)?;
            let is_whole = fraction.bytes().all(|digit| digit == b'0');
            is_whole.then_some(whole).ok_or(Fault::NotANumber)?
        }
    };
    digits.parse().map_err(|_| Fault::NotANumber)
}

/// rocprofv3 writes six decimals, so a lone comma before three digits cannot be told.
pub(super) fn float(text: &str) -> Result<f64, Fault> {
    text.parse().or_else(|_| match text.split_once(',') {
        Some((whole, rest))
            if (1..=3).contains(&whole.len()) && rest.len() == 3 && whole != "0" =>
        {
            Err(Fault::Ambiguous)
        }
        _ if text.contains(['e', 'E']) => text
            .replace(',', ".")
            .parse()
            .map_err(|_| Fault::NotANumber),
        _ => split(text).and_then(|(whole, fraction)| {
            format!("{whole}.{fraction}")
                .parse()
                .map_err(|_| Fault::NotANumber)
        }),
    })
}

fn scientific(mantissa: &str, exponent: &str) -> Result<String, Fault> {
    let (whole, fraction) = mantissa.split_once(['.', ',']).unwrap_or((mantissa, ""));
    let exponent = exponent.parse().map_err(|_| Fault::NotANumber)?;
    match fraction.split_at_checked(exponent) {
        Some((digits, rest)) if rest.bytes().all(|digit| digit == b'0') => {
            Ok(format!("{whole}{digits}"))
        }
        None if whole.parse::<u8>().is_ok() => Err(Fault::Shortened),
        _ => Err(Fault::NotANumber),
    }
}

/// The digits before the decimal mark, without the marks between thousands, and those after it.
fn split(text: &str) -> Result<(String, &str), Fault> {
    let is_mark = |c| matches!(c, ',' | '.' | ' ' | '\'' | '’' | '\u{a0}' | '\u{202f}');
    let ungroup = |text: &str| {
        let mut groups = text.split(is_mark);
        let first = groups
            .next()
            .filter(|first| (1..=3).contains(&first.len()) && *first != "0");
        let is_grouped = first.is_some() && groups.all(|group| group.len() == 3);
        (is_grouped || !text.contains(is_mark)).then(|| text.replace(is_mark, ""))
    };
    let mut marks = text.matches(is_mark);
    let (first, last) = (marks.next(), marks.next_back());
    match (first, last, text.rsplit_once([',', '.'])) {
        (Some(_), None, Some((whole, "000"))) if whole.len() <= 3 && whole != "0" => {
            Err(Fault::Ambiguous)
        }
        _ if last.is_none_or(|last| Some(last) == first)
            && let Some(whole) = ungroup(text) =>
        {
            Ok((whole, ""))
        }
        (_, _, Some((whole, fraction))) => Ok((ungroup(whole).ok_or(Fault::NotANumber)?, fraction)),
        _ => Err(Fault::NotANumber),
    }
}

/// Watches for timestamps of more than 15 digits that all end in zeros from the 16th on.
#[derive(Default)]
pub(super) struct Rounding {
    /// The line and value of the first that could have been rounded.
    first: Option<(u64, i64)>,
    is_disproved: bool,
    rows: u64,
    instants: u64,
    uses_last_digit: bool,
}

pub(super) struct Rounded {
    pub(super) line: u64,
    pub(super) value: i64,
    /// Whether there are too many for chance.
    pub(super) is_certain: bool,
}

impl Rounding {
    pub(super) fn observe(&mut self, line: u64, time: Interval) {
        for value in [time.start, time.end] {
            let lost = value
                .checked_ilog10()
                .and_then(|log| (log + 1).checked_sub(KEPT_DIGITS));
            let Some(unit) = lost.filter(|&lost| lost > 0).map(|lost| 10_i64.pow(lost)) else {
                return;
            };
            self.first.get_or_insert((line, value));
            self.is_disproved |= value % unit != 0;
            self.uses_last_digit |= value / unit % 10 != 0;
        }
        self.rows += 1;
        self.instants += u64::from(time.start == time.end);
    }

    /// Times that are rounder still come from a coarse clock, unless that left them no length.
    pub(super) fn verdict(&self) -> Option<Rounded> {
        let is_rounded =
            !self.is_disproved && (self.uses_last_digit || 2 * self.instants > self.rows);
        let (line, value) = self.first.filter(|_| is_rounded)?;
        Some(Rounded {
            line,
            value,
            is_certain: self.rows >= 2,
        })
    }
}
